"""Assigns scratchpad addresses. Buffers with disjoint live ranges may share one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from hcl.ir.buffer import Buffer, Space
from hcl.ir.module import Module
from hcl.ir.scratchpad import Lifetime, addresses, fullest, lifetimes, occupied_bytes
from hcl.passes.npu.context import device_of, does_not_fit


def allocate(module: Module) -> Module:
    """`alloc A.tile` gets the lowest free address. Buffers that have an address keep it."""
    npu, lives = device_of(module), assign_addresses(lifetimes(module.body))
    if peak_address(lives) > npu.scratchpad.bytes:
        live = fullest(lives)
        advice = "Use a device with a larger scratchpad, or lower the program for this one"
        raise does_not_fit(npu, module.name, live, advice, live[-1].loc)
    found = {life.buffer.id: life.buffer for life in lives}

    def placed(buffer: Buffer) -> Buffer:
        is_unused = buffer.space == Space.SCRATCHPAD and buffer.id not in found
        return replace(buffer, address=0) if is_unused else found.get(buffer.id, buffer)

    return module.with_buffers(placed)


def peak_address(lives: Iterable[Lifetime]) -> int:
    return max((addresses(life.buffer).stop for life in lives), default=0)


def first_fit(life: Lifetime, placed: Iterable[Lifetime]) -> Lifetime:
    """Places a buffer at the lowest address that is free for its whole live range."""
    address, size = 0, occupied_bytes(life.buffer)
    taken = (addresses(other.buffer) for other in placed if other.meets(life))
    for span in sorted(taken, key=lambda span: span.start):
        if address + size <= span.start:
            break
        address = max(address, span.stop)
    return replace(life, buffer=replace(life.buffer, address=address))


def assign_addresses(lives: Sequence[Lifetime]) -> list[Lifetime]:
    """Places buffers in Alloc order, so that none ends higher than it would on a stack."""
    placed = [life for life in lives if life.buffer.address is not None]
    unplaced = [life for life in lives if life.buffer.address is None]
    starts = list(accumulate((life.live.first for life in reversed(unplaced)), min))
    interfering = placed
    for life, earliest in zip(unplaced, reversed(starts), strict=True):
        interfering = [other for other in interfering if other.live.last >= earliest]
        interfering.append(first_fit(life, interfering))
        placed.append(interfering[-1])
    return placed
