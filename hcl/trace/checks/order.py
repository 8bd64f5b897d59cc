"""Refuses programs whose result depends on where an expression is evaluated.

Python evaluates `t = A[0]` at that line. hcl evaluates it in each statement that uses `t`, which
leaves schedules free to move it. The two agree unless a store lies in between, or the expression
calls a function with side effects.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from hcl.ir.expr import Expr
from hcl.ir.stmt import Call
from hcl.ir.walk import sources, targets
from hcl.passes.analysis.accesses import CONSOLE
from hcl.support.errors import APIError
from hcl.support.source import Location, cite, user_frame, user_location
from hcl.trace.checks.call_sites import follows_a_store
from hcl.trace.checks.overlap import Access, may_change
from hcl.trace.frames import Frame
from hcl.trace.nodes import Computed, Read, operands_first, tick

_OLD_OR_NEW = (
    "To use the old value, keep it before the store, as in `t = hcl.scalar(A[i])`; to use the new "
    "one, write the expression again after the store"
)
_CALL_ONCE = (
    "write `y = hcl.scalar({0}(...))` to call it once at that line, or write the call in each "
    "statement where it should run"
)


@dataclass(slots=True)
class _Use:
    access: Access
    # What was read, for the message, and the expressions of the statement that uses it.
    subject: str
    roots: Sequence[Expr] = ()
    # The `while_` that tests it, if the condition holds nothing but values read before.
    tested_by: Frame | None = None


@dataclass(slots=True)
class _Call:
    name: str
    loc: Location | None
    reads: Set[int]
    # Printing counts as a write to CONSOLE.
    writes: Set[int]
    # Their `frames` are only those inside the function.
    stores: list[Access]
    time: int = field(default_factory=tick)
    has_run: bool = False

    def error(self, problem: str, loc: Location | None = None) -> APIError:
        subject = f"the call of {self.name}{cite(self.loc)} has side effects"
        return APIError(f"{subject}, and {problem}; {_CALL_ONCE.format(self.name)}", loc)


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
        # The error for each `T += x` on a parameter, until the value that it gives is used.
        self.unused_updates: dict[int, APIError] = {}
        # Whatever Python made after this time is meant to be evaluated again here.
        self._repeats_after = math.inf
        self._tested_by: Frame | None = None
        # The reads that are evaluated inside each `late_reads` that is open.
        self._late: list[list[tuple[Read, int]]] = []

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
        self.unused_updates.pop(node.time, None)
        if self.waiting:
            self._reads.append((buffer, node.time))
        for reads in self._late:
            reads.append((node, buffer))
        if self._needs_check(node.time, buffer):
            frames, loc = tuple(self._frames), user_location()
            access = Access(buffer, node.indices, frames, loc, node.time, node=node)
            self._use(_Use(access, f"was read from {node.storage.name}{cite(node.loc)}", roots))

    @contextmanager
    def late_reads(self, reduction: Computed) -> Iterator[None]:
        """A reducer's function is traced here, but its reads belong where Python called it."""
        start = tick()
        self._late.append([])
        try:
            yield
        finally:
            reads = self._late.pop()
        for buffer in {buffer for node, buffer in reads if node.time > start}:
            # What it writes itself, such as its accumulator, is meant to change.
            if not any(store.recorded > start for store in self._stores[buffer][-1:]):
                self._use_whole(buffer, reduction)

    def _use_whole(self, buffer: int, reader: Computed | _Call) -> None:
        if self._needs_check(reader.time, buffer):
            access = Access(buffer, None, tuple(self._frames), user_location(), reader.time)
            self._use(_Use(access, f"{reader.name}{cite(reader.loc)} computes from a tensor"))

    def assigns_from(self, name: str, buffer: int) -> None:
        """A scalar stands for its value in a store. `a.v, b.v = b, a` would read `a` too late."""
        stores = self._stores.get(buffer)
        if stores and stores[-1].loc == user_location() and follows_a_store(user_frame()):
            raise APIError(f"this statement changes {name} before it reads it. {_OLD_OR_NEW}")

    def _needs_check(self, time: int, buffer: int) -> bool:
        stores = self._stores.get(buffer)
        has_later_store = bool(stores and stores[-1].recorded > time)
        return (has_later_store or bool(self._loop_since(time))) and time <= self._repeats_after

    def _loop_since(self, time: int) -> Frame | None:
        """The outermost open loop that began after this time."""
        if self._frames[-1].time < time:
            return None
        return next((each for each in self._frames if each.counters and each.time > time), None)

    def _use(self, use: _Use) -> None:
        use.tested_by = self._tested_by
        if (loop := self._loop_since(use.access.time)) is None:
            self._check(use)
        else:
            self._in_loops[loop].append(use)

    def close(self, frame: Frame) -> None:
        for use in self._in_loops.pop(frame, ()):
            self._check(use)

    def _check(self, use: _Use) -> None:
        read, loop = use.access, use.tested_by
        # Python's reading would be a loop that never ends, so the new value must be meant.
        if loop and any(each.jumps and each.jumps[-1] > loop.time for each in read.frames):
            loop = None
        for store in reversed(self._stores.get(read.buffer, ())):
            if store.recorded < read.time:
                return
            is_elsewhere = store.address and read.address and store.address != read.address
            # Storing the value itself cannot change it.
            if is_elsewhere or store.time < read.time or (read.node and store.node is read.node):
                continue
            if (
                loop not in store.frames
                and may_change(store, read)
                and store.bits & _bits_used(use)
            ):
                raise APIError(
                    f"this uses a value that {use.subject}, and a store{cite(store.loc)} may have "
                    f"changed that tensor since. {_OLD_OR_NEW}",
                    read.loc,
                )

    @contextmanager
    def testing(self, condition: Expr, named_until: int) -> Iterator[None]:
        """A `while_` evaluates its condition afresh, apart from values that Python had named."""
        reads = [x for x in operands_first([condition]) if isinstance(x, (Read, Computed))]
        is_constant = all(each.time <= named_until for each in reads)
        outer = self._repeats_after, self._tested_by
        self._repeats_after, self._tested_by = (
            named_until,
            self._frames[-1] if is_constant else None,
        )
        try:
            yield
        finally:
            self._repeats_after, self._tested_by = outer

    def take(self, frame: Frame) -> list[Access]:
        """Removes the stores of a frame that has ended, since they do not run where it is."""
        stores, depth = [], len(self._frames)
        while self._all_stores and self._all_stores[-1].recorded > frame.time:
            store = self._stores[self._all_stores.pop().buffer].pop()
            stores.append(replace(store, frames=store.frames[depth:]))
        self._reads = [each for each in self._reads if each[1] < frame.time and self.waiting]
        return stores[::-1]

    def abandon(self, frame: Frame) -> None:
        """The statements of a frame were dropped after an exception."""
        self.take(frame)
        self._in_loops.pop(frame, None)
        self.unused_updates = {at: e for at, e in self.unused_updates.items() if at < frame.time}
        self.waiting = {time: call for time, call in self.waiting.items() if time < frame.time}

    def call(
        self, call: Call, body: list[Access], buffers: Mapping[int, int], *, has_effects: bool
    ) -> int:
        """Notes that Python makes a call here, and gives the time by which `run` knows it.

        `body` is from `take`. `buffers` maps the buffers in it to this call's, less the result.
        """
        reads = {buffers[each] for each in sources(call) if each in buffers}
        writes = {buffers[each] for each in targets(call) if each in buffers}
        writes |= {CONSOLE} if call.function.effects.prints else set()
        # The indices of a store may read tensors, which must be the same ones in this call.
        is_same, stores = all(old == new for old, new in buffers.items()), []
        for store in body:
            if (buffer := buffers.get(store.buffer, store.buffer)) in writes:
                indices = store.indices if is_same or store.address else None
                stores.append(replace(store, buffer=buffer, indices=indices, time=tick()))
        name, loc = call.function.name, user_location()
        noted = _Call(name, loc, reads, writes, stores)
        self._calls[noted.time] = noted
        if has_effects:
            self.waiting[noted.time] = noted
        return noted.time

    def run(self, time: int) -> None:
        """A statement evaluates the call or the reduction that Python made at this time."""
        if (call := self._calls.get(time)) is None:
            return
        if call.writes:
            self._check_effects(call)
        call.has_run = True
        self.waiting.pop(time, None)
        for buffer in call.reads:
            self._use_whole(buffer, call)
        if self.waiting:
            self._reads += [(buffer, time) for buffer in call.reads]
        for store in call.stores:
            self._add(replace(store, frames=(*self._frames, *store.frames), recorded=tick()))

    def _check_effects(self, call: _Call) -> None:
        time = call.time
        if call.has_run:
            raise call.error("would run again at this second use of its value")
        for frame in self._frames if time <= self._repeats_after else ():
            is_control = (
                frame.is_branch or frame.is_function or (frame.counters and not frame.is_reduction)
            )
            if (is_control and frame.time > time) or (frame.jumps and frame.jumps[-1] > time):
                raise call.error("its value is used under a later branch, loop, function or exit")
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
        for error in self.unused_updates.values():
            raise error
        for call in self.waiting.values():
            raise call.error("would never run, because its value is not used", call.loc)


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
