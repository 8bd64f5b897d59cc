"""Places in the user's source, so that any error can point at their line."""

from __future__ import annotations

import linecache
import sys
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType

_LIBRARIES = frozenset({"hcl", "contextlib"})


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


def user_location() -> Location | None:
    """The innermost call on the stack that is not in hcl itself."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            return Location(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def cite(loc: Location | None) -> str:
    """A suffix such as " (line 12)" for a message that mentions a second place."""
    return "" if loc is None else f" (line {loc.line})"
