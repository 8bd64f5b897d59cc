"""Reading users' files as their editors save them, and the version that a stored file carries."""

from __future__ import annotations

import errno
import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from hcl.support.errors import HCLError
from hcl.support.limits import MAX_SOURCE_BYTES
from hcl.support.source import Location

_STRING = r'("(?:[^"\\\n]++|\\.)*+"?)'
# Outside strings: comments and the spaces of word processors, then a comma after the last item.
_FILLERS = (r"(?://|#)[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|\xa0", r"(?<=[^\s:,[{])\s*+,(?=\s*+[]}])")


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


def decoded(data: bytes, path: Path, kind: type[HCLError]) -> str:
    """UTF-8, -16 or -32, with or without a byte-order mark."""
    try:
        return with_plain_lines(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        where = Location(str(path), data.count(b"\n", 0, error.start) + 1)
        raise kind("this line is not UTF-8; save the file as UTF-8", where) from None


def with_plain_lines(text: str) -> str:
    """Lines end in LF, and the marks that editors put at either end are gone."""
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff").rstrip("\x1a"))


def read_json(
    path: Path, kind: type[HCLError], limit: int = MAX_SOURCE_BYTES, **options: Any
) -> tuple[Any, str]:
    """The contents, and their text with comments blanked, which keeps lines and columns."""
    try:
        text = decoded(read_bytes(path, limit), path, kind)
        for filler in _FILLERS:
            text = re.sub(f"{_STRING}|{filler}", lambda m: m[1] or re.sub(".", " ", m[0]), text)
        options.setdefault("object_pairs_hook", _without_repeats)
        return json.loads(text, **options), text
    except OSError as error:
        raise kind(f"cannot read {path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        where = Location(str(path), error.lineno, error.colno)
        raise kind(f"this is not valid JSON: {error.msg}", where) from None
    except (ValueError, RecursionError) as error:
        raise kind(f"cannot read {path} as JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return table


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
