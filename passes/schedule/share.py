"""`replace`: letting one tensor use the memory of another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from hcl.ir.expr import Load
from hcl.ir.module import Module
from hcl.ir.stmt import Alloc, Store
from hcl.ir.walk import rewrite_accesses, walk, without_allocs
from hcl.passes.analysis import sets
from hcl.passes.analysis.accesses import Access, collect_accesses
from hcl.passes.analysis.affine import Affine
from hcl.passes.analysis.coverage import exposed_reads, surely_written
from hcl.passes.analysis.dependences import dependence, explain
from hcl.support.errors import ArgumentTypeError, ScheduleError
from hcl.support.source import cite


def share_storage(module: Module, source_id: int, target_id: int) -> Module:
    """Every use of `source` becomes one of `target`.

    That keeps all values if `source` is a mere copy of `target`, or if each element of one is done
    with before the same element of the other is first written.
    """
    if not {source_id, target_id} <= module.buffers.keys():
        raise ArgumentTypeError("replace takes two tensors, not buffers that a primitive made")
    source, target = module.buffers[source_id], module.buffers[target_id]
    request = f"cannot replace {source.name} with {target.name}"
    if source_id == target_id:
        return module
    if (source.shape, source.dtype) != (target.shape, target.dtype):
        raise ScheduleError(f"{request}: their shapes or types differ")
    if source in module.params or source.data is not None or target.data is not None:
        raise ScheduleError(f"{request}: a parameter or a constant keeps its own memory")
    for directive in module.directives:
        if ("buffer", source_id) in directive.references():
            raise ScheduleError(
                f"{request}: {directive.keyword}{cite(directive.loc)} names {source.name}"
            )

    accesses = collect_accesses(module.body)
    old, new = ([a for a in accesses if a.buffer == each] for each in (source_id, target_id))
    if any(access.private_depth for access in (*old, *new)):
        raise ScheduleError(f"{request}: both must be declared outside all loops")
    with sets.budget("check this replace"):
        affine, is_param = Affine(module), target in module.params
        problem = _overlap(affine, old, new, is_param)
        if problem and not is_param and not _overlap(affine, new, old, False):
            problem = None
        if problem and not _is_copy(affine, old, new, target_id):
            raise ScheduleError(f"{request}: {problem}")
    body = rewrite_accesses(module.body, lambda b, at: (target_id if b == source_id else b, at))
    body = without_allocs(body, (source_id, target_id))
    return replace(module, body=body if is_param else (Alloc(target, loc=target.loc), *body))


def _overlap(
    affine: Affine, early: Sequence[Access], late: Sequence[Access], is_output: bool
) -> str | None:
    """The reason why the live ranges of two buffers' elements overlap, if they do."""
    for first in late:
        for second in early:
            if found := dependence(affine, first, second, 0):
                return f"{explain(affine, found)} once they share memory"
    needed = exposed_reads(affine, late, 0)
    if is_output:
        needed = needed.union(sets.everything().subtract(surely_written(affine, late, 0)))
    if not needed.is_disjoint(affine.footprint(early, 0)):
        return "the value that it is passed in with would be overwritten"
    return None


def _is_copy(affine: Affine, old: Sequence[Access], new: Sequence[Access], target: int) -> bool:
    stores = [
        s for s in walk(affine.module.body) if isinstance(s, Store) and s.buffer == old[0].buffer
    ]
    if any(store.value != Load(target, store.indices, store.value.dtype) for store in stores):
        return False
    writes = (access for access in new if access.is_write)
    return not any(dependence(affine, copied, write, 0) for write in writes for copied in old)
