"""Breaks long lines of C++."""

from __future__ import annotations

import re

COLUMNS = 100
_INDENT = 4
# Nothing but a space outside a literal is ever replaced, so the code means the same.
_TOKEN = re.compile(
    r""" "(?:[^"\\]|\\.)*" | '.'    # a literal, which is passed over
    | <[^<>()]*>(?=[( ]\S)          # and so are a template's arguments
    | [][()]
    | (?<=[,;=])[ ] | [ ](?=\S\S?[ ])""",
    re.VERBOSE,
)
_LOOSEST_FIRST = (
    "?",
    ":",
    "||",
    "&&",
    "|",
    "^",
    "&",
    "==",
    "!=",
    "<",
    "<=",
    ">",
    ">=",
    "+",
    "-",
    "*",
)


def wrapped(line: str) -> str:
    """Breaks at the last space that fits, of those with the fewest brackets around them."""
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
    """For each space where a line may end, its depth in brackets and how tightly it binds."""
    found, depth = {}, 0
    for token in _TOKEN.finditer(line):
        depth += (token[0] in "([") - (token[0] in ")]")
        if token[0] == " ":
            operator = line[token.end() : token.end() + 3].split(" ")[0]
            if line[token.start() - 1] in ",;":
                found[token.start()] = depth, -1
            elif line.endswith((" =", " +=", " -="), 0, token.start()):
                found[token.start()] = depth, len(_LOOSEST_FIRST)
            elif operator in _LOOSEST_FIRST:
                found[token.start()] = depth, _LOOSEST_FIRST.index(operator.replace("-", "+"))
    return found
