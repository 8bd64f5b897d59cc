"""Finds, by simulating, the smallest FIFO depths that are as fast as endless ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from hcl.codegen.fpga_sim.counters import CounterValues
from hcl.codegen.fpga_sim.fifos import deepest_useful
from hcl.codegen.fpga_sim.timing_only import TimingModel
from hcl.ir import stmt as s
from hcl.ir.module import Module
from hcl.ir.walk import blocks, rewrite, walk
from hcl.passes.analysis.banking import with_depth
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.fpga.timing.design import Design

# Runs a design at some depths, with some of its FIFOs endless.
Trial: TypeAlias = Callable[[Mapping[int, int], Collection[int]], CounterValues]

# A search starts no new trial after this many pushes and pops: several seconds.
MOST_STEPS = 1_500_000_000
_FIRST_RING, _GROWTH = 1024, 4
# What synthesis gives a stream unless told otherwise. One less halves its rate.
_USUAL_DEPTH = 2


@dataclass(frozen=True, slots=True)
class Smallest:
    depths: Mapping[int, int]
    cycles: int
    # False if the search ran out of steps. The depths are then only known not to deadlock.
    is_least: bool


def cycles_of(counters: CounterValues) -> float:
    return math.inf if counters("deadlock") else counters("spent") + counters("stalled")


def smallest_depths(
    design: Design, trial: Trial, steps_each: int, fixed: Mapping[int, int]
) -> Smallest | None:
    """No one depth can be lowered without a loss. None if all deadlock, or trials cost too much."""
    if steps_each > MOST_STEPS:
        return None
    return _Search(design, trial, fixed).run()


class _Search:
    def __init__(self, design: Design, trial: Trial, fixed: Mapping[int, int]) -> None:
        self._trial, self._fixed, self._steps = trial, fixed, 0
        free = (design.module.buffers[fifo] for fifo in design.channels if fifo not in fixed)
        self._limits = {fifo.id: deepest_useful(fifo) for fifo in free}

    def _try(self, depths: Mapping[int, int], endless: Collection[int] = ()) -> CounterValues:
        counters = self._trial({**self._fixed, **depths}, endless)
        self._steps += counters.steps()
        return counters

    def _grown(
        self, first: int, goal: float, endless: Collection[int] = ()
    ) -> tuple[dict[int, int], float]:
        """Deepens the FIFOs that hold things up, until the goal is met or that cannot go on."""
        depths = {fifo: min(first, limit) for fifo, limit in self._limits.items()}
        while True:
            counters = self._try(depths, endless)
            cycles = cycles_of(counters)
            full = [
                fifo
                for fifo, depth in depths.items()
                if depth < self._limits[fifo]
                if (
                    counters("write", fifo) - counters("read", fifo) >= depth
                    if counters("deadlock")
                    else counters("full", fifo)
                )
            ]
            if (
                not full
                or self._steps > MOST_STEPS
                or (cycles <= goal and not counters("deadlock"))
            ):
                return depths, cycles
            depths |= {fifo: min(depths[fifo] * _GROWTH, self._limits[fifo]) for fifo in full}

    def run(self) -> Smallest | None:
        safe, fastest = self._grown(_FIRST_RING, math.inf, self._limits)
        if fastest == math.inf:
            return None
        depths, cycles = self._grown(_USUAL_DEPTH, fastest)
        if cycles > fastest and self._steps > MOST_STEPS:
            return Smallest(safe, int(fastest), is_least=False)
        for fifo in depths:
            too_small = 0
            while depths[fifo] - too_small > 1:
                if self._steps > MOST_STEPS:
                    return Smallest(depths, int(cycles), is_least=False)
                # Most FIFOs need next to nothing, so that is tried before bisecting.
                is_first = too_small == 0 and depths[fifo] > _USUAL_DEPTH
                depth = _USUAL_DEPTH if is_first else (too_small + depths[fifo]) // 2
                if cycles_of(self._try({**depths, fifo: depth})) <= cycles:
                    depths[fifo] = depth
                else:
                    too_small = depth
        return Smallest(depths, int(cycles), is_least=True)


def most_moves(design: Design) -> int:
    """A bound on the pushes and pops of one run."""
    ranges = Ranges(design.module.body)

    def count(stmt: s.Stmt) -> int:
        inner = sum(count(each) for block in blocks(stmt) for each in block)
        low, high = ranges.of(stmt.var) if isinstance(stmt, s.For) else (0, 0)
        return inner * (high - low + 1) + isinstance(stmt, (s.Push, s.Pop))

    return sum(map(count, design.module.body))


def size_fifos(
    module: Module, design: Design, unsized: Collection[int], placed: Collection[int]
) -> tuple[Module, Smallest | None]:
    """Gives `unsized` FIFOs depths that do not deadlock, and that lose no cycles if that is known.

    Those in `placed` stay in their memory. Also returns the smallest depths, if they were found.
    """
    timing_model, buffers = TimingModel(design), module.fifos
    fixed = {fifo: buffers[fifo].depth for fifo in design.channels if fifo not in unsized}
    found = None
    if timing_model.keeps_moves and len(fixed) < len(design.channels):
        found = smallest_depths(design, timing_model.run, most_moves(design), fixed)
    depths = {}
    for stage, region in design.regions.items():
        spare = _in_flight(design, stage)
        for fifo in region.fifos.keys() - fixed.keys():
            if fifo not in region.reconverging:
                depths[fifo] = max(found.depths[fifo] if found else 0, _USUAL_DEPTH)
            elif found:
                depths[fifo] = max(found.depths[fifo], _USUAL_DEPTH) + spare

    def resize(stmt: s.Stmt) -> s.Stmt:
        if not isinstance(stmt, s.Alloc) or stmt.buffer.id not in depths:
            return stmt
        fifo = buffers[stmt.buffer.id]
        sized = with_depth(fifo, min(depths[fifo.id], fifo.depth))
        return replace(
            stmt, buffer=replace(sized, space=fifo.space) if fifo.root in placed else sized
        )

    is_final = not fixed and timing_model.keeps_time
    return replace(module, body=rewrite(module.body, resize)), found if is_final else None


def _in_flight(design: Design, region: int) -> int:
    """The elements that a region's pipelines hold back, should they freeze whole when starved."""
    inside = (
        stmt.id for stmt in walk(design.module.stages[region].body) if isinstance(stmt, s.For)
    )
    pipelines = (design.loops[loop].pipeline for loop in inside if loop in design.loops)
    return sum(each.in_flight * each.relayed for each in pipelines if each)
