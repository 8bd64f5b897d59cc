"""Statements that say where a design's cycles go. Only the simulator's emitter meets them."""

from __future__ import annotations

from dataclasses import dataclass

from hcl.ir.stmt import Marker

# A `Request` is timed in these parts of a cycle.
TICKS_PER_CYCLE = 256


@dataclass(frozen=True, slots=True)
class Spend(Marker):
    """The straight-line code that follows takes `cycles`, if nothing stalls it."""

    cycles: int
    # When that code first pops and first pushes, in cycles from the end of those spent.
    pop_at: int = 0
    push_at: int = 0
    # The most elements that it moves through one FIFO.
    moves: int = 0
    # The `LoopTiming` of which this begins an iteration.
    iterates: int | None = None
    # In a loop that is unrolled by this factor, only each `every`th pass spends anything.
    every: int = 1


@dataclass(frozen=True, slots=True)
class Request(Marker):
    """The next statement keeps an AXI port or a memory channel busy for `ticks`."""

    resource: str
    ticks: int
