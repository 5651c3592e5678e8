import errno
import os
from pathlib import Path

import pytest

from kvfork import InputError, read_file
from kvfork._files.folders import files_in
from kvfork._files.reading import file_bytes


def make(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_text("Owls hunt.")


def listed(folder):
    return [str(path) for path in files_in(Path(folder))]


def test_every_document_is_listed_in_order_and_only_litter_is_left_out():
    kept = ["d/a/deep/z.txt", "d/a.pdf", "d/b.xyz", "d/no suffix", "d/~draft.md"]
    litter = [".DS_Store", ".git/config", "~$lease.docx", "a/THUMBS.DB", "__MACOSX/a.pdf"]
    make(*reversed(kept), *(f"d/{name}" for name in litter))
    assert listed("d") == kept


def test_a_hidden_folder_is_listed_when_it_is_the_one_named():
    make(".notes/a.txt")
    assert listed(".notes") == [".notes/a.txt"]


def test_links_are_followed_but_no_folder_is_entered_twice_nor_one_above():
    make("top/d/real/a.txt", "top/other/b.txt", "top/private.txt")
    links = {"alias": "real", "real/loop": "..", "up": "..", "out": "../other", "gone": "nowhere"}
    for name, target in links.items():
        Path("top/d", name).symlink_to(target)
    assert listed("top/d") == ["top/d/gone", "top/d/out/b.txt", "top/d/real/a.txt"]


def test_a_subfolder_that_cannot_be_opened_gets_its_error_and_the_others_go_on(monkeypatch):
    """Permissions do not stop root, so the refusal is staged."""

    def refusing(real):
        def call(path):
            if Path(path).name == "locked":
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            return real(path)

        return call

    make("d/a.txt", "d/locked/b.txt", "d/z.txt")
    monkeypatch.setattr(Path, "iterdir", refusing(Path.iterdir))
    monkeypatch.setattr(os, "scandir", refusing(os.scandir))
    assert listed("d") == ["d/a.txt", "d/locked", "d/z.txt"]
    for call in (file_bytes, files_in):
        with pytest.raises(InputError, match="d/locked: Permission denied"):
            call(Path("d/locked"))


def test_names_that_are_not_utf8_can_be_stored_and_stay_distinct():
    make(os.fsdecode(b"d/caf\xe8.txt"), os.fsdecode(b"d/caf\xe9.txt"))
    paths = files_in(Path("d"))
    assert [read_file(path).name for path in paths] == [r"caf\xe8.txt", r"caf\xe9.txt"]
    with pytest.raises(InputError, match=r"^caf\\xe8.txt is empty"):
        read_file(b"", name=paths[0].name)


def test_kvforks_own_files_are_left_out_whatever_their_names(llama):
    make("d/a.txt", "d/a.txt-journal", "d/saved.kvf")
    llama.library("d/kept.bin").put("Owls hunt.", name="owls")
    make("d/kept.bin-journal")
    Path("d/other.db").write_bytes(b"SQLite format 3\0" + bytes(100))
    os.mkfifo("d/pipe")
    assert listed("d") == ["d/a.txt", "d/a.txt-journal", "d/other.db", "d/pipe"]
