"""Gives a file to its format's reader, and words whatever goes wrong. It runs in a worker."""

from kvfork._files.formats import File, Reading
from kvfork.errors import InputError

_KINDS = {
    "pdf": "a PDF",
    "word": "a Word document",
    "html": "a web page",
    "mail": "an email",
    "text": "text",
}


def read(file: File) -> Reading:
    kind = _KINDS[file.format]
    try:
        return _read(file)
    except InputError:
        raise
    except ImportError as error:
        raise InputError(
            f'{file.label} needs the {error.name} package: pip install "kvfork[files]"'
        ) from None
    except RecursionError:
        raise InputError(f"{file.label} is nested too deeply: save it as PDF or text") from None
    except MemoryError:
        raise  # It ends the worker, which gives the memory back.
    except Exception:  # Each library has many of its own, which may quote the file at any length.
        raise InputError(
            f"{file.label} is damaged, or is not {kind}: get another copy, or save it afresh"
        ) from None


def _read(file: File) -> Reading:
    """A reader is imported when it is first needed."""
    if file.format == "pdf":
        from kvfork._files import pdf

        return pdf.read(file)
    if file.format == "word":
        from kvfork._files import word

        return word.read(file)
    if file.format == "html":
        from kvfork._files import html

        return html.read(file)
    if file.format == "mail":
        from kvfork._files import mail

        return mail.read(file, read)
    from kvfork._files import charsets

    return charsets.decode(file)
