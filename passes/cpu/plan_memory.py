"""Lets intermediates that are never in use together share one allocation."""

from __future__ import annotations

from dataclasses import replace

from hcl.ir import make
from hcl.ir.buffer import Buffer
from hcl.ir.directives import ComputeAt, Inline
from hcl.ir.expr import Expr
from hcl.ir.module import Module
from hcl.ir.stmt import Alloc, Block, OnDevice, Stmt
from hcl.ir.walk import rewrite, rewrite_accesses, walk, without_allocs
from hcl.passes.analysis.lifetimes import shared_storage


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
    homes: dict[int, Buffer] = {}
    for group in groups:
        first, is_flat = group[0], len({buffer.shape for buffer in group}) > 1
        shape = (max(buffer.size for buffer in group),) if is_flat else first.shape
        homes |= {buffer.id: replace(first, shape=shape) for buffer in group}

    def redirect(buffer: int, indices: tuple[Expr, ...]) -> tuple[int, tuple[Expr, ...]]:
        if buffer not in homes:
            return buffer, indices
        shape, home = module.buffers[buffer].shape, homes[buffer]
        return home.id, indices if shape == home.shape else (make.row_major(indices, shape),)

    def adopt(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Alloc) and stmt.buffer.origin in homes:
            return replace(stmt, buffer=replace(stmt.buffer, origin=homes[stmt.buffer.root].id))
        return stmt

    def allocate(block: Block) -> Block:
        """Each home is declared at the top level of its side, where all its tenants can see it."""
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, OnDevice):
                result.append(replace(stmt, body=allocate(stmt.body)))
                continue
            for each in (each for each in walk([stmt]) if isinstance(each, Alloc)):
                if (home := homes.get(each.buffer.id)) and home.id not in declared:
                    declared.add(home.id)
                    result.append(Alloc(home, loc=each.loc))
            result += without_allocs((stmt,), homes)
        return tuple(result)

    declared: set[int] = set()
    return replace(module, body=allocate(rewrite(rewrite_accesses(module.body, redirect), adopt)))
