"""Double buffering: gives tiles a second slot, so that transfers overlap with compute."""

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
from hcl.passes.npu.allocate import assign_addresses, peak_address
from hcl.passes.npu.context import device_of


def double_buffer(module: Module) -> Module:
    """`alloc A.tile` in a loop gets two slots, as far as the scratchpad has room.

    An Alloc's initial contents are undefined, so alternating between two slots changes no value.
    """
    scratchpad = device_of(module).scratchpad
    if not scratchpad.double_buffer:
        return module
    units: dict[int, set[str]] = defaultdict(set)
    _collect_units(module.body, units)
    lives = lifetimes(module.body)
    outside = assign_addresses([life for life in lives if not life.loops])
    doubled: set[int] = set()
    # A loop's buffers die with it, so each outermost loop is decided separately.
    for loop, run in groupby((life for life in lives if life.loops), lambda life: life.loops[0]):
        group = list(run)
        around = [life for life in outside if life.live.meets(loop)]
        for at in _ranked_candidates(group, units):
            trial = list(group)
            trial[at] = replace(group[at], buffer=replace(group[at].buffer, slots=2))
            if peak_address(assign_addresses([*around, *trial])) <= scratchpad.bytes:
                group = trial
                doubled.add(group[at].buffer.id)
    return module.with_buffers(lambda b: replace(b, slots=2) if b.id in doubled else b)


def _ranked_candidates(group: Sequence[Lifetime], units: dict[int, set[str]]) -> list[int]:
    """Ranks the tiles that several units use: DMA tiles first, and then innermost first."""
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


def _collect_units(block: Block, units: dict[int, set[str]]) -> None:
    for stmt in block:
        unit = unit_of(stmt) if isinstance(stmt, Stage) else None
        own = (stmt if unit else map_blocks(stmt, lambda _: ()),)
        for buffer in buffers_used(own):
            units[buffer].add(unit or "scalar")
        for inner in () if unit else blocks(stmt):
            _collect_units(inner, units)
