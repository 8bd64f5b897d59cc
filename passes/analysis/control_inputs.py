"""Finds the parameters whose values can stop a program or keep it running."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from hcl.ir.expr import Binary, Expr, Load, Var
from hcl.ir.module import Module
from hcl.ir.stmt import Assert, For, Let, Store, While
from hcl.ir.walk import (
    buffers_read,
    expressions,
    may_divide_by_zero,
    subexpressions,
    targets,
    walk,
)


@dataclass(frozen=True)
class ControlInputs:
    # The parameters that reach an index, a divisor, a loop bound or an assertion. Each has the
    # smallest extent that it indexes, or infinity.
    extents: dict[int, float]
    # The loops whose trip counts depend on data, and the loops inside them.
    loops: frozenset[int]


def control_inputs(module: Module) -> ControlInputs:
    """Follows values through variables and buffers, but not through the conditions of branches."""
    inputs_of: dict[int, set[int]] = defaultdict(set)
    uses: list[tuple[Expr, float]] = []
    for stmt in walk(module.body):
        own = expressions(stmt)
        if isinstance(stmt, (For, Let)):
            inputs_of[stmt.id] |= _named(*own)
        for buffer in targets(stmt):
            inputs_of[buffer] |= _named(*own[-1:]) if own else buffers_read((stmt,))
        if isinstance(stmt, (For, While, Assert)):
            uses += ((expr, math.inf) for expr in own[: 1 + isinstance(stmt, For)])
        for node in (stmt, *subexpressions(*own)):
            if isinstance(node, (Load, Store)):
                uses += zip(node.indices, module.buffers[node.buffer].shape, strict=True)
            elif isinstance(node, Binary) and may_divide_by_zero(node):
                uses.append((node.rhs, math.inf))

    def ancestors(found: set[int]) -> set[int]:
        pending = list(found)
        while pending:
            pending += (new := inputs_of[pending.pop()] - found)
            found |= new
        return found

    by_extent: dict[float, set[int]] = defaultdict(set)
    for expr, extent in uses:
        by_extent[extent] |= _named(expr)
    params, extents = {param.id for param in module.params}, dict[int, float]()
    for extent in sorted(by_extent, reverse=True):
        extents |= dict.fromkeys(ancestors(by_extent[extent]) & params, extent)
    loops: set[int] = set()
    for stmt in walk(module.body):
        reads_data = isinstance(stmt, For) and ancestors(_named(*expressions(stmt))) & params
        if reads_data or isinstance(stmt, While):
            loops |= {each.id for each in walk((stmt,)) if isinstance(each, (For, While))}
    return ControlInputs(extents, frozenset(loops))


def _named(*roots: Expr) -> set[int]:
    """The variables and buffers that some expressions take values from, leaving out subscripts."""
    found, pending = set(), list(roots)
    while pending:
        if isinstance(expr := pending.pop(), Load):
            found.add(expr.buffer)
        elif isinstance(expr, Var):
            found.add(expr.id)
        else:
            pending += expr.operands
    return found
