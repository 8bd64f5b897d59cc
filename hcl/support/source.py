"""Places in the user's source, so that any error can point at their line."""

from __future__ import annotations

import keyword
import linecache
import re
import sys
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from traceback import walk_tb
from types import FrameType

LIBRARIES = frozenset({"hcl", "contextlib"})


@dataclass(frozen=True, slots=True)
class Location:
    file: str
    line: int
    column: int | None = None

    def __str__(self) -> str:
        column = "" if self.column is None else f":{self.column}"
        return f"{self.file}:{self.line}{column}"

    def text(self) -> str:
        """The source line, or "" where it cannot be read."""
        # Python decodes a file as it would a script, which one in another encoding is not.
        with suppress(SyntaxError, UnicodeError):
            line = linecache.getline(self.file, self.line).expandtabs(4)
            return "".join(filter(str.isprintable, line)).strip()
        return ""


def is_users(frame: FrameType, libraries: Set[str] = LIBRARIES) -> bool:
    # The code that PyTorch generates belongs to no module.
    return str(frame.f_globals.get("__name__", "torch")).partition(".")[0] not in libraries


def user_frame(libraries: Set[str] = LIBRARIES) -> FrameType | None:
    """The innermost frame on the stack that belongs to none of these packages."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users(frame, libraries):
        frame = frame.f_back
    return frame


def user_location(libraries: Set[str] = LIBRARIES) -> Location | None:
    frame = user_frame(libraries)
    return None if frame is None else Location(frame.f_code.co_filename, frame.f_lineno)


def raised_at(error: BaseException, libraries: Set[str] = LIBRARIES) -> list[Location]:
    """The user's lines in the traceback of an error, outermost first."""
    own = (each for each in walk_tb(error.__traceback__) if is_users(each[0], libraries))
    return [Location(frame.f_code.co_filename, line) for frame, line in own]


def variable_for(name: str) -> str:
    """The Python variable that holds a handle of this name, in calls on a schedule named `s`."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    is_free = stem.isidentifier() and not keyword.iskeyword(stem) and stem not in ("s", "hcl")
    return stem if is_free else f"handle_{stem}"


def cite(loc: Location | None) -> str:
    """A suffix such as " (line 12)" for a message that mentions a second place."""
    return "" if loc is None else f" (line {loc.line})"
