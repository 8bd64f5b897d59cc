"""Skewing: shifting an inner loop by a multiple of an outer one, to expose wavefronts."""

from __future__ import annotations

from dataclasses import replace

from hcl.ir import make
from hcl.ir.expr import Var
from hcl.ir.module import Ids, Module
from hcl.ir.walk import substitute
from hcl.passes.schedule.loops import loop_band, supersede
from hcl.support.errors import ScheduleError
from hcl.support.source import Location


def skew(
    module: Module, outer_id: int, inner_id: int, factor: int, loc: Location | None = None
) -> tuple[Module, int]:
    """Returns the module and the new inner loop. The order of iterations is unchanged.

    for i: for j in range(0, n): body(i, j)   ->   for i: for j in range(i, n + i): body(i, j - i)
    """
    outer, *_, inner = loop_band(module, [outer_id, inner_id], "skew")
    if outer.id != outer_id:
        raise ScheduleError(f"cannot skew: {outer.name} is the outer loop, so list it first")
    ids, shift = Ids(module.next_id), make.mul(outer.var, factor)
    counter = Var(ids.fresh())
    new = replace(
        inner,
        id=counter.id,
        name=f"{inner.name}.skewed",
        start=make.add(inner.start, shift),
        stop=make.add(inner.stop, shift),
        body=substitute(inner.body, {inner.id: make.sub(counter, shift)}),
    )
    return supersede(module, [inner], (new,), [new.id], primitive="skew", ids=ids, loc=loc), new.id
