"""Writing output files whole or not at all."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from hcl.ir.errors import HCLError


def write_whole(path: Path, text: str) -> None:
    """If this fails, an earlier file of that name is as it was."""
    draft = path.parent / f".{os.getpid()}.{os.urandom(4).hex()}.draft"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
        draft.replace(path)
    except OSError as error:
        raise HCLError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
