"""Emits the code that times a run.

The scalar unit issues commands in program order. One starts when the bytes that it reads have
been written, those that it writes are no longer in use, and its unit is free.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from hcl.codegen.llvm.builder import Builder, Val
from hcl.codegen.llvm.span_log import define_record, record
from hcl.codegen.npu_sim.state import Count, Variable, Words
from hcl.devices.npu import Npu
from hcl.ir.buffer import Buffer
from hcl.ir.scratchpad import addresses, slot_bytes
from hcl.ir.types import INDEX
from hcl.passes.npu.costs import ceiling, request_cycles
from hcl.support.options import compiler_options

_FINEST_FRACTION = 1 << 12
# The name and kind of each unit's lane. The log needs a track's events in order of time, so each
# lane has two: for commands that waited their turn, and for those that took an earlier gap.
UNIT_LANES = {
    "load": ("DMA in", "dma"),
    "store": ("DMA out", "dma"),
    "lookup": ("DMA indices", "dma"),
    "copy": ("DMA on chip", "dma"),
    "array": ("array", "array"),
    "vector": ("vector", "vector"),
}
FIRST_STAGE_TRACK = 2 * len(UNIT_LANES)


@dataclass(frozen=True, slots=True)
class Operands:
    """The buffers of the scratchpad that a statement only reads, and those that it writes."""

    reads: Sequence[Buffer]
    writes: Sequence[Buffer]


class Clocks:
    """Keeps the times of one stage, whose buffers cut the scratchpad into segments."""

    def __init__(
        self, b: Builder, words: Words, npu: Npu, stage: int, buffers: Iterable[Buffer]
    ) -> None:
        self._b, self._words, self._npu, self._stage = b, words, npu, stage
        self._cuts = sorted({cut for buffer in buffers for cut in _slot_edges(buffer)})

    def begin(self, *, launches: bool) -> None:
        words = self._words
        words["open"].set(self._stage + 1)
        words[self._stage, "cycles"].add(words["now"].get() * -1)
        words["began"].set(words["now"].get())
        words["now"].add(self._npu.control.launch_cycles * launches)

    def end(self) -> None:
        """The next stage starts when every unit has finished."""
        words = self._words
        words["now"].set(finish := words["now"].get().max(words["finish"].get()))
        words[self._stage, "cycles"].add(finish)
        words["open"].set(0)
        if self._stage < compiler_options().most_timeline_lanes:
            began, track = words["began"].get(), FIRST_STAGE_TRACK + self._stage
            span = began.value, finish.value, (finish - began).value, 0, 1
            record(self._b, words["log"].pointer, track, *span)

    def _on_segments(self, function: str, kind: str, buffer: Buffer, time: Count) -> Count:
        b, ends = self._b, [bisect_left(self._cuts, cut) for cut in _slot_edges(buffer)]
        first, last = Count.of(b, ends[0]), Count.of(b, ends[1])
        if buffer.slots > 1:
            slot = self._words["slot", buffer.id].get()
            first, last = slot * (ends[1] - ends[0]) + first, slot * (ends[2] - ends[1]) + last
        times = self._words.array((self._stage, kind), len(self._cuts))
        arguments = f"ptr {times}, {first.value}, {last.value}, {time.value}"
        return Count(b, b.value(f"call i64 @{function}({arguments})", INDEX))

    def _when_usable(self, operands: Operands) -> Count:
        time = self._words["now"].get()
        for buffer in operands.reads:
            time = self._on_segments("latest", "written", buffer, time)
        for buffer in operands.writes:
            time = self._on_segments("latest", "used", buffer, time)
        return time

    def scalar(self, cycles: int, operands: Operands) -> None:
        """Whatever is issued later starts later, so this leaves no marks on the scratchpad."""
        self._words["now"].set(self._when_usable(operands) + cycles)
        self._words[self._stage, "scalar"].add(cycles)

    def ready(self, operands: Operands) -> Count:
        """Issues a command, and finds when its operands let it start."""
        self._words["now"].add(self._npu.control.issue_cycles)
        return self._when_usable(operands)

    def finish(self, done: Count, operands: Operands) -> None:
        self._words["finish"].set(self._words["finish"].get().max(done))
        for buffer in operands.writes:
            self._on_segments("postpone", "written", buffer, done)
        for buffer in (*operands.writes, *operands.reads):
            self._on_segments("postpone", "used", buffer, done)

    def occupy(self, unit: str, ready: Count, cycles: Count, lane: str | None = None) -> Count:
        """When a unit has found `cycles` for a command, from `ready` on."""
        self._words[self._stage, unit].add(cycles)
        track = Count.of(self._b, 2 * list(UNIT_LANES).index(lane or unit))
        numbers = (ready, cycles, self._words["log"].get(), track)
        given = ", ".join(str(number.value) for number in numbers)
        arguments = f"ptr {self._words.array(unit, 3)}, {given}"
        return Count(self._b, self._b.value(f"call i64 @occupy({arguments})", INDEX))

    def use_bus(self, ready: Count, requests: Count, *, is_load: bool) -> Count:
        """When the last request to DRAM leaves."""
        each = Fraction(request_cycles(self._npu)).limit_denominator(_FINEST_FRACTION)
        self._words[self._stage, "requests"].add(requests)
        cycles = ceiling(requests * max(each.numerator, 1), each.denominator)
        return self.occupy("dram", ready, cycles, "load" if is_load else "store")

    def after_stores(self, tensor: int, start: Count, low: Count, high: Count) -> Count:
        """A load waits for the tensor's latest store if their ranges of addresses meet."""
        first, last, done = (self._words["stored", tensor, n].get() for n in range(3))
        return start.max(done * low.flag("le", last) * high.flag("ge", first))

    def note_store(self, tensor: int, low: Count, high: Count, done: Count) -> None:
        for at, count in enumerate((low, high, done)):
            self._words["stored", tensor, at].set(count)


