"""A quick test, without isl, that the iterations of a loop touch different elements."""

from __future__ import annotations

from collections.abc import Sequence

from hcl.ir.expr import Var
from hcl.ir.stmt import For
from hcl.passes.analysis.accesses import Access, group_by_buffer
from hcl.passes.analysis.linear import linearize


def separated_buffers(accesses: Sequence[Access], loop_id: int) -> set[int]:
    """Returns the buffers on which the loop carries no dependence.

    The test passes if all accesses have the same index in some dimension, of the form `step * loop
    + inner loops + outer loops`, and the inner loops span less than one step.
    """
    return {
        buffer
        for buffer, group in group_by_buffer(accesses).items()
        if all(loop_id in access.loop_ids and access.indices for access in group)
        if any(_separates(group, dim, loop_id) for dim in range(len(group[0].indices)))
    }


def _separates(group: Sequence[Access], dim: int, loop_id: int) -> bool:
    first = group[0]
    if any(access.indices[dim] != first.indices[dim] for access in group):
        return False
    index, depth = linearize(first.indices[dim]), first.loop_ids.index(loop_id)
    outer = set(first.loop_ids[: depth + 1])
    extents = {f.id: f.extent for f in first.context.loops[depth + 1 :] if isinstance(f, For)}
    span = 0
    for atom, step in index.terms:
        if not isinstance(atom, Var) or not (atom.id in outer or extents.get(atom.id)):
            return False
        span += abs(step) * ((extents.get(atom.id) or 1) - 1)
    return span < abs(index.coefficient(Var(loop_id)))
