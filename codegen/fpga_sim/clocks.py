"""Keeps simulated time: spends the cycles that the markers give, and tallies them by loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hcl.codegen.fpga_sim.counters import TallyEmitter
from hcl.codegen.llvm.builder import Val
from hcl.codegen.llvm.counter import Cell
from hcl.codegen.llvm.unit import Unit
from hcl.ir import stmt as s
from hcl.passes.fpga.timing.design import Design, LoopTiming
from hcl.passes.fpga.timing.markers import TICKS_PER_CYCLE, Request, Spend


@dataclass
class Clock:
    """The time of one task is the cycles that its schedule has spent, plus its stalls."""

    spent: Cell
    stalled: Cell
    # The latest marker in the text, which says when the pops and pushes after it are due.
    marker: Spend = field(default=Spend(0))
    # The tick at which each AXI port and memory channel is next free.
    resources: dict[str, Cell] = field(default_factory=dict)

    def now(self) -> Val:
        return self.spent.b.op("add", self.spent.get(), self.stalled.get())


class ClockEmitter(TallyEmitter):
    """Tallies the run's "spent" and "stalled", and each loop's, with "entry" and "iteration"."""

    def __init__(self, unit: Unit, design: Design, functions: int) -> None:
        super().__init__(unit, functions)
        self.design = design
        self.clock = Clock(self.tally("spent"), self.tally("stalled"))
        # For each statement that is open: its id, and what to emit if a Break passes out of it.
        self._open: list[tuple[int, Callable[[], None]]] = []
        self._phases: dict[int, Cell] = {}

    def statement(self, stmt: s.Stmt) -> None:
        match stmt:
            case Spend():
                self.clock.marker = stmt
                self._spend(stmt)
            case Request():
                self._request(stmt)
            case s.For() | s.While() | s.Stage():
                timing = self.design.loops.get(stmt.id)
                with self.leaving(stmt.id, self.enter_loop(timing) if timing else lambda: None):
                    super().statement(stmt)
            case s.Break():
                self._leave_until(stmt.target)
                super().statement(stmt)
            case _:
                super().statement(stmt)

    @contextmanager
    def leaving(self, node: int, leave: Callable[[], None]) -> Iterator[None]:
        """Emits `leave` on every way out of the statement that is emitted inside."""
        self._open.append((node, leave))
        yield
        self._open.pop()
        leave()

    def stop(self, site: int, index: Val | None = None) -> None:
        node = self.program.sites[site - 1]
        if isinstance(node, s.Assert) and not node.raises:
            self._leave_until(None)
        super().stop(site, index)

    def _leave_until(self, target: int | None) -> None:
        for node, leave in reversed(self._open):
            if node == target:
                break
            leave()

    def enter_loop(self, timing: LoopTiming) -> Callable[[], None]:
        """Returns what to emit where the loop ends."""
        b, clock, loop = self.b, self.clock, timing.loop_ids[0]
        self.tally("entry", loop).add(1)
        pairs = {"spent": (clock.spent, self.cell()), "stalled": (clock.stalled, self.cell())}
        for running, start in pairs.values():
            start.set(running.get())

        def leave() -> None:
            if timing.pipeline:
                has_run = b.compare("ne", clock.spent.get(), pairs["spent"][1].get())
                drained = b.op("add", clock.spent.get(), timing.pipeline.drain)
                clock.spent.set(b.select(has_run, drained, clock.spent.get()))
            for what, (running, start) in pairs.items():
                self.tally(what, loop).add(b.op("sub", running.get(), start.get()))

        return leave

    def for_loop(self, loop: s.For) -> None:
        """Threads and vectors are the CPU's; the simulated device runs the loop as it stands."""
        first = loop.body[0] if loop.body else None
        if isinstance(first, Spend) and first.every > 1 and first.iterates is not None:
            self._phases[first.iterates] = self.cell()
            self._phases[first.iterates].set(0)
        self.plain_loop(loop, self.emit(loop.start), self.emit(loop.stop))

    def _spend(self, marker: Spend) -> None:
        if marker.iterates is None:
            self.clock.spent.add(marker.cycles)
        elif marker.every == 1:
            self.begin_iteration(marker.iterates, marker.cycles)
        else:
            b, phase = self.b, self._phases[marker.iterates]
            with b.when(b.compare("eq", phase.get(), 0)):
                phase.set(marker.every)
                self.begin_iteration(marker.iterates, marker.cycles)
            phase.add(-1)

    def begin_iteration(self, loop: int, cycles: int) -> None:
        self.tally("iteration", loop).add(1)
        self.clock.spent.add(cycles)

    def _request(self, request: Request) -> None:
        """The task stalls until the requests before this one have been taken."""
        b, clock = self.b, self.clock
        if request.resource not in clock.resources:
            clock.resources[request.resource] = self.cell()
        free = clock.resources[request.resource]
        clock.stalled.raise_to(
            b.op("sub", b.op("sdiv", free.get(), TICKS_PER_CYCLE), clock.spent.get())
        )
        began = b.op("add", clock.now(), clock.marker.pop_at)
        free.raise_to(b.op("mul", began, TICKS_PER_CYCLE))
        free.add(request.ticks)
