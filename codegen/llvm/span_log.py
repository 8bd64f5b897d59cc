"""The log from which a timeline is made. However long the run, it holds a bounded number of spans.

Time is cut into steps that double in length whenever time does. A track gets one span for each
step, and the other events that end in that step are merged into it.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from hcl.codegen.llvm.builder import Builder, Val
from hcl.codegen.llvm.words import Variable, Word
from hcl.ir.types import INDEX

# Each doubling of time has 2**_STEP_BITS steps. All that is later than _TIME_BITS is one step.
_STEP_BITS, _TIME_BITS = 7, 48
_MOST_SPANS = (_TIME_BITS - _STEP_BITS + 1) << _STEP_BITS


class Span(NamedTuple):
    """Of the cycles from `start` to `end`, those in which `events` were at work, and stalled."""

    start: int
    end: int
    busy: int
    stalled: int
    events: int


# The log's first word says where the next span goes. Then each track has two: when its step ends,
# and where its last span lies. Then come the spans, each after the number of its track.
_SPAN_WORDS = 1 + len(Span._fields)


class Log:
    def __init__(self, tracks: int) -> None:
        self._first = 1 + 2 * tracks
        # Pages that the run does not reach are never touched.
        self._words = np.empty(self._first + tracks * _MOST_SPANS * _SPAN_WORDS, np.int64)
        self._words[: self._first] = 0
        self._words[0] = self._first
        self.address: int = self._words.ctypes.data

    def spans(self) -> defaultdict[int, list[Span]]:
        """By track."""
        found = defaultdict(list)
        rows = self._words[self._first : self._words[0]].reshape(-1, _SPAN_WORDS)
        for track, *fields in rows.tolist():
            found[track].append(Span(*fields))
        return found


def step_at(time: int) -> int:
    """The length of the step that holds `time`. Steps before it start at its multiples too."""
    return 1 << (time >> (_STEP_BITS + 1)).bit_length()


def record(b: Builder, log: Variable, track: Val | int, *span: Val | int) -> Val:
    """Emits a call that logs the fields of a `Span`, and gives the end of the track's step.

    `log` holds the log's address.
    """
    words = (str(Word.of(b, each)) for each in (track, *span))
    arguments = ", ".join([str(log.target()), *words])
    return b.value(f"call i64 @record({arguments})", INDEX)


def define_record(declarations: set[str], *, is_rare: bool = False) -> str:
    """If calls are rare, the loops around them keep their values in registers."""
    b = Builder(declarations)
    given = [Word(f"%{name}.given", INDEX, b=b) for name in ("track", *Span._fields)]
    track, start, end, *amounts = given
    log = Variable(b, "%log")
    step_end, last = log.at(track * 2 + 1), log.at(track * 2 + 2)
    time = end.max(0).min((1 << _TIME_BITS) - 1)
    with b.when(time >= step_end.get()):
        last.set(place := log.get())
        log.add(_SPAN_WORDS)
        for offset, value in enumerate((track, start, end, *[Word.of(b, 0)] * len(amounts))):
            log.at(place + offset).set(value)
        zeros = b.intrinsic("ctlz", b.op("lshr", time, _STEP_BITS + 1), flag=True)
        step = b.op("shl", 1, Word.of(b, INDEX.bits) - zeros)
        step_end.set((time | b.op("sub", step, 1)) + 1)
    span = log.at(last.get())
    span.at(1).set(span.at(1).get().min(start))
    span.at(2).raise_to(end)
    for offset, amount in enumerate(amounts, 3):
        span.at(offset).add(amount)
    heading = f"internal i64 @record({', '.join(['ptr %log', *map(str, given)])})"
    attributes = "noinline nounwind" + " cold optsize" * is_rare
    return b.define(f"{heading} {attributes}", f"ret {step_end.get()}")
