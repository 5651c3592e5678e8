"""No file harms the program that reads it, or makes it fetch anything."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sample_files as samples

from kvfork import InputError, read_file
from kvfork._files import limits, workers

SOUND = samples.pdf_bytes(["Rent."])


def assert_still_reads():
    assert read_file(SOUND, name="b.pdf").text == "Rent."


def test_threads_each_get_their_own_text_or_error():
    def outcome(number):
        data = samples.pdf_bytes([f"Page {number}."]) if number % 3 else b"%PDF-1.4"
        try:
            return read_file(data, name=f"{number}.pdf").text
        except InputError as error:
            return str(error).split()[0]

    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(outcome, range(60)))
    assert found == [f"Page {n}." if n % 3 else f"{n}.pdf" for n in range(60)]


def test_a_file_that_takes_too_long_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_READER_SECONDS", 0.01)
        with pytest.raises(InputError, match="a.html takes more than 0.01 seconds"):
            read_file(b"<p>a" * 1_000_000, name="a.html")
    assert_still_reads()


def test_a_file_that_swells_past_the_limit_on_memory_is_refused(monkeypatch, capfd):
    packer = zlib.compressobj(1)
    block = packer.compress(bytes(1_000_000)) + packer.flush(zlib.Z_FULL_FLUSH)
    swelling = samples.pdf_bytes([block + block[2:] * 900], stream=b"/Filter /FlateDecode")
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_READER_BYTES", 200_000_000)
        with pytest.raises(InputError, match="a.pdf .*more than 200,000,000 bytes of memory"):
            read_file(swelling, name="a.pdf")
    assert_still_reads()
    assert capfd.readouterr() == ("", "")


def test_a_worker_that_was_killed_while_idle_is_replaced():
    assert_still_reads()
    process = workers._pool.idle[-1].process
    process.send_signal(signal.SIGKILL)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert_still_reads()


def test_an_interrupted_read_leaves_no_reply_for_the_next(monkeypatch):
    def interrupt(replies):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(workers.pickle, "load", interrupt)
        with pytest.raises(KeyboardInterrupt):
            read_file(b"<p>Other.", name="a.html")
    assert_still_reads()


def test_a_worker_that_cannot_start_does_not_blame_the_file(monkeypatch):
    monkeypatch.setattr(workers, "_pool", workers._Pool())
    monkeypatch.setattr(workers, "_PROGRAM", "import a_missing_module")
    with pytest.raises(InputError, match="a.pdf was not read, as .* could not start"):
        read_file(SOUND, name="a.pdf")


def test_without_the_extra_text_is_read_and_the_rest_say_what_to_install():
    """No reader is imported by the program itself, nor from among the documents."""
    Path("lacking").mkdir()
    Path("lacking/pypdfium2.py").write_text("raise ModuleNotFoundError(name='pypdfium2')")
    samples.write_pdf("a.pdf", ["Rent."])
    program = (
        "import pickle, sys, kvfork; sys.path.insert(0, 'lacking');"
        "open('pickle.py', 'w').write('raise SystemExit');"
        "print(kvfork.read_file(b'Rent.', name='a.txt').text); kvfork.read_file('a.pdf')"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.stdout == "Rent.\n"
    assert ended.stderr.endswith('a.pdf needs the pypdfium2 package: pip install "kvfork[files]"\n')


@pytest.fixture
def listener():
    """An address that no one may call."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield f"http://127.0.0.1:{server.getsockname()[1]}/x"
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_page_or_an_email_fetches_nothing(listener):
    Path("local.css").write_text("p { display: none }")
    page = (
        f'<!DOCTYPE html SYSTEM "{listener}"><meta http-equiv=refresh content="0;{listener}">'
        f"<link rel=stylesheet href='{listener}'>"
        f"<link rel=stylesheet href='{Path.cwd()}/local.css'>"
        f"<style>@import url({listener});</style><script src='{listener}'></script>"
        f"<p>Rent.<img src='{listener}'><iframe src='{listener}'></iframe>"
    )
    assert read_file(page.encode(), name="a.html").text == "Rent."
    message = samples.email("")
    message.set_content(page, subtype="html")
    message["Content-Location"] = listener
    assert read_file(message.as_bytes(), name="a.eml").text.endswith("\n\nRent.")


def test_a_word_document_fetches_nothing(listener):
    Path("local.txt").write_text("private")
    entities = f'<!ENTITY far SYSTEM "{listener}"><!ENTITY near SYSTEM "{Path.cwd()}/local.txt">'
    kinds = ["image", "attachedTemplate", "subDocument", "aFChunk"]
    path = samples.write_docx_parts(
        "a.docx",
        '<w:p><w:r><w:t>Rent.&far;&near;</w:t><w:pict><v:imagedata r:id="image"/></w:pict></w:r>'
        '<w:subDoc r:id="subDocument"/></w:p><w:altChunk r:id="aFChunk"/>',
        prologue=f'<!DOCTYPE w:document SYSTEM "{listener}" [{entities}]>',
        links=[(kind, kind, listener) for kind in kinds],
    )
    with pytest.warns(UserWarning, match="a.docx holds another file's text, which was not read"):
        assert read_file(path).text == "Rent.&far;&near;"


def test_a_pdf_fetches_nothing(listener):
    address = listener.encode()
    actions = b"/OpenAction << /S /JavaScript /JS (this.submitForm('%s')) " % address
    actions += b"/Next << /S /URI /URI (%s) >> >> /AcroForm << /Fields [] >>" % address
    data = samples.pdf_bytes(
        ["Rent."], catalog=actions, stream=b"/F << /FS /URL /F (%s) >>" % address
    )
    assert read_file(data, name="a.pdf").text == "Rent."


def test_a_worker_does_not_import_from_the_current_folder(monkeypatch):
    Path("webencodings.py").write_text("raise SystemExit")
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])  # As under `python -m`.
    monkeypatch.setattr(workers, "_pool", pool := workers._Pool())
    assert read_file(b"<p>Rent.", name="a.html").text == "Rent."
    pool.close()


def test_a_busy_worker_ends_with_its_program(monkeypatch):
    """A killed program's pipes are closed, which is all that the worker can tell of it."""
    busy = "w.readers.read = lambda _: (open('busy', 'w').close(), sum(range(10**15))); w.serve()"
    monkeypatch.setattr(workers, "_PROGRAM", workers._PROGRAM.replace("w.serve()", busy))
    os.mkfifo("busy")
    worker = workers._Worker()
    try:
        worker.process.stdin.write(pickle.dumps((None, 20, limits.MAX_READER_BYTES)))
        worker.process.stdin.flush()
        Path("busy").read_text()
        worker.process.stdout.close()
        assert worker.process.wait() == -signal.SIGIO
    finally:
        worker.end()
