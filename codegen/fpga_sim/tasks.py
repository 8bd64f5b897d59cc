"""Runs the tasks of a dataflow region in turn, each until it has to wait.

Each task is a function. One that waits records where, and the next round resumes it there.
A round in which nothing moves is a deadlock. Tasks keep their own clocks, so the order in which
they take turns has no effect on the cycles.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce

from hcl.codegen.fpga_sim.clocks import Clock, ClockEmitter
from hcl.codegen.fpga_sim.console import PrintOrder
from hcl.codegen.fpga_sim.frames import MOST_INLINED, FrameBuilder
from hcl.codegen.llvm.builder import Val, constant
from hcl.codegen.llvm.counter import Cell
from hcl.codegen.llvm.expressions import EXIT
from hcl.codegen.llvm.unit import Unit
from hcl.ir import expr as e
from hcl.ir import stmt as s
from hcl.ir.storage import cell_bytes
from hcl.ir.types import INDEX
from hcl.ir.walk import escaping_breaks, free_variables, walk
from hcl.passes.analysis.lifetimes import steps
from hcl.passes.fpga.timing.design import Dataflow, Design, LoopTiming, Task

# The "state" of a task is one of these, or else the number, from 1, of its wait in `waits`.
NOT_STARTED, FINISHED = 0, -1


@dataclass
class _Running:
    task: Task
    # Where control goes when the task waits, and the label that resumes each of its states.
    next_turn: str
    resumptions: dict[int, str] = field(default_factory=dict)


class TaskEmitter(ClockEmitter):
    """Tallies "deadlock", and each task's "state", "start", "finish", "spent" and "stalled"."""

    def __init__(self, unit: Unit, design: Design) -> None:
        # Where there are many nests, each is a function too, as a task is.
        nests = {
            x.id
            for x in steps(unit.module.body)
            if isinstance(x, s.For) and not escaping_breaks((x,))
        }
        self._nests = nests if len(nests) > MOST_INLINED and not design.regions else set()
        tasks = sum(len(region.tasks) for region in design.regions.values())
        super().__init__(unit, design, tasks + len(self._nests))
        self.channels = frozenset(design.channels)
        # The statement at which each wait is; None for a task whose own tasks all wait.
        self.waits: list[s.Push | s.Pop | None] = []
        self.print_order = PrintOrder()
        self._running: list[_Running] = []
        # A variable that lives across a wait, or that a task is given, is kept in memory.
        self._spilled: dict[int, tuple[str, Val]] = {}
        # For each task of a loop's region, when it finished its iteration before last.
        self._earlier_finishes: dict[int, Cell] = {}

    @property
    def task(self) -> Task:
        return self._running[-1].task

    def wait_until(self, is_ready: Callable[[], Val], stmt: s.Push | s.Pop) -> None:
        b = self.b
        b.fall_into(again := b.fresh("b"))
        with b.when(b.op("xor", is_ready(), 1)):
            self._wait(again, stmt)

    def _wait(self, resumption: str, stmt: s.Push | s.Pop | None) -> None:
        running = self._running[-1]
        self.waits.append(stmt)
        running.resumptions[len(self.waits)] = resumption
        self.tally("state", running.task.id).set(len(self.waits))
        self.b.jump(running.next_turn)

    def _used_channels(self, block: s.Block) -> set[int]:
        moves = (stmt for stmt in walk(block) if isinstance(stmt, (s.Push, s.Pop)))
        return {stmt.fifo for stmt in moves} & self.channels

    def is_concurrent(self, block: s.Block) -> bool:
        """Whether a block starts tasks, or talks to one."""
        stages = (stmt.id for stmt in walk(block) if isinstance(stmt, s.Stage))
        return bool(self._used_channels(block)) or any(n in self.design.regions for n in stages)

    def _spill(self, variable: int, value: Val) -> None:
        self._spilled[variable] = (pointer := self.b.stack(max(cell_bytes(value.dtype), 8))), value
        self.b.line(f"store {value}, ptr {pointer}, align 8")

    def emit(self, expr: e.Expr) -> Val:
        if isinstance(expr, e.Var) and expr.id in self._spilled:
            pointer, value = self._spilled[expr.id]
            return replace(value, ref=self.b.assign(f"load {value.type}, ptr {pointer}, align 8"))
        return super().emit(expr)

    def statement(self, stmt: s.Stmt) -> None:
        sites = len(self.program.sites)
        super().statement(stmt)
        if self._running and isinstance(stmt, s.Let):
            self._spill(stmt.id, self.values[stmt.id])
        if self._running and isinstance(stmt, s.Print):
            self.print_order.owners[sites + 1] = self.task.id

    def block(self, block: s.Block) -> None:
        for stmt in block:
            if isinstance(stmt, s.Stage) and stmt.id in self.design.regions:
                self._region_of_tasks(stmt, self.design.regions[stmt.id])
            elif isinstance(stmt, s.For) and stmt.id in self._nests:
                with self._function((stmt,)):
                    self.statement(stmt)
            else:
                self.statement(stmt)

    @contextmanager
    def _function(self, block: s.Block) -> Iterator[None]:
        """What is emitted inside, which is `block`, becomes a function."""
        assert isinstance(self.b, FrameBuilder)
        spilled = dict(self._spilled)
        for variable in sorted(free_variables(block).keys() - spilled.keys()):
            self._spill(variable, self.values[variable])
        with self.b.function():
            yield
        self._spilled = spilled

    def plain_loop(self, loop: s.For, start: Val, stop: Val, metadata: str = "") -> None:
        if not self._running or not self._used_channels(loop.body):
            return super().plain_loop(loop, start, stop, metadata)
        b, limit = self.b, self.cell()
        limit.set(stop)
        self._spill(loop.id, start)
        counter = Cell(b, self._spilled[loop.id][0])
        b.fall_into(head := b.fresh("b"))
        with b.when(b.compare("lt", counter.get(), limit.get())):
            self.iteration(loop)
            counter.add(1)
            if loop.id in self.unit.polls.each_iteration:
                self.poll()
            b.jump(head)

    def enter_loop(self, timing: LoopTiming) -> Callable[[], None]:
        for region in self.design.regions.values():
            for task in region.tasks if region.loop == timing.loop_ids[0] else ():
                self._earlier_finishes[task.id] = self.cell()
                for cell in (self.tally("finish", task.id), self._earlier_finishes[task.id]):
                    cell.set(self.clock.now())
        return super().enter_loop(timing)

    def _earliest_starts(self, region: Dataflow) -> list[Cell]:
        """In a loop, a task goes on once it is free and the half that it fills next is read."""
        starts = [self.cell() for _ in region.tasks]
        for task, start in zip(region.tasks, starts, strict=True):
            start.set(
                self.clock.now() if region.loop is None else self.tally("finish", task.id).get()
            )
            for consumer in task.consumers if region.loop is not None else ():
                start.raise_to(self._earlier_finishes[region.tasks[consumer].id].get())
        for task in region.tasks if region.loop is not None else ():
            self._earlier_finishes[task.id].set(self.tally("finish", task.id).get())
        return starts

    def _region_of_tasks(self, stage: s.Stage, region: Dataflow) -> None:
        b, parent = self.b, self.clock
        starts, progress = self._earliest_starts(region), self.cell()
        states = [self.tally("state", task.id) for task in region.tasks]
        for state in states:
            state.set(NOT_STARTED)
        progress.set(-1)
        b.fall_into(next_round := b.fresh("b"))
        for task, body, start in zip(region.tasks, stage.body, starts, strict=True):
            with self._function((body,)):
                self._turn(region, task, body, start)
        self.clock = parent
        finished = [b.compare("eq", state.get(), FINISHED) for state in states]
        unfinished = b.op("xor", reduce(lambda x, y: b.op("and", x, y), finished), 1)
        with b.when(unfinished):
            used = self._used_channels(stage.body)
            moves = [
                self.tally(end, fifo).get() for fifo in sorted(used) for end in ("read", "write")
            ]
            moves += [b.convert("zext", each, INDEX) for each in finished]
            total, before = reduce(lambda x, y: b.op("add", x, y), moves), progress.get()
            progress.set(total)
            with b.when(b.compare("ne", total, before)):
                b.jump(next_round)
            self._stuck(stage, used, next_round)
        for task in region.tasks:
            parent.spent.raise_to(
                b.op("sub", self.tally("finish", task.id).get(), parent.stalled.get())
            )
        self._release_prints(stage, region)

    def _stuck(self, stage: s.Stage, used: set[int], next_round: str) -> None:
        regions = (self.design.regions.get(x.id) for x in walk([stage]) if isinstance(x, s.Stage))
        if used - {fifo for region in regions if region for fifo in region.fifos}:
            # A task outside this region may yet serve one of its FIFOs.
            self._wait(next_round, None)
        else:
            self.tally("deadlock").set(1)
            self.b.jump(EXIT)

    def _turn(self, region: Dataflow, task: Task, body: s.Stmt, start: Cell) -> None:
        b, state = self.b, self.tally("state", task.id)
        dispatch, begin, running = b.fresh("b"), b.fresh("b"), _Running(task, b.fresh("b"))
        b.line(f"br label %{dispatch}")
        b.start_block(begin)
        for producer in (region.tasks[at] for at in task.producers):
            with b.when(b.compare("ne", self.tally("state", producer.id).get(), FINISHED)):
                b.jump(running.next_turn)
            start.raise_to(self.tally("finish", producer.id).get())
        self._running.append(running)
        self.clock = clock = Clock(self.cell(), self.cell())
        self.tally("start", task.id).set(start.get())
        clock.spent.set(start.get())
        clock.stalled.set(0)
        self.run_task(body)
        self.tally("finish", task.id).set(clock.now())
        self.tally("spent", task.id).add(b.op("sub", clock.spent.get(), start.get()))
        self.tally("stalled", task.id).add(clock.stalled.get())
        self.tally("entry", task.id).add(1)
        self._running.pop()
        state.set(FINISHED)
        b.line(f"br label %{running.next_turn}")
        b.start_block(dispatch)
        targets = {NOT_STARTED: begin, **running.resumptions}
        cases = " ".join(f"{constant(at, INDEX)}, label %{label}" for at, label in targets.items())
        b.line(f"switch {state.get()}, label %{running.next_turn} [{cases}]")
        b.start_block(running.next_turn)

    def run_task(self, body: s.Stmt) -> None:
        self.statement(body)

    def _release_prints(self, stage: s.Stage, region: Dataflow) -> None:
        if any(isinstance(stmt, s.Print) for stmt in walk(stage.body)):
            self.print_order.releases[len(self.program.sites) + 1] = [t.id for t in region.tasks]
            self.statement(s.Print(""))
