"""The FIFOs between tasks: bounded rings whose slots carry the times of their last push and pop.

An element can be popped the cycle after its push, and its slot refilled the cycle after its pop.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from hcl.codegen.fpga_sim.counters import Tallies
from hcl.codegen.fpga_sim.tasks import TaskEmitter
from hcl.codegen.llvm import memory
from hcl.codegen.llvm.builder import Val, constant
from hcl.codegen.llvm.counter import Cell
from hcl.codegen.llvm.unit import Unit
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer
from hcl.ir.storage import cell_bytes
from hcl.ir.types import INDEX
from hcl.passes.fpga.timing.design import Design, LoopTiming, Pipeline
from hcl.support.errors import HCLError

_FIRST = constant(0, INDEX)
_SETTINGS = "depth", "mask", "pushes back", "ring"


class Word(IntEnum):
    """The layout of a slot."""

    READY = 0
    FREE = 1
    # Whether the element was never written; see `shadows`.
    SHADOW = 2
    ELEMENT = 3


def _slot_words(fifo: Buffer) -> int:
    return Word.ELEMENT + -(-cell_bytes(fifo.dtype) // 8)


def deepest_useful(fifo: Buffer) -> int:
    """The tasks of a loop's region may be an iteration apart; more room than that is never used."""
    return max(2 * fifo.size, 1)


def set_up_rings(
    tallies: Tallies, design: Design, depths: Mapping[int, int], endless: Collection[int] = ()
) -> None:
    """A FIFO in `endless` never stalls its producer, though it holds no more than its depth."""
    for fifo in (design.module.buffers[each] for each in design.channels):
        depth = max(min(depths[fifo.id], deepest_useful(fifo)), 1)
        slots = 1 << (depth - 1).bit_length()
        try:
            ring = np.zeros(slots * _slot_words(fifo), np.int64)
        except (MemoryError, ValueError):
            raise HCLError(f"cannot allocate {slots:,} slots for {fifo.name}", fifo.loc) from None
        tallies.memory.append(ring)
        settings = depth, slots - 1, 0 if fifo.id in endless else -1, ring.ctypes.data
        for what, value in zip(_SETTINGS, settings, strict=True):
            tallies.set(what, fifo.id, value)


@dataclass(frozen=True, slots=True)
class _Ring:
    fifo: Buffer
    depth: Cell
    mask: Cell
    pushes_back: Cell
    start: Cell
    pushed: Cell
    popped: Cell


@dataclass
class _End:
    """The part of a task that pops, pushes or does both, one element after another."""

    stalled: Cell
    # When its last move was due, and when each FIFO can move again, were there no stalls.
    last: Cell
    next_moves: dict[int, Cell] = field(default_factory=dict)


