"""Finds the buffers that may hold uninitialized values, which a simulator must then track."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer, Fifo, Kind
from hcl.ir.expr import Expr, Load, Var
from hcl.ir.module import Module
from hcl.ir.walk import subexpressions, walk
from hcl.passes.analysis.accesses import Access, collect_accesses, covers_buffer, group_by_buffer
from hcl.support.graphs import reachable


@dataclass(frozen=True, slots=True)
class Uninitialized:
    # Buffers of which an element may be read before it is written.
    sources: frozenset[int]
    # The sources, and the buffers, FIFOs and Lets that their values may flow into.
    carriers: frozenset[int]


def find_uninitialized(module: Module) -> Uninitialized:
    accesses = group_by_buffer(collect_accesses(module.body))
    local = (stmt.buffer for stmt in walk(module.body) if isinstance(stmt, s.Alloc))
    sources = {each.id for each in local if may_read_unwritten(module, each, accesses[each.id])}
    flows = defaultdict(list)
    for source, target in _flows(module.body) if sources else ():
        flows[source].append(target)
    return Uninitialized(frozenset(sources), frozenset(reachable(sources, flows)))


def origins(*values: Expr) -> set[int]:
    """The buffers and variables that some values are computed from."""
    leaves = (each for each in subexpressions(*values) if isinstance(each, (Load, Var)))
    return {each.buffer if isinstance(each, Load) else each.id for each in leaves}


def _flows(block: s.Block) -> Iterator[tuple[int, int]]:
    for stmt in walk(block):
        match stmt:
            case s.Store(buffer=target) | s.Push(fifo=target) | s.Let(id=target):
                yield from ((source, target) for source in origins(stmt.value))
            case s.Pop(source, target) | s.Transfer(source, target):
                yield source, target


def may_read_unwritten(module: Module, buffer: Buffer, accesses: Sequence[Access]) -> bool:
    # The passes that derive a buffer prove that only its filled slots are used.
    is_derived = buffer.origin is not None and buffer.kind != Kind.COPY
    if is_derived or isinstance(buffer, Fifo) or buffer.data is not None:
        return False
    if all(access.is_write for access in accesses) or _is_filled_first(buffer, accesses):
        return False
    if not any(access.is_write for access in accesses):
        return True
    from hcl.passes.analysis import sets
    from hcl.passes.analysis.affine import Affine
    from hcl.passes.analysis.coverage import exposed_reads

    try:
        with sets.budget("find what is read before it is written"):
            return not exposed_reads(Affine(module), accesses, accesses[0].private_depth).is_empty()
    except sets.TooComplexError:
        return True


def _is_filled_first(buffer: Buffer, accesses: Sequence[Access]) -> bool:
    """Tests for the usual case without isl: the first access stores every element."""
    first, depth = accesses[0], accesses[0].private_depth
    loops, guards = first.context.loops[depth:], first.context.guards
    if not first.is_write or first.context.may_be_skipped:
        return False
    # A transfer has no indices, and writes the whole buffer.
    if not (covers_buffer(first.indices, buffer.shape, loops) if first.indices else not loops):
        return False
    return all(
        other.context.guards[: len(guards)] == guards
        and (not loops or loops[0].id not in other.loop_ids or other.indices == first.indices)
        for other in accesses[1:]
    )
