"""A folder is written whole, or left as it was."""

import errno
import os
from pathlib import Path

import pytest

import hcl
from hcl.support.files import write_folder

NEW = {"a.txt": "new é\n", "b.bin": b"\0\xff", "c.txt": "new"}


def contents(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


@pytest.fixture
def earlier(tmp_path):
    for name in ("a.txt", "c.txt", "mine.txt"):
        (tmp_path / name).write_text("old")
    return contents(tmp_path)


def test_other_files_stay(tmp_path, earlier):
    write_folder(tmp_path, NEW)
    wanted = {"a.txt": "new é\n".encode(), "b.bin": b"\0\xff", "c.txt": b"new", "mine.txt": b"old"}
    assert contents(tmp_path) == wanted
    assert (tmp_path / "b.bin").stat().st_mode == (tmp_path / "mine.txt").stat().st_mode


def fail_once(monkeypatch, method, call, error):
    real, calls = getattr(Path, method), iter(range(99))

    def failing(*arguments):
        if next(calls) == call:
            raise error
        return real(*arguments)

    monkeypatch.setattr(Path, method, failing)


@pytest.mark.parametrize("call", range(len(NEW)))
@pytest.mark.parametrize("method", ["write_bytes", "replace"])
@pytest.mark.parametrize("inside", ["", "new/folder"])
def test_a_full_disk_at_any_step(tmp_path, earlier, monkeypatch, inside, method, call):
    fail_once(monkeypatch, method, call, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    with pytest.raises(hcl.HCLError, match=f"cannot write .*{list(NEW)[call]}: No space left"):
        write_folder(tmp_path / inside, NEW)
    assert contents(tmp_path) == earlier


def test_ctrl_c_on_a_disk_without_hard_links(tmp_path, earlier, monkeypatch):
    def no_link(*arguments, **options):
        raise PermissionError

    monkeypatch.setattr(os, "link", no_link)
    fail_once(monkeypatch, "replace", 2, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path, NEW)
    assert contents(tmp_path) == earlier


def test_a_folder_in_the_way_of_the_last_file(tmp_path, earlier):
    (tmp_path / "d" / "inner").mkdir(parents=True)
    with pytest.raises(hcl.HCLError, match="d: Is a directory"):
        write_folder(tmp_path, {**NEW, "d": ""})
    assert contents(tmp_path) == {**earlier, "d": False, "d/inner": False}
