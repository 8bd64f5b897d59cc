"""Keeps what primitives and lowering make shallow enough for its text to be read back."""

from __future__ import annotations

from hcl.ir.functions import called_functions
from hcl.ir.stmt import Block
from hcl.ir.walk import blocks, expressions, walk
from hcl.support.errors import LimitError
from hcl.support.limits import MAX_EXPRESSION_DEPTH, MAX_IR_NESTING


def check_nesting(block: Block) -> None:
    level = [block]
    for _ in range(MAX_IR_NESTING + 1):
        if not (level := [inner for each in level for stmt in each for inner in blocks(stmt)]):
            return
    raise LimitError(f"statements would nest more than {MAX_IR_NESTING} deep; use fewer loops")


def check_rewritten(before: Block, after: Block) -> None:
    """Looks only at the statements that are new, so a long program costs little more."""
    if after is before:
        return
    kept = set(map(id, before))
    new = tuple(stmt for stmt in after if id(stmt) not in kept)
    new += tuple(stmt for function in called_functions(new).values() for stmt in function.body)
    check_nesting(new)
    level = [expr for stmt in walk(new) for expr in expressions(stmt)]
    for _ in range(MAX_EXPRESSION_DEPTH + 1):
        if not (level := [operand for expr in level for operand in expr.operands]):
            return
    raise LimitError(
        f"an index would be more than {MAX_EXPRESSION_DEPTH} operators deep; split, fuse or skew "
        "this loop fewer times"
    )
