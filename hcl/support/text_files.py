"""Reads users' text files, and checks the version that a stored file carries."""

from __future__ import annotations

import errno
import io
import json
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hcl.support.errors import HCLError
from hcl.support.limits import MAX_SOURCE_BYTES
from hcl.support.source import Location


def read_bytes(path: Path, limit: int) -> bytes:
    """Raises OSError, also for a file of more than `limit` bytes, and so for an endless one."""
    try:
        stream = path.open("rb")
    except ValueError as error:
        raise OSError(errno.EINVAL, str(error)) from None
    with stream:
        data, size = b"", os.fstat(stream.fileno()).st_size
        while max(size, len(data)) <= limit:
            # A pipe or a device has no size, so it is read in growing steps.
            if not (more := stream.read(min(size + len(data) + 4096, limit + 1 - len(data)))):
                return data
            data += more
    raise OSError(errno.EFBIG, f"it is too large: the limit is {limit >> 20:,} MiB")


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8, -16 or -32, with or without a byte-order mark. Every line ending becomes LF."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()


def read_text(path: Path, limit: int, errors: str = "strict") -> str:
    return decode(read_bytes(path, limit), errors)


def not_unicode(path: Path, error: UnicodeDecodeError) -> tuple[str, Location]:
    """The message and the location of an error for a file that cannot be decoded."""
    line = error.object.count(b"\n", 0, error.start) + 1
    return "this line is not UTF-8; save the file as UTF-8", Location(str(path), line)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return table


def read_json(
    path: Path,
    kind: type[HCLError],
    limit: int = MAX_SOURCE_BYTES,
    make_object: Callable[[list[tuple[str, Any]]], object] = _without_repeats,
) -> tuple[Any, str]:
    """The contents and the text. Hjson allows comments and trailing commas, and reads 2.0 as 2."""
    import hjson

    try:
        return hjson.loads(text := read_text(path, limit), object_pairs_hook=make_object), text
    except OSError as error:
        raise kind(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise kind(*not_unicode(path, error)) from None
    except hjson.HjsonDecodeError as error:
        raise kind(
            f"this is not valid JSON: {error.msg}", location_of(path, text, error.pos)
        ) from None
    except (ValueError, OverflowError, IndexError, RecursionError) as error:
        raise kind(f"cannot read {path} as JSON: {error}") from None


def location_of(path: Path | str, text: str, offset: int) -> Location:
    start_of_line = text.rfind("\n", 0, offset) + 1
    return Location(str(path), text.count("\n", 0, offset) + 1, offset - start_of_line + 1)


def version_problem(found: object, known: int, what: str) -> str | None:
    """Why a file of this version cannot be read, if it cannot."""
    if isinstance(found, bool) or not isinstance(found, (int, float)) or found < 1 or found % 1:
        return f"the version of a {what} is a whole number from 1, not {found!r}"
    if found > known:
        return (
            f"this is a version {found} {what}, and this hcl reads up to version {known}; "
            "upgrade hcl"
        )
    return None
