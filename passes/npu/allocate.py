"""Gives each buffer of the scratchpad an address. Those never live together may share one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from hcl.ir.buffer import Buffer, Space
from hcl.ir.module import Module
from hcl.ir.scratchpad import Lifetime, addresses, fullest, lifetimes, occupied_bytes
from hcl.passes.npu.context import device_of, does_not_fit


def allocate(module: Module) -> Module:
    """An address that is given already stays."""
    npu, lives = device_of(module), placed_in_order(lifetimes(module.body))
    if highest(lives) > npu.scratchpad.bytes:
        live = fullest(lives)
        advice = "Use a device with a larger scratchpad, or lower the program for this one"
        raise does_not_fit(npu, module.name, live, advice, live[-1].loc)
    found = {life.buffer.id: life.buffer for life in lives}

    def placed(buffer: Buffer) -> Buffer:
        is_unused = buffer.space == Space.SCRATCHPAD and buffer.id not in found
        return replace(buffer, address=0) if is_unused else found.get(buffer.id, buffer)

    return module.with_buffers(placed)


def highest(lives: Iterable[Lifetime]) -> int:
    return max((addresses(life.buffer).stop for life in lives), default=0)


def lowest_free(life: Lifetime, placed: Iterable[Lifetime]) -> Lifetime:
    """At the lowest address that is free for all of its lifetime."""
    address, size = 0, occupied_bytes(life.buffer)
    taken = (addresses(other.buffer) for other in placed if other.meets(life))
    for span in sorted(taken, key=lambda span: span.start):
        if address + size <= span.start:
            break
        address = max(address, span.stop)
    return replace(life, buffer=replace(life.buffer, address=address))


def placed_in_order(lives: Sequence[Lifetime]) -> list[Lifetime]:
    """In the order of the Allocs, no buffer ends higher than it would on a stack."""
    placed = [life for life in lives if life.buffer.address is not None]
    waiting = [life for life in lives if life.buffer.address is None]
    starts = list(accumulate((life.live.first for life in reversed(waiting)), min))
    rivals = placed
    for life, earliest in zip(waiting, reversed(starts), strict=True):
        rivals = [other for other in rivals if other.live.last >= earliest]
        rivals.append(lowest_free(life, rivals))
        placed.append(rivals[-1])
    return placed
