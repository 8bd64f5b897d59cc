"""Gives handles to untagged loops, and to the stages and tensors of IR text."""

from __future__ import annotations

from functools import partial

from hcl.auto.draft import Draft
from hcl.ir.module import Module
from hcl.ir.stmt import Block, For, Stage
from hcl.ir.walk import blocks, walk
from hcl.lang.program import Program
from hcl.passes.schedule.tag import untagged_loops
from hcl.schedule.schedule import Schedule
from hcl.trace.handles import Axis, StageHandle
from hcl.trace.keys import Key


def tag_untagged_loops(draft: Draft) -> None:
    """Makes a stage of each nest with an innermost loop that no stage holds."""
    for index, loop in enumerate(untagged_loops(draft.schedule.unscheduled.body)):
        if _has_untagged_leaf((loop,)):
            draft.attempt(partial(draft.schedule.tag, index))


def _has_untagged_leaf(block: Block) -> bool:
    return any(
        (isinstance(stmt, For) and not any(isinstance(each, For) for each in walk(stmt.body)))
        or any(map(_has_untagged_leaf, blocks(stmt)))
        for stmt in block
        if not (isinstance(stmt, Stage) and stmt.name)
    )


def schedule_of_module(module: Module) -> Schedule:
    """A schedule for IR text. Stages and tensors are found by name, and axes by position."""
    nodes = (*module.buffers, *module.loops, *module.stages)
    symbols: dict[Key, tuple[int, ...]] = {(node,): (node,) for node in nodes}
    stages = []
    for stage in (each for each in module.stages.values() if each.name):
        stages.append(handle := StageHandle((stage.id,), stage.name))
        handle.axis = [Axis((f.id,), f.name) for f in walk(stage.body) if isinstance(f, For)]
    return Schedule(Program(module, symbols, stages, set()))
