"""Puts on-chip tensors that are never in use together in one memory, each under its own name."""

from __future__ import annotations

from dataclasses import dataclass, replace

from hcl.ir.buffer import Space
from hcl.ir.module import Module
from hcl.ir.stmt import Alloc, Block, For, OnDevice, Stage, Stmt
from hcl.ir.walk import buffers_used, rewrite, walk, without_allocs
from hcl.passes.analysis.lifetimes import shared_storage


@dataclass(frozen=True, slots=True)
class Alias(Alloc):
    """Another name for the memory of buffer `home`, which is alike and is declared before it."""

    home: int


def share_memories(module: Module) -> Module:
    """alloc B; B = f(A); alloc C; C = g(B); alloc D; D = h(C)    ->    alloc D, as an Alias of B"""
    outlined = (s for s in walk(module.body) if isinstance(s, (For, Stage)) and s.hint("outline"))
    taken_together = [buffers_used((stmt,)) for stmt in outlined]
    groups: dict[int, int] = {}
    for at, group in enumerate(shared_storage(module)):
        members = {buffer.id for buffer in group if buffer.space not in (None, Space.HOST)}
        # A function takes its parameters to be apart.
        if all(len(members & used) < 2 for used in taken_together):
            groups |= dict.fromkeys(members, at)
    homes: dict[int, int] = {}

    def declared_first(stmt: Stmt) -> Block:
        """Members are declared at the kernel's top level, where each can see its home."""
        allocs: list[Stmt] = []
        for each in (s for s in walk([stmt]) if isinstance(s, Alloc) and s.buffer.id in groups):
            home = homes.setdefault(groups[each.buffer.id], each.buffer.id)
            allocs.append(each if home == each.buffer.id else Alias(each.buffer, home))
        return (*allocs, *without_allocs((stmt,), groups))

    def kernel(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, OnDevice):
            return stmt
        return replace(stmt, body=tuple(new for old in stmt.body for new in declared_first(old)))

    return replace(module, body=rewrite(module.body, kernel)) if groups else module
