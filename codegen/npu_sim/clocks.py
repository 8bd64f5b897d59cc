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
from hcl.codegen.llvm.words import Variable, Word
from hcl.codegen.npu_sim.state import Words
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
        finish = words["now"].raise_to(words["finish"].get())
        words[self._stage, "cycles"].add(finish)
        words["open"].set(0)
        if self._stage < compiler_options().most_timeline_lanes:
            began, track = words["began"].get(), FIRST_STAGE_TRACK + self._stage
            record(self._b, words["log"], track, began, finish, finish - began, 0, 1)

    def _call(self, function: str, array: Variable, *numbers: Word | int) -> Word:
        b = self._b
        arguments = ", ".join([str(array), *(str(Word.of(b, n)) for n in numbers)])
        return Word(b.assign(f"call i64 @{function}({arguments})"), INDEX, b=b)

    def _on_segments(self, function: str, kind: str, buffer: Buffer, time: Word) -> Word:
        b, ends = self._b, [bisect_left(self._cuts, cut) for cut in _slot_edges(buffer)]
        first, last = Word.of(b, ends[0]), Word.of(b, ends[1])
        if buffer.slots > 1:
            slot = self._words["slot", buffer.id].get()
            first, last = slot * (ends[1] - ends[0]) + first, slot * (ends[2] - ends[1]) + last
        times = self._words.array((self._stage, kind), len(self._cuts))
        return self._call(function, times, first, last, time)

    def _when_usable(self, operands: Operands) -> Word:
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

    def ready(self, operands: Operands) -> Word:
        """Issues a command, and finds when its operands let it start."""
        self._words["now"].add(self._npu.control.issue_cycles)
        return self._when_usable(operands)

    def finish(self, done: Word, operands: Operands) -> None:
        self._words["finish"].raise_to(done)
        for buffer in operands.writes:
            self._on_segments("postpone", "written", buffer, done)
        for buffer in (*operands.writes, *operands.reads):
            self._on_segments("postpone", "used", buffer, done)

    def occupy(self, unit: str, ready: Word, cycles: Word, lane: str | None = None) -> Word:
        """When a unit has found `cycles` for a command, from `ready` on."""
        self._words[self._stage, unit].add(cycles)
        track, log = 2 * list(UNIT_LANES).index(lane or unit), self._words["log"].get()
        return self._call("occupy", self._words.array(unit, 3), ready, cycles, log, track)

    def use_bus(self, ready: Word, requests: Word, *, is_load: bool) -> Word:
        """When the last request to DRAM leaves."""
        each = Fraction(request_cycles(self._npu)).limit_denominator(_FINEST_FRACTION)
        self._words[self._stage, "requests"].add(requests)
        cycles = ceiling(requests * max(each.numerator, 1), each.denominator)
        return self.occupy("dram", ready, cycles, "load" if is_load else "store")

    def after_stores(self, tensor: int, start: Word, low: Word, high: Word) -> Word:
        """A load waits for the tensor's latest store if their ranges of addresses meet."""
        first, last, done = (self._words["stored", tensor, n].get() for n in range(3))
        return start.max(done * ((low <= last) & (high >= first)).widened())

    def note_store(self, tensor: int, low: Word, high: Word, done: Word) -> None:
        for at, count in enumerate((low, high, done)):
            self._words["stored", tensor, at].set(count)


def _slot_edges(buffer: Buffer) -> list[int]:
    start, size = addresses(buffer).start, max(slot_bytes(buffer), 1)
    return [start + slot * size for slot in range(buffer.slots + 1)]


def runtime(declarations: set[str]) -> list[str]:
    """The functions that `Clocks` calls. Each takes an array of words and some numbers."""

    def define(name: str, count: int, body: Callable[..., Val]) -> str:
        b = Builder(declarations)
        numbers = [Word(f"%n{at}", INDEX, b=b) for at in range(count)]
        result = body(b, Variable(b, "%words"), *numbers)
        parameters = ", ".join(["ptr %words", *map(str, numbers)])
        return b.define(f"internal i64 @{name}({parameters}) noinline optsize", f"ret {result}")

    return [
        define("latest", 3, _latest),
        define("postpone", 3, _postpone),
        define("occupy", 4, _occupy),
        define_record(declarations),
    ]


def _latest(b: Builder, times: Variable, first: Word, stop: Word, time: Word) -> Val:
    latest = Variable.local(b, time)
    with b.counting(first, stop) as at:
        latest.raise_to(times.at(at).get())
    return latest.get()


def _postpone(b: Builder, times: Variable, first: Word, stop: Word, time: Word) -> Val:
    with b.counting(first, stop) as at:
        times.at(at).raise_to(time)
    return time


def _occupy(b: Builder, unit: Variable, ready: Word, cycles: Word, log: Word, track: Word) -> Val:
    """A command may be ready before one that precedes it, and then takes the gap left by its wait.

    So the next tile's load passes this tile's store. A unit remembers its latest gap only.
    """
    gap_start, gap_end, free = map(unit.at, range(3))
    address = Variable.local(b, log)
    early = ready.max(gap_start.get())
    in_gap = (gap_end.get() - early).max(0).min(cycles)
    late, rest = ready.max(free.get()), cycles - in_gap
    with b.when(in_gap > 0):
        gap_start.set(early + in_gap)
        record(b, address, track + 1, early, early + in_gap, in_gap, 0, rest.equals(0).widened())
    with b.when(rest > 0):
        with b.when(late > free.get()):
            gap_start.set(free.get())
            gap_end.set(late)
        free.set(late + rest)
        record(b, address, track, late, late + rest, rest, 0, 1)
    return b.select(rest > 0, late + rest, early + in_gap)
