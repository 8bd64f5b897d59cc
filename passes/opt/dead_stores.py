"""Dead store elimination: removes stores to live buffers whose values are never read."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count, islice
from typing import TYPE_CHECKING

from hcl.ir.buffer import Kind, StreamPort
from hcl.ir.expr import Load
from hcl.ir.functions import called_functions, effects_of
from hcl.ir.module import Module
from hcl.ir.stmt import Block, Call, Stmt, Store
from hcl.ir.walk import (
    all_expressions,
    expressions,
    may_fail,
    rewrite,
    subexpressions,
    targets,
    walk,
)
from hcl.passes.analysis.accesses import CONSOLE, Access, collect_accesses, group_by_buffer
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.opt.dead_code import remove_dead_code

if TYPE_CHECKING:
    from hcl.passes.analysis.affine import Affine

# Looking further from each store would make a long unrolled program quadratic.
_MOST_ACCESSES_SEARCHED = 64
_KINDS = (Kind.TENSOR, Kind.TEMPORARY, Kind.COPY)


def remove_dead_stores(module: Module) -> Module:
    """Alternates with `remove_dead_code` until neither removes anything.

    T[0] = A[0]                 U[0] = 1
    U[0] = T[0]          ->     B[0] = U[0]
    U[1] = 5
    U[0] = 1
    B[0] = U[0]
    """
    while dead := _Finder(module).dead_positions():
        loads = _count_loads(module)
        module = remove_dead_code(_without_stores(module, dead), before=module)
        # A store that was live dies only when a load of it goes.
        if _count_loads(module) == loads:
            break
    return module


def _count_loads(module: Module) -> int:
    return sum(not access.is_write for access in collect_accesses(module.body))


def _without_stores(module: Module, positions: set[int]) -> Module:
    numbers = count()

    def keep(stmt: Stmt) -> Stmt | Block:
        return () if isinstance(stmt, (Store, Call)) and next(numbers) in positions else stmt

    return replace(module, body=rewrite(module.body, keep))


class _Finder:
    def __init__(self, module: Module) -> None:
        self._module, self._ranges = module, Ranges(module.body)
        accesses = collect_accesses(module.body)
        self._accesses = group_by_buffer(accesses)
        self._writes = [access for access in accesses if access.is_write]
        self._params = {param.id for param in module.params}
        # The caller sees what was stored before an assertion ended the run.
        self._may_stop = effects_of(module.body).may_end_run

    def dead_positions(self) -> set[int]:
        """Positions among the stores and calls, in program order."""
        writes, dead = iter(self._writes), set()
        statements = (x for x in walk(self._module.body) if isinstance(x, (Store, Call)))
        for at, stmt in enumerate(statements):
            own = (write for write in writes if write.statement is stmt and write.buffer != CONSOLE)
            made = list(islice(own, len(targets(stmt))))
            if self._is_dead(stmt, *made) if isinstance(stmt, Store) else self._is_idle(stmt, made):
                dead.add(at)
        return dead

    def _is_idle(self, call: Call, writes: Sequence[Access]) -> bool:
        """Whether nothing after a call reads what it writes."""
        for write in writes:
            if (
                write.buffer in self._params
                or self._module.buffers[write.buffer].kind not in _KINDS
            ):
                return False
            if _is_read_later(write, self._accesses[write.buffer]):
                return False
        bodies = (x.body for x in called_functions((call,)).values())
        code = (call, *(stmt for body in bodies for stmt in body))
        return not (call.function.effects.has_output or any(map(may_fail, all_expressions(code))))

    def _is_dead(self, store: Store, write: Access) -> bool:
        buffer, is_param = self._module.buffers[store.buffer], store.buffer in self._params
        if buffer.kind not in _KINDS or buffer.slots > 1 or isinstance(buffer, StreamPort):
            return False
        accesses = self._accesses[buffer.id]
        at = bisect_left(accesses, write.order, key=lambda access: access.order)
        nearby = accesses[at + 1 : at + 1 + _MOST_ACCESSES_SEARCHED]
        following = next((each for each in nearby if self._may_alias(write, each)), None)
        if store.value == Load(store.buffer, store.indices, buffer.dtype):
            return not _may_fail(store)
        # The usual cases need no isl query: the value is read next, or it is a result.
        if following is None:
            if is_param or len(nearby) == _MOST_ACCESSES_SEARCHED:
                return False
        elif not following.is_write or (is_param and self._may_stop):
            return False
        if _may_fail(store) or len(accesses) > _MOST_ACCESSES_SEARCHED**2:
            return False
        loads = (expr for expr in subexpressions(*expressions(store)) if isinstance(expr, Load))
        own = sum(load.buffer == buffer.id for load in loads)
        others = [*accesses[: at - own], *accesses[at + 1 :]]
        return not self._may_be_read(
            write, [a for a in others if self._may_alias(write, a)], is_param
        )

    def _may_alias(self, a: Access, b: Access) -> bool:
        spans = (
            (self._ranges.of(i), self._ranges.of(j))
            for i, j in zip(a.indices, b.indices, strict=False)
        )
        return all(x[0] <= y[1] and y[0] <= x[1] for x, y in spans)

    def _may_be_read(self, write: Access, others: Sequence[Access], is_param: bool) -> bool:
        reads = [each for each in others if not each.is_write]
        later = [each for each in others if each.is_write and each.order > write.order]
        if not later:
            return is_param or _is_read_later(write, reads)
        from hcl.passes.analysis import sets
        from hcl.passes.analysis.coverage import may_be_seen

        try:
            with sets.budget("find dead stores"):
                return may_be_seen(self._affine, write, reads, later, at_the_end=is_param)
        except sets.TooComplexError:
            return True

    @cached_property
    def _affine(self) -> Affine:
        from hcl.passes.analysis.affine import Affine

        return Affine(self._module)


def _is_read_later(write: Access, accesses: Sequence[Access]) -> bool:
    """A read in the same outermost loop may come in a later iteration."""
    scope = set(write.loop_ids[write.private_depth :][:1])
    reads = (each for each in accesses if not each.is_write)
    return any(read.order > write.order or scope & set(read.loop_ids) for read in reads)


def _may_fail(store: Store) -> bool:
    return any(map(may_fail, subexpressions(*expressions(store))))
