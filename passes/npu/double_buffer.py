"""Gives tiles a second slot, so that one unit can fill or drain one while another works."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from hcl.ir.buffer import Kind
from hcl.ir.module import Module
from hcl.ir.npu_commands import unit_of
from hcl.ir.scratchpad import Lifetime, lifetimes
from hcl.ir.stmt import Block, Stage
from hcl.ir.walk import blocks, buffers_used, map_blocks
from hcl.passes.npu.allocate import highest, placed_in_order
from hcl.passes.npu.context import device_of


def double_buffer(module: Module) -> Module:
    """`alloc A.tile` in a loop becomes `alloc A.tile depth 2`, as far as the scratchpad allows.

    An Alloc promises nothing about its contents, so taking two slots in turn changes no value.
    """
    scratchpad = device_of(module).scratchpad
    if not scratchpad.double_buffer:
        return module
    units: dict[int, set[str]] = defaultdict(set)
    _note_units(module.body, units)
    lives = lifetimes(module.body)
    outside = placed_in_order([life for life in lives if not life.loops])
    doubled: set[int] = set()
    # What a loop declares dies with it, so each outermost loop is a question of its own.
    for loop, run in groupby((life for life in lives if life.loops), lambda life: life.loops[0]):
        group = list(run)
        around = [life for life in outside if life.live.meets(loop)]
        for at in _by_gain(group, units):
            trial = list(group)
            trial[at] = replace(group[at], buffer=replace(group[at].buffer, slots=2))
            if highest(placed_in_order([*around, *trial])) <= scratchpad.bytes:
                group = trial
                doubled.add(group[at].buffer.id)
    return module.with_buffers(lambda b: replace(b, slots=2) if b.id in doubled else b)


def _by_gain(group: Sequence[Lifetime], units: dict[int, set[str]]) -> list[int]:
    """The tiles that pass from unit to unit: first those of DMA, and first the innermost."""
    moved = [life for life in group if "dma" in units[life.buffer.id]]

    def rank(at: int) -> tuple[bool, bool]:
        life = group[at]
        is_outer = any(life.loops[-1] in other.loops[:-1] for other in moved)
        return "dma" not in units[life.buffer.id], is_outer

    # The scalar unit issues the commands, so none can run ahead of its own work.
    shared = (
        at
        for at, life in enumerate(group)
        if len(units[life.buffer.id]) > 1 and "scalar" not in units[life.buffer.id]
        if life.buffer.kind != Kind.REUSE and life.buffer.address is None
    )
    return sorted(shared, key=rank)


def _note_units(block: Block, units: dict[int, set[str]]) -> None:
    for stmt in block:
        unit = unit_of(stmt) if isinstance(stmt, Stage) else None
        own = (stmt if unit else map_blocks(stmt, lambda _: ()),)
        for buffer in buffers_used(own):
            units[buffer].add(unit or "scalar")
        for inner in () if unit else blocks(stmt):
            _note_units(inner, units)
