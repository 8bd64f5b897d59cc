"""Copy elision: updates a buffer in place if it was copied for the update and is then dead."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hcl.ir.buffer import Buffer, Kind, Space
from hcl.ir.directives import ComputeAt, Inline
from hcl.ir.expr import Load
from hcl.ir.functions import effects_of
from hcl.ir.module import Module
from hcl.ir.stmt import Alloc, Block, For, OnDevice, Stage, Stmt, Store
from hcl.ir.walk import (
    blocks,
    buffers_used,
    buffers_written,
    escaping_breaks,
    replace_stage,
    rewrite,
    rewrite_accesses,
    unnest,
    walk,
)
from hcl.passes.analysis.accesses import covers_buffer
from hcl.passes.analysis.lifetimes import named_by_directives, stages_overlap


@dataclass(frozen=True, slots=True)
class Copy:
    stage: Stage
    source: Buffer
    target: Buffer


def update_in_place(module: Module) -> Module:
    """Computes the source directly into the copy's memory. A parameter is never the source.

    T = f(A)                      U = f(A)
    U = copy of T         ->      U[P[i]] = V[i]
    U[P[i]] = V[i]
    """
    while copy := next((c for c in whole_copies(module) if _can_elide(module, c)), None):
        module = _merged(module, copy)
    return module


def whole_copies(module: Module) -> Iterator[Copy]:
    """The stages that do nothing but copy all of one buffer to another of its shape and type."""
    for stage in module.stages.values():
        loops, body = unnest(stage.body)
        match body:
            case (Store(target_id, indices, Load(source_id) as load),) if load.indices == indices:
                source, target = module.buffers[source_id], module.buffers[target_id]
                is_alike = (source.shape, source.dtype) == (target.shape, target.dtype)
                if is_alike and covers_buffer(indices, target.shape, loops):
                    yield Copy(stage, source, target)


def _can_elide(module: Module, copy: Copy) -> bool:
    source, target = copy.source, copy.target
    if source in module.params or source.data is not None or source.id == target.id:
        return False
    if not _is_unscheduled(module, copy) or stages_overlap(module):
        return False
    # Both buffers must have the same lifetime, so one block must declare them and hold the copy.
    scopes = (module.body, *(block for stmt in walk(module.body) for block in blocks(stmt)))
    scope = next(block for block in scopes if Alloc(source) in block)
    if (halves := _split_at(scope, copy.stage)) is None:
        return False
    before, after = halves
    if target in module.params:
        # If the run stopped before the copy, the caller would see the source's values in its array.
        everywhere = _split_at(module.body, copy.stage)
        if everywhere is None or effects_of(everywhere[0]).may_end_run:
            return False
        before = everywhere[0]
    elif Alloc(target) not in scope:
        return False
    is_updated = target.id in buffers_written(after)
    return (
        is_updated
        and source.id not in buffers_used(after)
        and target.id not in buffers_used(before)
    )


def _is_unscheduled(module: Module, copy: Copy) -> bool:
    """Whether the schedule leaves the copy and its buffers alone, so nothing is lost."""
    source, target = copy.source, copy.target
    parts = [stmt for stmt in walk([copy.stage]) if isinstance(stmt, (For, Stage))]
    involved = {source.id, target.id, *(part.id for part in parts)}
    spaces = source.space, Space.CHIP if target.space == Space.PORT else target.space
    return (
        spaces in ((None, None), (Space.HOST, Space.HOST), (Space.CHIP, Space.CHIP))
        and source.kind == target.kind == Kind.TENSOR
        and not any(part.hints for part in parts)
        and not involved & named_by_directives(module)
        and not any(isinstance(each, (ComputeAt, Inline)) for each in module.directives)
        and not any(buffer.origin == source.id for buffer in module.buffers.values())
    )


def _split_at(block: Block, stage: Stage) -> tuple[Block, Block] | None:
    """Returns the statements before and after a stage, if the block runs it exactly once."""
    for at, stmt in enumerate(block):
        if isinstance(stmt, Stage) and stmt.id == stage.id:
            return block[:at], block[at + 1 :]
        if isinstance(stmt, (Stage, OnDevice)) and (inner := _split_at(stmt.body, stage)):
            if escaping_breaks(inner[0]):
                return None
            return block[:at] + inner[0], inner[1] + block[at + 1 :]
    return None


def _merged(module: Module, copy: Copy) -> Module:
    source, target = copy.source, copy.target
    is_param, is_declared = target in module.params, False

    def declare_once(stmt: Stmt) -> Stmt | Block:
        nonlocal is_declared
        if not (isinstance(stmt, Alloc) and stmt.buffer.id in (source.id, target.id)):
            return stmt
        is_first, is_declared = not is_declared, True
        return replace(stmt, buffer=target) if is_first and not is_param else ()

    body = rewrite(replace_stage(module.body, copy.stage.id, ()), declare_once)
    body = rewrite_accesses(body, lambda n, at: (target.id if n == source.id else n, at))
    return replace(module, body=body)
