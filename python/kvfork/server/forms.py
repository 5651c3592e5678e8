"""A file that comes as multipart/form-data. All of it stays in memory."""

import logging
import math
from typing import Annotated, Any

import python_multipart
from pydantic import ConfigDict, Field, ValidationError
from python_multipart.multipart import File, parse_options_header

from kvfork.server.errors import Refusal, of_invalid_body
from kvfork.server.fields import Body, Name
from kvfork.server.limits import MAX_NAME_CHARACTERS

_HOW = "as with curl -F file=@lease.pdf"

# Its warnings quote the client's bytes.
logging.getLogger("python_multipart").setLevel(logging.CRITICAL)


class FileForm(Body):
    model_config = ConfigDict(strict=False)  # A form has only strings.

    file: Annotated[bytes, Field(description="With its filename, which tells its format.")]
    name: Name | None = None
    instructions: str | None = None
    encoding: Name | None = None
    thinking: bool = False
    stream: bool = False


def parse_form(content_type: str, body: bytes, field_bytes: int) -> tuple[FileForm, str]:
    """The form, and its file's name. Any field but the file may have `field_bytes`."""
    fields: dict[str, Any] = {}
    filenames: list[str] = []
    ended: list[bool] = []

    def add(part: File | python_multipart.multipart.Field) -> None:
        name = (part.field_name or b"").decode(errors="replace")[:200]
        if name not in FileForm.model_fields:
            raise of_invalid_body([{"type": "extra_forbidden", "loc": ("body", name)}])
        if name in fields:
            raise Refusal(f"{name} is given twice; send one file in each request", name)
        if isinstance(part, File) != (name == "file"):
            way_out = "send the file itself" if name == "file" else "only file can be a file"
            raise Refusal(f"{name}: {way_out}, {_HOW}", name)
        if isinstance(part, File):
            filenames.append((part.file_name or b"").decode(errors="replace"))
            part.file_object.seek(0)
            fields[name] = part.file_object.read()
            part.close()
        elif len(value := part.value or b"") > field_bytes:
            message = f"{name} has {len(value):,} bytes, but may have {field_bytes:,}; shorten it"
            way_out = "or raise the server's --max-body"
            raise Refusal(f"{message}, {way_out}", name, status=413, code="limit_exceeded")
        else:
            fields[name] = value or None  # A browser sends its empty boxes too.

    try:
        parser = python_multipart.FormParser(
            "multipart/form-data",
            on_field=add,
            on_file=add,
            on_end=lambda: ended.append(True),
            boundary=parse_options_header(content_type)[1].get(b"boundary"),
            config={"MAX_MEMORY_FILE_SIZE": math.inf, "MAX_FIELD_SIZE": math.inf},
        )
        parser.write(body)
    except ValueError:
        ended.clear()
    if not ended:
        raise Refusal(f"the body is not multipart/form-data, or ends early; send it {_HOW}")
    try:
        form = FileForm.model_validate(fields)
    except ValidationError as error:
        faults = [{**fault, "loc": ("body", *fault["loc"])} for fault in error.errors()]
        raise of_invalid_body(faults) from None
    finally:
        fields.clear()  # The parser is a circle, which would keep the file until a collection.
    if not 0 < len(filenames[0]) <= MAX_NAME_CHARACTERS:
        message = f"file needs a filename of 1 to {MAX_NAME_CHARACTERS} characters, {_HOW}"
        raise Refusal(message, "file")
    return form, filenames[0]
