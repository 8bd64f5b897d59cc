"""Lets intermediates that are never in use together share one allocation."""

from __future__ import annotations

from dataclasses import replace

from hcl.ir import make
from hcl.ir.buffer import Buffer
from hcl.ir.directives import ComputeAt, Inline
from hcl.ir.expr import Expr
from hcl.ir.module import Module
from hcl.ir.stmt import Alloc, Stmt
from hcl.ir.walk import rewrite, rewrite_accesses
from hcl.passes.analysis.lifetimes import hoist_allocs, shared_storage


def plan_memory(module: Module) -> Module:
    """Each group takes the id and name of its first buffer, and is flat if their shapes differ.

    alloc B[8]; B = f(A)            alloc B[8]; B = f(A)
    alloc C[8]; C = g(B)     ->     alloc C[8]; C = g(B)
    alloc D[8]; D = h(C)            B = h(C)
    """
    # Those would move statements, and with them the lifetimes.
    if any(isinstance(each, (ComputeAt, Inline)) for each in module.directives):
        return module
    if not (groups := shared_storage(module)):
        return module
    owners: dict[int, Buffer] = {}
    for group in groups:
        first, is_flat = group[0], len({buffer.shape for buffer in group}) > 1
        shape = (max(buffer.size for buffer in group),) if is_flat else first.shape
        owners |= {buffer.id: replace(first, shape=shape) for buffer in group}

    def redirect(buffer: int, indices: tuple[Expr, ...]) -> tuple[int, tuple[Expr, ...]]:
        if buffer not in owners:
            return buffer, indices
        shape, owner = module.buffers[buffer].shape, owners[buffer]
        return owner.id, indices if shape == owner.shape else (make.row_major(indices, shape),)

    def adopt(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Alloc) and stmt.buffer.origin in owners:
            return replace(stmt, buffer=replace(stmt.buffer, origin=owners[stmt.buffer.root].id))
        return stmt

    undeclared = {owner.id: owner for owner in owners.values()}
    body = rewrite(rewrite_accesses(module.body, redirect), adopt)
    body = hoist_allocs(body, owners, lambda buffer: undeclared.pop(owners[buffer.id].id, None))
    return replace(module, body=body)
