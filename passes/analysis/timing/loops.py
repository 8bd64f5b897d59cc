"""The timing of every loop on the device, and the cycles that follow from counts of a run.

The formulas are those that Vivado HLS's reports follow; docs/simulator.md lists them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from hcl.ir import make
from hcl.ir import stmt as s
from hcl.ir.module import Module
from hcl.ir.walk import blocks, walk
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.timing.costs import Costs
from hcl.passes.analysis.timing.depth import depth
from hcl.passes.analysis.timing.graph import Graph, unrolled_range
from hcl.passes.analysis.timing.interval import Interval, port_limit, recurrence_limit

# How often a loop saw an event, "entry" or "iteration".
Counts: TypeAlias = Callable[[str, int], int]


@dataclass(frozen=True, slots=True)
class Region:
    """Straight-line cycles, spent each time control passes through, and the loops between them."""

    own_cycles: int
    loops: tuple[LoopTiming, ...] = ()

    def cycles(self, passes: int, counts: Counts) -> int:
        return passes * self.own_cycles + sum(
            loop.cycles_with_overhead(counts) for loop in self.loops
        )

    def all_loops(self) -> Iterator[LoopTiming]:
        for loop in self.loops:
            yield loop
            yield from loop.body.all_loops()


@dataclass(frozen=True, slots=True)
class LoopTiming:
    stage: str
    name: str
    # Outermost first; several if a nest was flattened.
    loop_ids: tuple[int, ...]
    # Copies of the body in one iteration.
    copies: int
    body: Region
    interval: Interval | None = None

    def entries(self, counts: Counts) -> int:
        return counts("entry", self.loop_ids[0])

    def iterations(self, counts: Counts) -> int:
        runs, steps = (counts(event, self.loop_ids[-1]) for event in ("entry", "iteration"))
        if self.copies == 1 or not runs:
            return steps
        return runs * -(-steps // (runs * self.copies))

    def cycles(self, counts: Counts) -> int:
        """Over the whole run."""
        iterations = self.iterations(counts)
        if self.interval is None:
            return self.body.cycles(iterations, counts)
        # Each entry takes (N - 1) * II + D - 1, or N where D is 1.
        drain = max(self.body.own_cycles - 1, 1) - self.interval.cycles
        return iterations * self.interval.cycles + min(self.entries(counts), iterations) * drain

    def cycles_with_overhead(self, counts: Counts) -> int:
        return self.cycles(counts) + self.entries(counts) * (1 if self.interval is None else 2)


@dataclass(frozen=True, slots=True)
class Timing:
    # One for each device scope, with the host's loop that starts it again and again, if any.
    kernels: tuple[tuple[Region, int | None], ...]
    notes: tuple[str, ...]

    def cycles(self, counts: Counts) -> int:
        starts = ((k, 1 if loop is None else counts("iteration", loop)) for k, loop in self.kernels)
        return sum(kernel.cycles(n, counts) - n * bool(kernel.loops) for kernel, n in starts)


def analyse_timing(module: Module, costs: Costs) -> Timing:
    analysis = _Analysis(module, costs)
    scopes = list(_device_scopes(module.body, module.name, None))
    kernels = tuple((analysis.region(body, stage), loop) for body, stage, loop in scopes)
    on_device = {stmt.id for body, _, _ in scopes for stmt in walk(body) if isinstance(stmt, s.For)}
    for loop in module.loops.values():
        if loop.hint("pipeline") and loop.id not in on_device:
            analysis.notes.append(f"the pipeline of {loop.name} has no effect: it runs on the host")
    return Timing(kernels, tuple(analysis.notes))


def _device_scopes(
    block: s.Block, stage: str, loop: int | None
) -> Iterator[tuple[s.Block, str, int | None]]:
    for stmt in block:
        if isinstance(stmt, s.OnDevice):
            yield stmt.body, stage, loop
            continue
        name = stmt.name if isinstance(stmt, s.Stage) and stmt.name else stage
        for inner in blocks(stmt):
            yield from _device_scopes(
                inner, name, stmt.id if isinstance(stmt, (s.For, s.While)) else loop
            )


class _Analysis:
    def __init__(self, module: Module, costs: Costs) -> None:
        self._module, self._costs, self._ranges = module, costs, Ranges(module.body)
        self.notes: list[str] = []

    def _stays_a_loop(self, stmt: s.Stmt) -> bool:
        """Whether a statement holds a loop that unrolling does not remove, or a burst."""
        return any(
            isinstance(each, (s.While, s.Transfer))
            or (isinstance(each, s.For) and not _is_unrolled(each))
            for each in walk([stmt])
        )

    def _graph(self, block: s.Block, loop: s.For | None = None, copies: int = 1) -> Graph:
        graph = Graph(self._module, self._ranges, self._costs)
        for copy in range(copies):
            graph.add_copy(
                block, {loop.id: make.add(loop.var, copy)} if loop and copies > 1 else {}
            )
        return graph

    def _depth(self, graph: Graph) -> int:
        return depth(graph.operations, self._ranges, self._costs)

    def region(self, block: s.Block, stage: str) -> Region:
        own, loops = 0, []
        straight: list[s.Stmt] = []
        for stmt, inner_stage in self._in_sequence(block, stage):
            if not self._stays_a_loop(stmt):
                # An Alloc here outlives this stretch of code, so it is memory and not wires.
                straight += [] if isinstance(stmt, s.Alloc) else [stmt]
                continue
            own += self._depth(self._graph(tuple(straight)))
            straight = []
            if isinstance(stmt, s.Transfer):
                own += self._module.buffers[stmt.source].size + self._costs.device.latency["dram"]
            elif isinstance(stmt, (s.For, s.While)):
                loops.append(self._loop(stmt, inner_stage))
        return Region(max(own + self._depth(self._graph(tuple(straight))), 1), tuple(loops))

    def _in_sequence(self, block: s.Block, stage: str) -> Iterator[tuple[s.Stmt, str]]:
        """Statements, out of the stages and branches that hold loops, which the run counts."""
        for stmt in block:
            if isinstance(stmt, (s.Stage, s.If)) and self._stays_a_loop(stmt):
                if isinstance(stmt, s.If):
                    yield replace(stmt, then=(), otherwise=()), stage
                name = stmt.name if isinstance(stmt, s.Stage) and stmt.name else stage
                for inner in blocks(stmt):
                    yield from self._in_sequence(inner, name)
            else:
                yield stmt, stage

    def _loop(self, loop: s.For | s.While, stage: str) -> LoopTiming:
        if isinstance(loop, s.While):
            body = self.region((s.If(loop.condition, ()), *loop.body), stage)
            return LoopTiming(stage, "while", (loop.id,), 1, body)
        if (nest := self._pipelined_nest(loop)) is not None:
            return self._pipeline(nest, stage)
        if loop.hint("pipeline"):
            self.notes.append(f"{loop.name} is not pipelined: a loop inside it cannot be unrolled")
        if any(map(self._stays_a_loop, loop.body)):
            return LoopTiming(stage, loop.name, (loop.id,), 1, self.region(loop.body, stage))
        cycles = self._depth(self._graph(loop.body, loop, _copies(loop)))
        return LoopTiming(stage, loop.name, (loop.id,), _copies(loop), Region(max(cycles, 1)))

    def _pipelined_nest(self, loop: s.For) -> list[s.For] | None:
        """A pipelined loop, after the perfectly nested loops from `loop` that flatten into it."""
        if loop.hint("pipeline"):
            can_unroll = not any(
                isinstance(each, (s.While, s.Transfer))
                or (isinstance(each, s.For) and unrolled_range(each, self._ranges) is None)
                for each in walk(loop.body)
            )
            return [loop] if can_unroll else None
        statements = self._in_sequence(loop.body, "")
        match [stmt for stmt, _ in statements if not isinstance(stmt, s.Alloc)]:
            case [s.For() as inner] if inner.extent is not None and not loop.hint("unroll"):
                rest = self._pipelined_nest(inner)
                return None if rest is None else [loop, *rest]
        return None

    def _pipeline(self, nest: Sequence[s.For], stage: str) -> LoopTiming:
        loop, copies = nest[-1], _copies(nest[-1])
        graph = self._graph(loop.body, loop, copies)
        hint = loop.hint("pipeline")
        assert hint is not None
        limits = (
            Interval(hint.amount, "the requested II"),
            port_limit(graph, self._ranges),
            recurrence_limit(self._module, graph, nest, copies, self._costs),
        )
        interval = max(limits, key=lambda limit: limit.cycles)
        name, loop_ids = "_".join(each.name for each in nest), tuple(each.id for each in nest)
        return LoopTiming(
            stage, name, loop_ids, copies, Region(max(self._depth(graph), 1)), interval
        )


def _copies(loop: s.For) -> int:
    if (hint := loop.hint("unroll")) is None:
        return 1
    return max(1, min(hint.amount or loop.extent or 1, loop.extent or hint.amount))


def _is_unrolled(loop: s.For) -> bool:
    return (
        loop.hint("unroll") is not None and loop.extent is not None and _copies(loop) >= loop.extent
    )
