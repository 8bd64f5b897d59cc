"""Handles for what came with none."""

from __future__ import annotations

from hcl.ir.module import Module
from hcl.ir.stmt import For
from hcl.ir.walk import walk
from hcl.program import Program
from hcl.schedule import Schedule
from hcl.trace.handles import Axis, StageHandle
from hcl.trace.keys import Key


def schedule_of_module(module: Module) -> Schedule:
    """For IR text. Stages and tensors go by their names, and axes by their order."""
    nodes = (*module.buffers, *module.loops, *module.stages)
    symbols: dict[Key, tuple[int, ...]] = {(node,): (node,) for node in nodes}
    stages = []
    for stage in (each for each in module.stages.values() if each.name):
        stages.append(handle := StageHandle((stage.id,), stage.name))
        handle.axis = [Axis((f.id,), f.name) for f in walk(stage.body) if isinstance(f, For)]
    return Schedule(Program(module, symbols, stages, set()))
