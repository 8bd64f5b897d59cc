"""Writing output files whole or not at all."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeAlias

from hcl.support.errors import APIError, HCLError

# Contents by file name.
Files: TypeAlias = Mapping[str, str | bytes]


def as_path(path: object) -> Path:
    if not isinstance(path, (str, os.PathLike)):
        raise APIError(f"expected the path of a file, not {path!r}")
    # A PathLike may give bytes, as the entries of `os.scandir(b".")` do.
    return Path(os.fsdecode(path))


def write_whole(path: Path, text: str) -> None:
    """If this fails, an earlier file of that name is as it was."""
    write_folder(path.parent, {path.name: text})


def write_folder(folder: Path, files: Files) -> None:
    """Writes every file, or else leaves the folder as it was. Other files in it are kept."""
    path = folder
    try:
        with ExitStack() as undo:
            chain = (*reversed(folder.parents), folder)
            for missing in (each for each in chain if not each.exists()):
                missing.mkdir(exist_ok=True)
                undo.callback(_attempt, missing.rmdir)
            drafts = Path(tempfile.mkdtemp(prefix=".hcl-", dir=folder))
            undo.callback(shutil.rmtree, drafts, ignore_errors=True)
            for at, (name, contents) in enumerate(files.items()):
                path = folder / name
                (drafts / f"{at}.new").write_bytes(_encoded(contents))
            for at, name in enumerate(files):
                path = folder / name
                _swap(path, drafts / f"{at}.new", drafts / f"{at}.old", undo)
            undo.pop_all()
        shutil.rmtree(drafts, ignore_errors=True)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise HCLError(f"cannot write {path}: {cause}") from None


def _encoded(contents: str | bytes) -> bytes:
    return contents.encode("utf-8", "backslashreplace") if isinstance(contents, str) else contents


def _swap(path: Path, new: Path, old: Path, undo: ExitStack) -> None:
    """At no moment is `path` missing or partly written."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if os.path.lexists(path):
        try:
            os.link(path, old, follow_symlinks=False)
        except OSError:
            shutil.copy2(path, old, follow_symlinks=False)
        undo.callback(_attempt, lambda: old.replace(path))
    else:
        undo.callback(_attempt, path.unlink)
    new.replace(path)


def _attempt(step: Callable[[], object]) -> None:
    """One step that cannot be undone must not stop the others, or hide the first error."""
    with suppress(OSError):
        step()
