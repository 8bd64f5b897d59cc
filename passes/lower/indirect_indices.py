"""Hoists indices that read memory into Lets, so that a later rewrite can duplicate them."""

from __future__ import annotations

from dataclasses import replace

from hcl.ir import make
from hcl.ir.expr import TRUE, Expr, Load, lazy_condition
from hcl.ir.module import Ids
from hcl.ir.stmt import Assert, Block, Break, If, Let, Stmt, Store, While
from hcl.ir.walk import is_pure, map_expressions, reads_memory, subexpressions


def hoist_indirect_indices(stmt: Stmt, buffers: set[int], ids: Ids) -> Block:
    """Hoists such indices of `buffers`. Each keeps the condition under which it was evaluated.

    B[i] = select(K[i] > 0, A[P[i]], 0)   ->    let g = K[i] > 0
                                                let p = select(g, P[i], 0)
                                                B[i] = select(g, A[p], 0)
    """
    hoister = _Hoister(stmt, buffers, ids)
    if isinstance(stmt, Assert):
        # The message's values are evaluated only if the assertion fails.
        holds = hoister.guard(hoister.visit(stmt.condition), TRUE, stmt.values)
        values = tuple(hoister.visit(value, make.negate(holds)) for value in stmt.values)
        stmt = replace(stmt, condition=holds, values=values)
    else:
        stmt = map_expressions(stmt, hoister.visit)
    if isinstance(stmt, Store) and stmt.buffer in buffers:
        stmt = replace(stmt, indices=tuple(hoister.index(index, TRUE) for index in stmt.indices))
    if isinstance(stmt, While) and hoister.lets:
        leave = If(make.negate(stmt.condition), (Break(stmt.id, loc=stmt.loc),), loc=stmt.loc)
        return (replace(stmt, condition=TRUE, body=(*hoister.lets.values(), leave, *stmt.body)),)
    return (*hoister.lets.values(), stmt)


class _Hoister:
    """`reached` is the condition under which an expression is evaluated."""

    def __init__(self, stmt: Stmt, buffers: set[int], ids: Ids) -> None:
        self._loc, self._buffers, self._ids = stmt.loc, buffers, ids
        self.lets: dict[Expr, Let] = {}

    def visit(self, expr: Expr, reached: Expr = TRUE) -> Expr:
        operands: list[Expr] = []
        for position, operand in enumerate(expr.operands):
            if position == 1 and lazy_condition(expr, position) is not None:
                operands[0] = self.guard(operands[0], reached, expr.operands[1:])
            operands.append(self.visit(operand, make.reached(expr, position, operands, reached)))
        if isinstance(expr, Load) and expr.buffer in self._buffers:
            operands = [self.index(index, reached) for index in operands]
        return expr.with_operands(operands)

    def index(self, index: Expr, reached: Expr) -> Expr:
        return self._hoist(index, reached) if reads_memory(index) else index

    def guard(self, condition: Expr, reached: Expr, guarded: tuple[Expr, ...]) -> Expr:
        """Hoists an impure condition too, since each Let that it guards would repeat it."""
        if is_pure(condition) or not any(map(self._is_indirect_load, subexpressions(*guarded))):
            return condition
        return self._hoist(condition, reached)

    def _is_indirect_load(self, expr: Expr) -> bool:
        is_read = isinstance(expr, Load) and expr.buffer in self._buffers
        return is_read and reads_memory(*expr.operands)

    def _hoist(self, expr: Expr, reached: Expr) -> Expr:
        if (value := make.select(reached, expr, make.zero(expr.dtype))) not in self.lets:
            self.lets[value] = Let(self._ids.fresh(), value, loc=self._loc)
        return self.lets[value].var
