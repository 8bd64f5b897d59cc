"""The cycles of a design without running it, for choosing among schedules."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from hcl.ir import stmt as s
from hcl.ir.types import INDEX
from hcl.ir.walk import blocks, is_pure, walk
from hcl.passes.analysis.linear import linearize
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.timing.design import Design
from hcl.passes.analysis.timing.markers import TICKS_PER_CYCLE, Request, Spend

# Stands in for a trip count that only the data decides.
_ASSUMED_TRIPS, _MOST_BELIEVED_TRIPS = 16, 1 << 16


def usual_trips(loop: s.For | s.While, ranges: Ranges) -> float:
    """A triangular loop runs half its longest on average."""
    if isinstance(loop, s.For) and loop.extent is not None:
        return loop.extent
    if isinstance(loop, s.For) and is_pure(loop.start, loop.stop) and loop.stop.dtype == INDEX:
        low, high = ranges.of((linearize(loop.stop) - linearize(loop.start)).expr())
        if high <= _MOST_BELIEVED_TRIPS:
            return (max(low, 0) + max(high, 0)) / 2
    return _ASSUMED_TRIPS


@dataclass
class Cycles:
    # Of one call, and of all its tasks if none overlapped another.
    latency: float = 0
    busy: float = 0
    # Of all the runs of each loop.
    loops: dict[int, float] = field(default_factory=dict)


def estimate_cycles(design: Design) -> Cycles:
    """Each arm of a branch that holds loops is taken half the time, and no FIFO is ever full."""
    found, ranges = Cycles(), Ranges(design.module.body)

    def of_block(block: s.Block, runs: float) -> float:
        cycles = sum(of_statement(stmt, runs) for stmt in block)
        if not any(isinstance(stmt, Spend) for stmt in block):
            return cycles
        waiting = max(_requests(block).values(), default=0) * runs / TICKS_PER_CYCLE
        found.busy += max(waiting - cycles, 0)
        return max(cycles, waiting)

    def of_statement(stmt: s.Stmt, runs: float) -> float:
        match stmt:
            case Spend():
                found.busy += (cycles := runs * stmt.cycles / stmt.every)
                return cycles
            case s.For() | s.While():
                cycles = of_block(stmt.body, runs * usual_trips(stmt, ranges))
                if (row := design.loops.get(stmt.id)) and row.pipeline:
                    found.busy += runs * row.pipeline.drain
                    cycles += runs * row.pipeline.drain
                found.loops[stmt.id] = cycles
                return cycles
            case s.Stage() if stmt.id in design.regions:
                return of_region(stmt, runs)
        share = 0.5 if isinstance(stmt, s.If) else 1
        return sum(of_block(inner, runs * share) for inner in blocks(stmt))

    def of_region(stage: s.Stage, runs: float) -> float:
        region, starts, ends = design.regions[stage.id], list[float](), list[float]()
        for at, (task, body) in enumerate(zip(region.tasks, stage.body, strict=True)):
            feeders = [source for source, sink in region.fifos.values() if sink == at > source]
            starts.append(
                max([0, *(ends[n] for n in task.producers), *(starts[n] for n in feeders)])
            )
            ends.append(max([starts[at] + of_statement(body, runs), *(ends[n] for n in feeders)]))
        return max(ends)

    found.latency = of_block(design.module.body, 1)
    return found


def _requests(block: s.Block) -> Counter[str]:
    """The ticks that straight code asks of each port and channel."""
    ticks = Counter[str]()
    for stmt in block:
        if isinstance(stmt, Request):
            ticks[stmt.resource] += stmt.ticks
        elif not any(isinstance(each, Spend) for each in walk((stmt,))):
            copies = (stmt.extent or 1) if isinstance(stmt, s.For) else 1
            for inner in blocks(stmt):
                ticks += Counter({key: n * copies for key, n in _requests(inner).items()})
    return ticks
