"""The FIFOs between tasks: bounded rings whose slots carry the times of their last push and pop.

An element can be popped the cycle after its push, and its slot refilled the cycle after its pop.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from hcl.codegen.fpga_sim.clocks import Clocks
from hcl.codegen.fpga_sim.counters import Counters, CounterValues
from hcl.codegen.fpga_sim.shadows import Shadows
from hcl.codegen.fpga_sim.tasks import Tasks
from hcl.codegen.llvm import memory
from hcl.codegen.llvm.builder import constant
from hcl.codegen.llvm.emitter import Emitter
from hcl.codegen.llvm.parts import Part
from hcl.codegen.llvm.words import Variable, Word
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer
from hcl.ir.storage import cell_bytes
from hcl.ir.types import INDEX
from hcl.passes.fpga.depths import deepest_useful
from hcl.passes.fpga.timing.design import Design, Pipeline
from hcl.support.errors import HCLError

_FIRST = constant(0, INDEX)
_SETTINGS = "depth", "mask", "pushes back", "ring"


class Field(IntEnum):
    """The layout of a slot."""

    READY = 0
    FREE = 1
    # Whether the element was never written; see `shadows`.
    SHADOW = 2
    ELEMENT = 3


def _slot_words(fifo: Buffer) -> int:
    return Field.ELEMENT + -(-cell_bytes(fifo.dtype) // 8)


def set_up_rings(
    counters: CounterValues,
    design: Design,
    depths: Mapping[int, int],
    endless: Collection[int] = (),
) -> None:
    """A FIFO in `endless` never stalls its producer, though it holds no more than its depth."""
    for fifo in (design.module.buffers[each] for each in design.channels):
        depth = max(min(depths[fifo.id], deepest_useful(fifo)), 1)
        slots = 1 << (depth - 1).bit_length()
        try:
            ring = np.zeros(slots * _slot_words(fifo), np.int64)
        except (MemoryError, ValueError):
            raise HCLError(f"cannot allocate {slots:,} slots for {fifo.name}", fifo.loc) from None
        counters.memory.append(ring)
        settings = depth, slots - 1, 0 if fifo.id in endless else -1, ring.ctypes.data
        for what, value in zip(_SETTINGS, settings, strict=True):
            counters.set(what, fifo.id, value)


@dataclass(frozen=True, slots=True)
class _Ring:
    fifo: Buffer
    depth: Variable
    mask: Variable
    pushes_back: Variable
    start: Variable
    pushed: Variable
    popped: Variable

    def field(self, element: Word, field: Field) -> Variable:
        slot = (element & self.mask.get()) * _slot_words(self.fifo)
        return self.start.target().at(slot + field)


@dataclass(frozen=True, slots=True)
class Move:
    """Element number `element` took its slot at `time`, or freed it, after a wait of `stall`."""

    event: str
    fifo: int
    element: Word
    time: Word
    stall: Word
    # All that the task had stalled by then.
    stalled: Word


@dataclass
class _End:
    """The part of a task that pops, pushes or does both, one element after another."""

    stalled: Variable
    # When its last move was due, and when each FIFO can move again, were there no stalls.
    last: Variable
    next_moves: dict[int, Variable] = field(default_factory=dict)


class Fifos(Part):
    """Counts each FIFO's "write", "read", "peak", and its stalls when "full" and "empty"."""

    def __init__(
        self,
        emitter: Emitter,
        counters: Counters,
        clocks: Clocks,
        tasks: Tasks,
        design: Design,
        shadows: Shadows | None,
    ) -> None:
        """Without `shadows`, the FIFOs carry no data and only keep time."""
        self._em, self._b, self._module = emitter, emitter.b, emitter.module
        self._counters, self._clocks, self._tasks = counters, clocks, tasks
        self._design, self._shadows = design, shadows
        tasks.around_task, clocks.on_iteration = self._around_task, self._begin_iteration
        self.on_move: Callable[[Move], None] = lambda move: None
        self._rings = {fifo: self._ring(self._module.buffers[fifo]) for fifo in design.channels}
        self._front = self._back = _End(self._clocks.clock.stalled, self._counters.local())
        # For a pipeline that pops and pushes, the stalls of the iterations that are in flight.
        self._in_flight: dict[int, tuple[Variable, Variable]] = {}

    def _ring(self, fifo: Buffer) -> _Ring:
        depth, mask, pushes_back, start = (self._counters.setting(x, fifo.id) for x in _SETTINGS)
        ends = self._counters.named("write", fifo.id), self._counters.named("read", fifo.id)
        return _Ring(fifo, depth, mask, pushes_back, start, *ends)

    def statement(self, stmt: s.Stmt) -> bool:
        if isinstance(stmt, s.Alloc) and (ring := self._rings.get(stmt.buffer.id)):
            ring.popped.set(ring.pushed.get())
        elif isinstance(stmt, s.Push) and (ring := self._rings.get(stmt.fifo)):
            self._push(stmt, ring)
        elif isinstance(stmt, s.Pop) and (ring := self._rings.get(stmt.fifo)):
            self._pop(stmt, ring)
        else:
            return False
        return True

    @contextmanager
    def _around_task(self, body: s.Stmt) -> Iterator[None]:
        outer = self._front, self._back
        self._front = self._back = _End(self._clocks.clock.stalled, self._counters.local(0))
        for fifo in sorted(self._tasks.used_channels((body,))):
            self._front.next_moves[fifo] = self._counters.local(0)
        yield
        self._front, self._back = outer

    def around(self, stmt: s.Stmt) -> AbstractContextManager[None]:
        if isinstance(stmt, (s.For, s.While, s.Stage)) and stmt.id in self._design.loops:
            timing = self._design.loops[stmt.id]
            if timing.pipeline and timing.pipeline.relayed and self._front.next_moves:
                return self._around_pipeline(stmt, timing.loop_ids[0], timing.pipeline)
        return nullcontext()

    @contextmanager
    def _around_pipeline(
        self, stmt: s.For | s.While | s.Stage, loop: int, pipeline: Pipeline
    ) -> Iterator[None]:
        """The pushes of a pipeline come long after its pops, so its two ends stall apart."""
        front, local = self._front, self._counters.local
        back = _End(local(front.stalled.get()), local(front.last.get()), front.next_moves)
        self._back, stalls = back, self._b.stack(size := 8 * pipeline.in_flight)
        self._b.line(f"call void @llvm.memset.p0.i64(ptr {stalls}, i8 0, i64 {size}, i1 false)")
        self._in_flight[loop] = Variable(self._b, stalls), local(0)

        def rejoin() -> None:
            front.stalled.raise_to(back.stalled.get())
            front.last.raise_to(back.last.get())

        with self._clocks.leaving(stmt.id, rejoin):
            yield
        if isinstance(stmt, s.For) and stmt.id == loop:
            self._back = self._front

    def _begin_iteration(self, loop: int) -> None:
        """An iteration enters a full pipeline only once the oldest has left."""
        if loop in self._in_flight and (pipeline := self._design.loops[loop].pipeline):
            (stalls, position), stalled = self._in_flight[loop], self._front.stalled
            stalls.at(position.get()).set(self._back.stalled.raise_to(stalled.get()))
            following = position.get() + 1
            position.set(self._b.select(following.equals(pipeline.in_flight), 0, following))
            stalled.raise_to(stalls.at(position.get()).get())

    def _move(self, end: _End, fifo: int, offset: int, possible: Word) -> tuple[Word, Word]:
        """Stalls `end` until a move is `possible`. Returns the stall, and the cycle after it."""
        due = self._clocks.clock.spent.get() + offset
        if self._clocks.clock.marker.moves > 1:
            due = end.last.raise_to(due.max(end.next_moves[fifo].get()))
            end.next_moves[fifo].set(due + 1)
        before = end.stalled.raise_to(self._front.stalled.get())
        stalled = end.stalled.raise_to(possible - due)
        return stalled - before, due + 1 + stalled

    def _push(self, push: s.Push, ring: _Ring) -> None:
        b, marker, depth = self._b, self._clocks.clock.marker, ring.depth
        self._tasks.wait_until(lambda: ring.pushed.get() - ring.popped.get() < depth.get(), push)
        element = ring.pushed.get()
        possible = ring.field(element - depth.get(), Field.FREE).get() & ring.pushes_back.get()
        stall, ready = self._move(self._back, push.fifo, marker.push_at, possible)
        self._counters.named("full", push.fifo).add(stall)
        ring.field(element, Field.READY).set(ready)
        ring.pushed.add(1)
        if (shadows := self._shadows) is None:
            return
        with shadows.gathering() as shadow:
            slot = ring.field(element, Field.ELEMENT).pointer
            memory.store(b, slot, _FIRST, self._em.emit(push.value))
        if shadows.has_shadow(push.fifo):
            ring.field(element, Field.SHADOW).set(shadow.get())
        self._raise_peak(ring, element, is_push=True)
        self.on_move(Move("push", push.fifo, element, ready - 1, stall, self._back.stalled.get()))

    def _pop(self, pop: s.Pop, ring: _Ring) -> None:
        b = self._b
        self._tasks.wait_until(lambda: ring.pushed.get().differs_from(ring.popped.get()), pop)
        element = ring.popped.get()
        ready = ring.field(element, Field.READY).get()
        stall, free = self._move(self._front, pop.fifo, self._clocks.clock.marker.pop_at, ready)
        # The wait for the first element is the producer's latency, which no depth would shorten.
        self._counters.named("empty", pop.fifo).add(b.select(element.equals(0), 0, stall))
        ring.field(element, Field.FREE).set(free)
        ring.popped.add(1)
        if (shadows := self._shadows) is None:
            return
        target, slot = self._module.buffers[pop.buffer], ring.field(element, Field.ELEMENT)
        value = memory.load(b, slot.pointer, _FIRST, target.dtype)
        offset = self._em.offset_of(pop)
        memory.store(b, self._em.pointers[target.id], offset, value)
        if shadows.has_shadow(target.id):
            shadows.set_shadow(target.id, offset, ring.field(element, Field.SHADOW).get())
        self._raise_peak(ring, element, is_push=False)
        self.on_move(Move("pop", pop.fifo, element, free, stall, self._front.stalled.get()))

    def _raise_peak(self, ring: _Ring, element: Word, *, is_push: bool) -> None:
        """Looks for a span of elements, longer than the peak, that were all in the FIFO at once.

        A span is tested when the later of its newest push and its oldest pop has been timed.
        """
        b, peak = self._b, self._counters.named("peak", ring.fifo.id)
        b.fall_into(again := b.fresh("b"))
        with b.when(peak.get() < ring.depth.get()):
            if is_push:
                oldest, newest = (element - peak.get()).min(ring.popped.get() - 1), element
            else:
                oldest, newest = element, element + peak.get()
            ready, free = ring.field(newest, Field.READY), ring.field(oldest, Field.FREE)
            with b.when((newest < ring.pushed.get()) & (ready.get() <= free.get())):
                peak.set(newest - oldest + 1)
                b.jump(again)
