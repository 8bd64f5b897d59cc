"""The fallback for a statement that cannot be tiled: one DMA for each element it touches."""

from __future__ import annotations

from dataclasses import replace

from hcl.ir import make
from hcl.ir.buffer import Buffer
from hcl.ir.expr import Const, Expr, Load, lazy_condition
from hcl.ir.stmt import Alloc, Assert, Block, Let, Stmt, Store
from hcl.ir.walk import is_pure, map_expressions
from hcl.passes.npu.context import Context

_FIRST = (Const(0),)


def by_element(context: Context, stmt: Stmt) -> tuple[Block, Stmt, Block, list[Buffer]]:
    """Returns the code to run before, the new statement, the code to run after, and the tiles.

    Only the statement's own expressions are rewritten, not its nested blocks.
    """
    fetcher = _Fetcher(context, stmt)
    before: list[Stmt] = []
    after: Block = ()
    if isinstance(stmt, Assert):
        condition, failing = fetcher.fetched(stmt.condition, before), list[Stmt]()
        values = tuple(fetcher.fetched(value, failing) for value in stmt.values)
        before += make.guarded(make.negate(condition), tuple(failing))
        stmt = replace(stmt, condition=condition, values=values)
    elif isinstance(stmt, Store) and context.in_dram(stmt.buffer):
        indices = fetcher.address(stmt.indices, before)
        value, tile = fetcher.fetched(stmt.value, before), fetcher.tile(stmt.buffer)
        copy = Store(stmt.buffer, indices, Load(tile.id, _FIRST, tile.dtype), loc=stmt.loc)
        stmt, after = Store(tile.id, _FIRST, value, loc=stmt.loc), fetcher.dma(copy, "store")
    else:
        stmt = map_expressions(stmt, lambda expr: fetcher.fetched(expr, before))
    return (*map(Alloc, fetcher.tiles), *before), stmt, after, fetcher.tiles


class _Fetcher:
    def __init__(self, context: Context, stmt: Stmt) -> None:
        self._context, self._loc = context, stmt.loc
        self.tiles: list[Buffer] = []

    def tile(self, buffer: int) -> Buffer:
        self.tiles.append(self._context.tile(self._context.buffers[buffer], "element", ()))
        return self.tiles[-1]

    def dma(self, copy: Store, verb: str) -> Block:
        name = self._context.buffers[self.tiles[-1].root].name
        return self._context.command("dma", f"{name}.{verb}", (), (copy,), self._loc)

    def address(self, indices: tuple[Expr, ...], into: list[Stmt]) -> tuple[Expr, ...]:
        """The scalar unit computes and checks each index before the DMA starts."""
        known = []
        for index in indices:
            if not is_pure(index):
                into.append(let := Let(self._context.ids.fresh(), self.fetched(index, into)))
                index = let.var
            known.append(index)
        return tuple(known)

    def fetched(self, expr: Expr, into: list[Stmt]) -> Expr:
        if isinstance(expr, Load) and self._context.in_dram(expr.buffer):
            element = replace(expr, indices=self.address(expr.indices, into))
            tile = self.tile(expr.buffer)
            into += self.dma(Store(tile.id, _FIRST, element, loc=self._loc), "load")
            return Load(tile.id, _FIRST, expr.dtype, loc=expr.loc)
        operands: list[Expr] = []
        for position, operand in enumerate(expr.operands):
            if (holds := lazy_condition(expr, position)) is None:
                operands.append(self.fetched(operand, into))
                continue
            arm: list[Stmt] = []
            operands.append(self.fetched(operand, arm))
            into += make.guarded(operands[0] if holds else make.negate(operands[0]), tuple(arm))
        return expr.with_operands(operands)
