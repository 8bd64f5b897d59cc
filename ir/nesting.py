"""Measures how deeply a program nests, and refuses one whose text could not be parsed again."""

from __future__ import annotations

from hcl.ir.functions import called_functions
from hcl.ir.stmt import Block
from hcl.ir.walk import blocks, expressions, walk
from hcl.support.errors import LimitError
from hcl.support.limits import MAX_EXPRESSION_DEPTH, MAX_IR_NESTING


def statement_depth(block: Block) -> int:
    depth, level = 0, [block]
    while level := [inner for each in level for stmt in each for inner in blocks(stmt)]:
        depth += 1
    return depth


def expression_depth(block: Block) -> int:
    depth, level = 0, [expr for stmt in walk(block) for expr in expressions(stmt)]
    while level := [operand for expr in level for operand in expr.operands]:
        depth += 1
    return depth


def check_nesting(block: Block) -> None:
    if statement_depth(block) <= MAX_IR_NESTING:
        return
    raise LimitError(f"statements would nest more than {MAX_IR_NESTING} deep; use fewer loops")


def check_rewritten(before: Block, after: Block) -> None:
    """Checks only the statements that are new, so that a long program costs little more."""
    if after is before:
        return
    kept = set(map(id, before))
    new = tuple(stmt for stmt in after if id(stmt) not in kept)
    new += tuple(stmt for function in called_functions(new).values() for stmt in function.body)
    check_nesting(new)
    if expression_depth(new) <= MAX_EXPRESSION_DEPTH:
        return
    raise LimitError(
        f"an index would be more than {MAX_EXPRESSION_DEPTH} operators deep; split, fuse or skew "
        "this loop fewer times"
    )