def _slot_edges(buffer: Buffer) -> list[int]:
    start, size = addresses(buffer).start, max(slot_bytes(buffer), 1)
    return [start + slot * size for slot in range(buffer.slots + 1)]


def runtime(declarations: set[str]) -> list[str]:
    """The functions that `Clocks` calls. Each takes an array of words and some numbers."""

    def define(name: str, count: int, body: Callable[..., Count]) -> str:
        b = Builder(declarations)
        numbers = [Count(b, Val(f"%n{at}", INDEX)) for at in range(count)]
        result = body(b, *numbers)
        parameters = ", ".join(["ptr %words", *(str(number.value) for number in numbers)])
        return b.define(
            f"internal i64 @{name}({parameters}) noinline optsize", f"ret {result.value}"
        )

    return [
        define("latest", 3, _latest),
        define("postpone", 3, _postpone),
        define("occupy", 4, _occupy),
        define_record(declarations),
    ]


def _latest(b: Builder, first: Count, stop: Count, time: Count) -> Count:
    (latest := Variable(b, b.stack(8))).set(time)
    with b.counting(first.value, stop.value) as at:
        latest.set(Variable(b, b.word("%words", at.ref)).get().max(latest.get()))
    return latest.get()


def _postpone(b: Builder, first: Count, stop: Count, time: Count) -> Count:
    with b.counting(first.value, stop.value) as at:
        (segment := Variable(b, b.word("%words", at.ref))).set(segment.get().max(time))
    return time


def _occupy(b: Builder, ready: Count, cycles: Count, log: Count, track: Count) -> Count:
    """A command may be ready before one that precedes it, and then takes the gap left by its wait.

    So the next tile's load passes this tile's store. A unit remembers its latest gap only.
    """
    gap_start, gap_end, free = (Variable(b, b.word("%words", at)) for at in range(3))
    (address := Variable(b, b.stack(8))).set(log)

    def note(own: Count, start: Count, length: Count, commands: Count) -> None:
        span = start.value, (start + length).value, length.value, 0, commands.value
        record(b, address.pointer, own.value, *span)

    early = ready.max(gap_start.get())
    in_gap = (gap_end.get() - early).max(0).min(cycles)
    late, rest = ready.max(free.get()), cycles - in_gap
    with b.when(in_gap.test("gt", 0)):
        gap_start.set(early + in_gap)
        note(track + 1, early, in_gap, rest.flag("eq", 0))
    with b.when(rest.test("gt", 0)):
        with b.when(late.test("gt", free.get())):
            gap_start.set(free.get())
            gap_end.set(late)
        free.set(late + rest)
        note(track, late, rest, Count.of(b, 1))
    return Count(b, b.select(rest.test("gt", 0), (late + rest).value, (early + in_gap).value))