class FifoEmitter(TaskEmitter):
    """Tallies each FIFO's "write", "read", "peak", and its stalls when "full" and "empty"."""

    def __init__(self, unit: Unit, design: Design, *, moves_data: bool) -> None:
        super().__init__(unit, design)
        self._moves_data = moves_data
        self._rings = {fifo: self._ring(self.module.buffers[fifo]) for fifo in design.channels}
        self._front = self._back = _End(self.clock.stalled, self.cell())
        # For a pipeline that pops and pushes, the stalls of the iterations that are in flight.
        self._in_flight: dict[int, tuple[str, Cell]] = {}

    def _ring(self, fifo: Buffer) -> _Ring:
        depth, mask, pushes_back, start = (self.setting(what, fifo.id) for what in _SETTINGS)
        ends = self.tally("write", fifo.id), self.tally("read", fifo.id)
        return _Ring(fifo, depth, mask, pushes_back, start, *ends)

    def _word(self, ring: _Ring, element: Val, word: Word) -> Cell:
        b = self.b
        slot = b.op("mul", b.op("and", element, ring.mask.get()), _slot_words(ring.fifo))
        start = b.assign(f"load ptr, ptr {ring.start.pointer}")
        return Cell(b, b.word(start, b.op("add", slot, word).ref))

    def statement(self, stmt: s.Stmt) -> None:
        if isinstance(stmt, s.Alloc) and (ring := self._rings.get(stmt.buffer.id)):
            ring.popped.set(ring.pushed.get())
        elif isinstance(stmt, s.Push) and (ring := self._rings.get(stmt.fifo)):
            self._push(stmt, ring)
        elif isinstance(stmt, s.Pop) and (ring := self._rings.get(stmt.fifo)):
            self._pop(stmt, ring)
        else:
            super().statement(stmt)

    def run_task(self, body: s.Stmt) -> None:
        outer = self._front, self._back
        self._front = self._back = _End(self.clock.stalled, self.cell())
        for fifo in sorted(self._used_channels((body,))):
            self._front.next_moves[fifo] = self.cell()
        for cell in (self._front.last, *self._front.next_moves.values()):
            cell.set(0)
        super().run_task(body)
        self._front, self._back = outer

    def enter_loop(self, timing: LoopTiming) -> Callable[[], None]:
        """The pushes of a pipeline come long after its pops, so its two ends stall apart."""
        leave, pipeline = super().enter_loop(timing), timing.pipeline
        front = self._front
        if pipeline is None or not pipeline.relayed or not front.next_moves:
            return leave
        self._back = back = _End(self.cell(), self.cell(), front.next_moves)
        back.stalled.set(front.stalled.get())
        back.last.set(front.last.get())
        size, position = 8 * pipeline.in_flight, self.cell()
        self._in_flight[timing.loop_ids[0]] = (stalls := self.b.stack(size)), position
        self.b.line(f"call void @llvm.memset.p0.i64(ptr {stalls}, i8 0, i64 {size}, i1 false)")
        position.set(0)

        def rejoin() -> None:
            front.stalled.raise_to(back.stalled.get())
            front.last.raise_to(back.last.get())
            leave()

        return rejoin

    def for_loop(self, loop: s.For) -> None:
        super().for_loop(loop)
        if loop.id in self._in_flight:
            self._back = self._front

    def begin_iteration(self, loop: int, cycles: int) -> None:
        super().begin_iteration(loop, cycles)
        if loop in self._in_flight and (pipeline := self.design.loops[loop].pipeline):
            self._make_room(pipeline, *self._in_flight[loop])

    def _make_room(self, pipeline: Pipeline, stalls: str, position: Cell) -> None:
        """An iteration enters a full pipeline only once the oldest has left."""
        b, stalled = self.b, self._front.stalled
        Cell(b, b.word(stalls, position.get().ref)).set(self._back.stalled.raise_to(stalled.get()))
        following = b.op("add", position.get(), 1)
        position.set(b.select(b.compare("eq", following, pipeline.in_flight), 0, following))
        stalled.raise_to(Cell(b, b.word(stalls, position.get().ref)).get())

    def _move(self, end: _End, fifo: int, offset: int, possible: Val) -> tuple[Val, Val]:
        """Stalls `end` until a move is `possible`. Returns the stall, and the cycle after it."""
        b, due = self.b, self.b.op("add", self.clock.spent.get(), offset)
        if self.clock.marker.moves > 1:
            due = end.last.raise_to(b.intrinsic("smax", due, end.next_moves[fifo].get()))
            end.next_moves[fifo].set(b.op("add", due, 1))
        before = end.stalled.raise_to(self._front.stalled.get())
        stalled = end.stalled.raise_to(b.op("sub", possible, due))
        return b.op("sub", stalled, before), b.op("add", b.op("add", due, 1), stalled)

    def _push(self, push: s.Push, ring: _Ring) -> None:
        b = self.b

        def has_room() -> Val:
            return b.compare(
                "lt", b.op("sub", ring.pushed.get(), ring.popped.get()), ring.depth.get()
            )

        self.wait_until(has_room, push)
        element = ring.pushed.get()
        free = self._word(ring, b.op("sub", element, ring.depth.get()), Word.FREE).get()
        possible = b.op("and", free, ring.pushes_back.get())
        stall, ready = self._move(self._back, push.fifo, self.clock.marker.push_at, possible)
        self.tally("full", push.fifo).add(stall)
        self._word(ring, element, Word.READY).set(ready)
        ring.pushed.add(1)
        if self._moves_data:
            self.push_element(push, lambda word: self._word(ring, element, word).pointer)
            self._raise_peak(ring, newest=element)
            pushed_at = b.op("sub", ready, 1)
            self.moved("push", push.fifo, element, pushed_at, stall, self._back.stalled.get())

    def _pop(self, pop: s.Pop, ring: _Ring) -> None:
        self.wait_until(lambda: self.b.compare("ne", ring.pushed.get(), ring.popped.get()), pop)
        element = ring.popped.get()
        ready = self._word(ring, element, Word.READY).get()
        stall, free = self._move(self._front, pop.fifo, self.clock.marker.pop_at, ready)
        # The wait for the first element is the producer's latency, which no depth would shorten.
        self.tally("empty", pop.fifo).add(self.b.select(self.b.compare("eq", element, 0), 0, stall))
        self._word(ring, element, Word.FREE).set(free)
        ring.popped.add(1)
        if self._moves_data:
            self.pop_element(pop, lambda word: self._word(ring, element, word).pointer)
            self._raise_peak(ring, oldest=element)
            self.moved("pop", pop.fifo, element, free, stall, self._front.stalled.get())

    def moved(self, event: str, fifo: int, element: Val, time: Val, stall: Val, total: Val) -> None:
        """An element took its slot at `time`, or freed it. The task had stalled `total` by then."""

    def push_element(self, push: s.Push, slot: Callable[[Word], str]) -> None:
        memory.store(self.b, slot(Word.ELEMENT), _FIRST, self.emit(push.value), None)

    def pop_element(self, pop: s.Pop, slot: Callable[[Word], str]) -> Val:
        """Returns the offset at which it was stored."""
        target = self.module.buffers[pop.buffer]
        value = memory.load(self.b, slot(Word.ELEMENT), _FIRST, target.dtype, None)
        offset = self.offset(target, pop.indices, is_write=True)
        memory.store(self.b, self.pointers[target.id], offset, value, None)
        return offset

    def _raise_peak(
        self, ring: _Ring, oldest: Val | None = None, newest: Val | None = None
    ) -> None:
        """Looks for a span of elements, longer than the peak, that were all in the FIFO at once.

        A span is tested when the later of its newest push and its oldest pop has been timed.
        """
        b, peak = self.b, self.tally("peak", ring.fifo.id)
        b.fall_into(again := b.fresh("b"))
        with b.when(b.compare("lt", peak.get(), ring.depth.get())):
            if newest is None:
                assert oldest is not None
                newest = b.op("add", oldest, peak.get())
            else:
                last_popped = b.op("sub", ring.popped.get(), 1)
                oldest = b.intrinsic("smin", b.op("sub", newest, peak.get()), last_popped)
            times = self._word(ring, newest, Word.READY), self._word(ring, oldest, Word.FREE)
            is_timed = b.compare("lt", newest, ring.pushed.get())
            with b.when(b.op("and", is_timed, b.compare("le", times[0].get(), times[1].get()))):
                peak.set(b.op("add", b.op("sub", newest, oldest), 1))
                b.jump(again)
