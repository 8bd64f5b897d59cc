"""Refuses programs whose result depends on where an expression is evaluated.

Python evaluates `t = A[0]` at that line. hcl evaluates it in each statement that uses `t`, which
leaves schedules free to move it. The two agree unless a store lies in between, or the expression
calls a function with side effects.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace

from hcl.ir.expr import Expr
from hcl.passes.analysis.accesses import CONSOLE
from hcl.support.errors import APIError
from hcl.support.source import Location, cite, user_location
from hcl.trace.checks.overlap import Access, may_change
from hcl.trace.frames import Frame
from hcl.trace.nodes import Computed, Read, operands_first, tick

_CALL_ONCE = (
    "write `y = hcl.scalar({0}(...))` to call it once at that line, or write the call in each "
    "statement where it should run"
)


@dataclass(slots=True)
class _Call:
    """A call of a `def_` that returns a value."""

    node: Computed
    reads: Set[int]
    # Printing counts as a write to CONSOLE.
    writes: Set[int]
    # The stores in its body, with only the frames inside the call.
    stores: list[Access]
    has_run: bool = False

    def error(self, problem: str, loc: Location | None = None) -> APIError:
        name = self.node.name
        subject = f"the call of {name}{cite(self.node.loc)} has side effects"
        return APIError(f"{subject}, and {problem}; {_CALL_ONCE.format(name)}", loc)


@dataclass(slots=True)
class _Use:
    access: Access
    # What was read, for the message, and the expressions of the statement that uses it.
    subject: str
    roots: Sequence[Expr] = ()


class EvaluationOrder:
    """Sees each read, store and call of one trace. `frames` is the trace's own stack."""

    def __init__(self, frames: list[Frame]) -> None:
        self._frames = frames
        self._all_stores: list[Access] = []
        self._stores = defaultdict[int, list[Access]](list)
        # Uses inside a loop that began after the read. A store further down may reach them too.
        self._in_loops = defaultdict[Frame, list[_Use]](list)
        # Calls by the time of their nodes, and those with side effects that have yet to run.
        self._calls: dict[int, _Call] = {}
        self.waiting: dict[int, _Call] = {}
        # The buffer and the time of each read that is evaluated while a call is waiting.
        self._reads: list[tuple[int, int]] = []
        # Whatever Python made after this time is meant to be evaluated again here.
        self._repeats_after = math.inf

    def store(
        self,
        buffer: int,
        indices: Sequence[Expr] | None = None,
        value: Expr | None = None,
        bits: int = -1,
        loc: Location | None = None,
    ) -> None:
        frames, loc = tuple(self._frames), loc or user_location()
        self._add(Access(buffer, indices, frames, loc, node=value, bits=bits))

    def _add(self, store: Access) -> None:
        self._all_stores.append(store)
        self._stores[store.buffer].append(store)

    def read(self, node: Read, buffer: int, roots: Sequence[Expr]) -> None:
        """A statement with the expressions `roots` evaluates a read here."""
        if self.waiting:
            self._reads.append((buffer, node.time))
        if self._needs_check(node.time, buffer):
            frames, loc = tuple(self._frames), user_location()
            access = Access(buffer, node.indices, frames, loc, node.time, node=node)
            self._use(_Use(access, f"was read from {node.storage.name}{cite(node.loc)}", roots))

    def _needs_check(self, time: int, buffer: int) -> bool:
        stores = self._stores.get(buffer)
        is_older = self._frames[-1].time > time or bool(stores and stores[-1].recorded > time)
        return is_older and time <= self._repeats_after

    def _use(self, use: _Use) -> None:
        loop = next((x for x in self._frames if x.counters and x.time > use.access.time), None)
        if loop is None:
            self._check(use)
        else:
            self._in_loops[loop].append(use)

    def close(self, frame: Frame) -> None:
        for use in self._in_loops.pop(frame, ()):
            self._check(use)

    def _check(self, use: _Use) -> None:
        read = use.access
        for store in reversed(self._stores.get(read.buffer, ())):
            if store.recorded < read.time:
                return
            is_elsewhere = store.address and read.address and store.address != read.address
            # Storing the value itself cannot change it.
            if is_elsewhere or store.time < read.time or (read.node and store.node is read.node):
                continue
            if may_change(store, read) and store.bits & _bits_used(use):
                raise APIError(
                    f"this uses a value that {use.subject}, and a store{cite(store.loc)} may have "
                    "changed that tensor since. To use the old value, keep it before the store, as "
                    "in `t = hcl.scalar(A[i])`; to use the new one, write the expression again",
                    read.loc,
                )

    @contextmanager
    def repeating(self, after: int) -> Iterator[None]:
        """For the condition of a `while_`, apart from the values that Python had named before."""
        outer, self._repeats_after = self._repeats_after, after
        try:
            yield
        finally:
            self._repeats_after = outer

    def discard(self, frame: Frame) -> list[Access]:
        """Forgets what was traced in a frame whose statements do not run here. Gives its stores."""
        taken = []
        while self._all_stores and self._all_stores[-1].recorded > frame.time:
            taken.append(self._stores[self._all_stores.pop().buffer].pop())
        self._reads = [each for each in self._reads if each[1] < frame.time and self.waiting]
        self._in_loops.pop(frame, None)
        return taken[::-1]

    @contextmanager
    def ahead_of(self, frame: Frame) -> Iterator[None]:
        """What is recorded inside runs before the statements that were traced in `frame`."""
        reads = [each for each in self._reads if each[1] > frame.time]
        stores = self.discard(frame)
        yield
        self._reads += reads
        for store in stores:
            self._add(replace(store, recorded=tick()))

    def abandon(self, frame: Frame) -> None:
        """The statements of a frame were dropped after an exception."""
        self.discard(frame)
        self.waiting = {time: call for time, call in self.waiting.items() if time < frame.time}

    def defer(self, node: Computed, frame: Frame, reads: Set[int], writes: Set[int]) -> None:
        """The statements of a call, traced in `frame`, run where its value is used."""
        stores = [each for each in self.discard(frame) if each.buffer in writes]
        stores = [replace(each, frames=each.frames[len(self._frames) :]) for each in stores]
        for buffer in writes - {each.buffer for each in stores}:
            stores.append(Access(buffer, None, (), node.loc, frame.time))
        self._calls[node.time] = call = _Call(node, reads, writes, stores)
        if node.has_effects:
            self.waiting[node.time] = call

    def run(self, node: Computed) -> None:
        """A statement evaluates a reduction or a call here."""
        if (call := self._calls.get(node.time)) is None:
            return
        if call.writes:
            self._check_effects(call)
        call.has_run = True
        self.waiting.pop(node.time, None)
        frames, loc = tuple(self._frames), user_location()
        for buffer in call.reads:
            if self._needs_check(node.time, buffer):
                subject = f"{node.name}{cite(node.loc)} computes from a tensor"
                self._use(_Use(Access(buffer, None, frames, loc, node.time), subject))
        if self.waiting:
            self._reads += [(buffer, node.time) for buffer in call.reads]
        for store in call.stores:
            self._add(replace(store, frames=(*frames, *store.frames), recorded=tick()))

    def _check_effects(self, call: _Call) -> None:
        time = call.node.time
        if call.has_run:
            raise call.error("would run again at this second use of its value")
        for frame in self._frames if time <= self._repeats_after else ():
            is_control = frame.is_branch or (frame.counters and not frame.is_reduction)
            if (is_control and frame.time > time) or (frame.jumps and frame.jumps[-1] > time):
                raise call.error("its value is used under a later branch, loop or exit")
        is_overtaken = any(buffer in call.writes and at > time for buffer, at in self._reads)
        for buffer in call.writes:
            stores = self._stores.get(buffer)
            is_overtaken |= bool(stores and stores[-1].time > time)
        if is_overtaken:
            later = "print" if call.writes == {CONSOLE} else "use of the tensors that it writes"
            raise call.error(f"would run only here, after a later {later}")

    def guard(self, operands: Sequence[Expr], result: Expr, named_until: int) -> None:
        """`result` evaluates these operands any number of times, or has dropped them."""
        kept = set(map(id, operands_first([result])))
        for node in operands_first(operands):
            if isinstance(node, Computed) and (call := self.waiting.get(node.time)):
                if call.writes and node.time <= named_until:
                    raise call.error("its value is used under a later condition or reduction")
                if id(node) not in kept:
                    del self.waiting[node.time]

    def finish(self) -> None:
        for call in self.waiting.values():
            raise call.error("would never run, because its value is not used", call.node.loc)


def _bits_used(use: _Use) -> int:
    """Which bits of the element a statement needs, where it takes only fields or slices."""
    read, used = use.access.node, 0
    if not isinstance(read, Read):
        return -1
    parts = {id(node): bits for node, bits in read.parts}
    pending, seen = list(use.roots), set()
    while pending:
        node = pending.pop()
        if id(node) in parts or node is read:
            used |= parts.get(id(node), -1)
        elif id(node) not in seen:
            seen.add(id(node))
            pending += node.operands
    return used
