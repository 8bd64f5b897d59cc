"""`reshape` and `reform`: how a tensor lies in memory. This follows all reasoning about indices."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from hcl.ir import make
from hcl.ir.buffer import Buffer
from hcl.ir.directives import Layout
from hcl.ir.errors import LayoutError
from hcl.ir.expr import TRUE, Expr, Load
from hcl.ir.module import Ids, Module
from hcl.ir.stmt import Alloc, Assert, Block, Let, Stmt, Store, While
from hcl.ir.storage import cell_dtype
from hcl.ir.walk import is_pure, map_expressions, rewrite, rewrite_accesses, subexpressions


def new_shape(shape: tuple[int, ...], layout: Layout, name: str) -> tuple[int, ...]:
    if layout.order:
        if sorted(layout.order) != list(range(len(shape))):
            raise LayoutError(
                f"cannot reform {name}: it has {len(shape)} dimensions, not {len(layout.order)}",
                layout.loc,
            )
        return tuple(shape[dim] for dim in layout.order)
    if not layout.shape or math.prod(layout.shape) != math.prod(shape):
        raise LayoutError(
            f"cannot reshape {name} from {shape} to {layout.shape}: the sizes differ", layout.loc
        )
    return layout.shape


def apply_layouts(module: Module) -> Module:
    """With shape (4, 6) for (24,), `A[i]` becomes `A[i // 6, i % 6]`, in A and in its copies."""
    for layout in module.directives_of(Layout):
        module = _apply(module, layout)
    return module.without(Layout)


def _apply(module: Module, layout: Layout) -> Module:
    tensor = module.buffers[layout.buffer]
    shape = new_shape(tensor.shape, layout, tensor.name)
    affected = {
        buffer.id
        for buffer in module.buffers.values()
        if buffer.root == tensor.id
        and buffer.kind in ("tensor", "copy")
        and buffer.shape == tensor.shape
    }

    def change_buffer(buffer: Buffer) -> Buffer:
        if buffer.id not in affected:
            return buffer
        data = buffer.data
        if data is not None and layout.order:
            cells = np.frombuffer(data, cell_dtype(buffer.dtype)).reshape(buffer.shape)
            data = cells.transpose(layout.order).tobytes()
        if (bound := buffer.bound) is not None:
            bound = bound.transpose(layout.order).copy() if layout.order else bound.reshape(shape)
        return replace(buffer, shape=shape, data=data, banking=(), bound=bound)

    def change_access(buffer: int, indices: tuple[Expr, ...]) -> tuple[int, tuple[Expr, ...]]:
        if buffer not in affected:
            return buffer, indices
        if layout.order:
            return buffer, tuple(indices[dim] for dim in layout.order)
        offset = make.row_major(indices, tensor.shape)
        strides = (max(math.prod(shape[dim + 1 :]), 1) for dim in range(len(shape)))
        first, *rest = (make.binary("floordiv", offset, stride) for stride in strides)
        wrapped = (make.binary("mod", i, max(n, 1)) for i, n in zip(rest, shape[1:], strict=True))
        return buffer, (first, *wrapped)

    def change_alloc(stmt: Stmt) -> Stmt:
        return replace(stmt, buffer=change_buffer(stmt.buffer)) if isinstance(stmt, Alloc) else stmt

    ids, body = Ids(module.next_id), module.body
    if len(layout.shape) > 1:
        body = rewrite(body, lambda stmt: _with_lookups_named(stmt, affected, ids))
    body = rewrite(rewrite_accesses(body, change_access), change_alloc)
    params = tuple(map(change_buffer, module.params))
    return replace(module, params=params, body=body, next_id=ids.next)


def _with_lookups_named(stmt: Stmt, buffers: set[int], ids: Ids) -> Block:
    """Each new index repeats all the old ones, so one that reads memory is first given a Let."""
    if isinstance(stmt, (While, Assert)):
        return (stmt,)
    lets: dict[Expr, Let] = {}

    def named(index: Expr, reached: Expr) -> Expr:
        # A Let repeats the guard, which must then read nothing.
        if not is_pure(reached) or not any(isinstance(n, Load) for n in subexpressions(index)):
            return index
        if (value := make.select(reached, index, make.zero(index.dtype))) not in lets:
            lets[value] = Let(ids.fresh(), value, loc=stmt.loc)
        return lets[value].var

    def visit(expr: Expr, reached: Expr) -> Expr:
        operands: list[Expr] = []
        for position, operand in enumerate(expr.operands):
            operands.append(visit(operand, make.reached(expr, position, operands, reached)))
        if isinstance(expr, Load) and expr.buffer in buffers:
            operands = [named(index, reached) for index in operands]
        return expr.with_operands(operands)

    stmt = map_expressions(stmt, lambda expr: visit(expr, TRUE))
    if isinstance(stmt, Store) and stmt.buffer in buffers:
        stmt = replace(stmt, indices=tuple(named(index, TRUE) for index in stmt.indices))
    return (*lets.values(), stmt)
