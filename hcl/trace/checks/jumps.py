"""Python's `return`, `break` and `continue` in a branch are taken whatever its condition."""

from __future__ import annotations

import ast
import linecache
import re
from functools import lru_cache
from itertools import islice, takewhile
from types import CodeType, FrameType

from hcl.support.errors import StatementError
from hcl.support.source import Location

_JUMP = re.compile(r"(?:^|[:;])\s*(?:return|break|continue)\b")
_CURES = {
    ast.Return: "write hcl.return_(value)",
    ast.Break: "write hcl.break_(), in a loop of hcl.for_ or hcl.while_",
    ast.Continue: "put the rest of the loop under hcl.else_()",
}


def refuse_jumps(caller: FrameType) -> None:
    """Raises if the `with` that is being entered has a jump that keeps code from being traced."""
    code = caller.f_code
    if (jump := _harmful_jump(code, code.co_filename, caller.f_lasti)) is not None:
        raise StatementError(
            f"Python's {type(jump).__name__.lower()} is taken while tracing, whatever the "
            f"condition, so what follows it would be lost; {_CURES[type(jump)]}",
            Location(code.co_filename, jump.lineno),
        )


@lru_cache(maxsize=1024)
def _harmful_jump(code: CodeType, file: str, offset: int) -> ast.stmt | None:
    """None also where there is no source, or it has changed since it was compiled."""
    span = next(islice(code.co_positions(), offset // 2, None))
    lines = linecache.getlines(file)
    if span[0] is None or not any(map(_JUMP.search, _block_at(lines, span[0], span[1]))):
        return None
    parents = _parents("".join(lines))
    for node in (each for each in parents if isinstance(each, ast.With)):
        # Versions of Python differ in which of these the instruction is said to be.
        if span in (_span(node), *(_span(item.context_expr) for item in node.items)):
            jump = next((each for each in node.body if type(each) in _CURES), None)
            return jump if jump is not None and _loses_code(jump, node, parents) else None
    return None


def _block_at(lines: list[str], first: int, last: int | None) -> list[str]:
    """Roughly, so that most files need not be parsed."""
    last = last or first
    while 1 < first <= len(lines) and not lines[first - 1].lstrip().startswith("with"):
        first -= 1
    head, rest = lines[first - 1 : last], islice(lines, last, None)
    indent = _indent(head[0]) if head else 0
    inside = takewhile(lambda line: line.lstrip()[:1] in "#)" or _indent(line) > indent, rest)
    return [*head, *inside]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _span(node: ast.stmt | ast.expr) -> tuple[int | None, ...]:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset


@lru_cache(maxsize=4)
def _parents(source: str) -> dict[ast.AST, ast.AST]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return {}
    return {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}


def _loses_code(jump: ast.stmt, node: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    """Whether a statement, or a turn of a Python loop, can never be reached because of it."""
    while True:
        parent = parents[node]
        body = getattr(parent, "body", ())
        block = body if node in body else getattr(parent, "orelse", ())
        if node in block[:-1]:
            return True
        if not isinstance(parent, ast.With):
            repeats = isinstance(parent, (ast.For, ast.While)) and block is body
            return repeats and not isinstance(jump, ast.Continue)
        node = parent
