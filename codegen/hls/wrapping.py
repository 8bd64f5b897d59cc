"""Breaks long lines of C++."""

from __future__ import annotations

import re

COLUMNS = 100
_INDENT = 4
# Only spaces outside literals become line breaks, so the meaning never changes.
_TOKEN = re.compile(
    r""" "(?:[^"\\]|\\.)*" | '.'    # a literal, which is passed over
    | <[^<>()]*>(?=[( ]\S)          # and so are a template's arguments
    | [][()]
    | (?<=[,;=])[ ] | [ ](?=\S\S?[ ])""",
    re.VERBOSE,
)
_BY_PRECEDENCE = "? : || && | ^ & == != < <= > >= + - *".split()  # noqa: SIM905


def wrapped(line: str) -> str:
    """Breaks at the last space that fits, among those that are least deeply nested."""
    indent = len(line) - len(line.lstrip())
    if len(line) <= COLUMNS or line[indent:].startswith(("#", "//")):
        return line
    breaks = _breaks(line)
    parts, start, margin = list[str](), 0, 0
    while margin + len(line) - start > COLUMNS:
        ahead = [at for at in breaks if at > start + (0 if parts else indent)]
        if not ahead:
            break
        # A break near the margin would gain little.
        fitting = [at for at in ahead if COLUMNS // 3 < margin + at - start <= COLUMNS]
        end = min(reversed(fitting), key=breaks.__getitem__, default=ahead[0])
        parts.append(" " * margin + line[start:end])
        start, margin = end + 1, indent + _INDENT
    return "\n".join([*parts, " " * margin + line[start:]])


def _breaks(line: str) -> dict[int, tuple[int, int]]:
    """Maps each possible break to its nesting depth and the precedence of its operator."""
    found, depth = {}, 0
    for token in _TOKEN.finditer(line):
        depth += (token[0] in "([") - (token[0] in ")]")
        if token[0] == " ":
            operator = line[token.end() : token.end() + 3].split(" ")[0]
            if line[token.start() - 1] in ",;":
                found[token.start()] = depth, -1
            elif line.endswith((" =", " +=", " -="), 0, token.start()):
                found[token.start()] = depth, len(_BY_PRECEDENCE)
            elif operator in _BY_PRECEDENCE:
                found[token.start()] = depth, _BY_PRECEDENCE.index(operator.replace("-", "+"))
    return found
