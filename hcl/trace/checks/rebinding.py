"""Refuses to take a Python assignment in a traced branch or loop for one that the program makes.

Python runs `n = 1` under `with hcl.if_(c):` once, whatever `c` is. That is harmless while `n` is
only used inside the block. So when the block ends, `n` is given a stand-in that raises if it is
used, and it gets its value back when the trace ends.
"""

from __future__ import annotations

import numbers
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from inspect import getattr_static
from types import FrameType, FunctionType
from typing import Any, NoReturn

from hcl.ir.expr import Expr
from hcl.support.errors import APIError
from hcl.support.source import LIBRARIES, user_frame
from hcl.trace.checks.bytecode import decoded, running
from hcl.trace.checks.mentions import Mention, Path, in_block, in_function
from hcl.trace.checks.variables import CONTENTS, MISSING, Slot, Snapshot
from hcl.trace.handles import Axis, StageHandle
from hcl.trace.nodes import Computed, Read, operands_first
from hcl.trace.state import Trace, current_trace, session
from hcl.trace.tensors import Tensor
from hcl.trace.values import Operand, Value

_PLAIN = (numbers.Number, str, bytes)
# In these a new entry changes what a reader finds. In a plain dict it is usually a memo.
_SEEN_TO_GROW = (list, defaultdict, Counter)


def _message(slot: Slot, block: str, consequence: str) -> str:
    return (
        f"{slot} is assigned in {block}, but Python does that once, while tracing, so "
        f"{consequence}. For a variable of the program, declare `n = hcl.scalar(...)` before the "
        "block and write `n.v = ...` or `n.v += 1` in it. If the assignment is meant for Python "
        "alone, move it out of the block, or use a new name"
    )


class Rebound(Operand):
    """Stands in for a value that was assigned in a block that has ended."""

    __slots__ = ("_message", "_value")

    def __init__(self, value: object, message: str) -> None:
        self._value: Any = _unwrapped(value)
        self._message = message

    def as_value(self, *_: object, **__: object) -> NoReturn:
        raise APIError(self._message)

    __bool__ = __index__ = __float__ = __len__ = __iter__ = __call__ = as_value
    __getitem__ = __setitem__ = __eq__ = __ne__ = __hash__ = as_value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.as_value()

    def __setattr__(self, name: str, new: object) -> None:
        if name not in Rebound.__slots__:
            self.as_value()
        object.__setattr__(self, name, new)

    def __repr__(self) -> str:
        return f"<{self._value!r}, assigned in a traced block that has ended>"

    # A Python counter may go on counting, and its value may go into names and labels.
    def __add__(self, other: object) -> Any:
        if not isinstance(self._value, int) or not isinstance(other, int):
            self.as_value()
        return Rebound(self._value + other, self._message)

    def __format__(self, specification: str) -> str:
        return format(
            self._value if isinstance(self._value, int) else self.as_value(), specification
        )

    def __str__(self) -> str:
        return format(self)

    def __int__(self) -> int:
        """For `"name%d" % n`."""
        code, at = running(sys._getframe(1))
        return int(self._value) if code.ops[at].name == "BINARY_OP" else self.as_value()


def _unwrapped(value: object) -> object:
    return value._value if isinstance(value, Rebound) else value


def _restore(slot: Slot) -> None:
    if isinstance(stand_in := slot.get(), Rebound):
        slot.set(stand_in._value)


def _is_same(old: object, new: object) -> bool:
    if isinstance(old, (tuple, list)) and isinstance(new, (tuple, list)):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return old is new or (type(old) is type(new) and isinstance(old, _PLAIN) and old == new)


def _is_result(value: object) -> bool:
    """Whether the program might have computed it, unlike a table or a tensor made on first use."""
    if isinstance(value, (tuple, list)):
        return any(isinstance(each, Value) for each in value)
    return isinstance(value, (Value, numbers.Number))


class Assignments:
    """Watches the user's variables while one block, or the body of one stage, is traced."""

    def __init__(
        self, trace: Trace, block: str, snapshot: Snapshot, mentions: Sequence[Mention]
    ) -> None:
        self._trace, self._block = trace, block
        self._snapshot, self._mentions = snapshot, mentions

    @classmethod
    def in_frame(cls, frame: FrameType, keyword: str, trace: Trace) -> Assignments:
        mentions = in_block(*running(frame), keyword == "while_")
        snapshot = Snapshot(frame.f_globals.get("__name__"))
        snapshot.add_frame(frame, mentions.variables)
        return cls(trace, f"an hcl.{keyword} (line {frame.f_lineno})", snapshot, mentions.in_order)

    def check_block(self, variable: Expr | None, *, is_loop: bool, may_be_skipped: bool) -> None:
        """`may_be_skipped` says that an iteration of a loop around may skip some of the block."""
        for slot, old, new in self._changes():
            if is_loop:
                self._refuse_carried(slot, old, new)
            if self._had_value(old):
                is_unknown = True
            elif old is None or (old is MISSING and isinstance(slot.owner, _SEEN_TO_GROW)):
                # `if n is None: n = 4` gives the same number wherever it first runs.
                is_default = old is None and isinstance(new, numbers.Number)
                is_unknown = _is_result(new) and not (
                    is_default and _is_read_first(slot, old, self._all_mentions(), is_exact=True)
                )
            else:
                # A new name has only one meaning later, unless an earlier iteration assigned it.
                is_unknown = may_be_skipped and isinstance(new, Value) and len(slot.path) == 1
            # A loop's own variable has a better message for a use after the loop.
            if is_unknown and not (isinstance(new, Value) and new.ir_node is variable):
                self._replace(slot, new)

    def check_body(self) -> None:
        """The body of a stage always runs, so only what it makes from an old value is unknown."""
        for slot, old, new in self._changes():
            self._refuse_carried(slot, old, new)
            if self._had_value(old) and _is_read_first(slot, old, self._all_mentions()):
                self._replace(slot, new)

    def _changes(self) -> list[tuple[Slot, object, object]]:
        changes = []
        for slot, old, new in self._snapshot.changes():
            if old is MISSING and not isinstance(slot.owner, (FrameType, list, dict)):
                inherited = getattr_static(type(slot.owner), slot.key, MISSING)
                old = MISSING if isinstance(inherited, cached_property) else inherited
            if not _is_same(old, new) and not isinstance(new, (StageHandle, Axis)):
                changes.append((slot, old, new))
        return changes

    def _replace(self, slot: Slot, new: object) -> None:
        problem = "its value after the block cannot depend on how the program ran"
        slot.set(Rebound(new, _message(slot, self._block, problem)))
        self._trace.at_end.append(partial(_restore, slot))

    def _refuse_carried(self, slot: Slot, old: object, new: object) -> None:
        """Raises if an iteration reads the variable before it assigns it."""
        is_appended = old is MISSING and isinstance(slot.owner, list)
        if not (self._had_value(old) or ((old is None or is_appended) and isinstance(new, Value))):
            return
        mentions: Iterable[Mention] = self._all_mentions()
        # What a helper does with a counter is unknown, and is usually to make a name.
        if is_counter := all(isinstance(_unwrapped(each), int) for each in (old, new)):
            mentions = (each for each in self._mentions if not each.only_counts)
        # Handing on a whole object is no sign that it is such an entry which is read.
        is_exact = old is None or (is_counter and not isinstance(slot.owner, list))
        if _is_read_first(slot, old, mentions, is_exact=is_exact):
            problem = "the next iteration would not see the new value"
            raise APIError(_message(slot, self._block, problem))

    def _had_value(self, old: object) -> bool:
        """A tensor that has ended, as in an earlier run of a notebook's cell, counts as none."""
        if isinstance(old := _unwrapped(old), Tensor):
            return self._trace.can_use(old.storage)
        return old is not MISSING and old is not None

    def _all_mentions(self) -> Iterator[Mention]:
        """The mentions, with those of each function or method where it is first named."""
        pending, seen = list(reversed(self._mentions)), set[Path]()
        while pending:
            yield (each := pending.pop())
            if each.path not in seen:
                seen.add(each.path)
                pending += reversed(self._snapshot.callee_mentions(each.path))


def _is_read_first(
    slot: Slot, old: object, mentions: Iterable[Mention], *, is_exact: bool = False
) -> bool:
    first = next((each for each in mentions if each.overlaps(slot.path)), None)
    if first is None or (is_exact and len(first.path) < len(slot.path)):
        return False
    # `T[i] = x` uses the name T, unless the array T itself is what has changed.
    return not first.is_store or (len(first.path) > len(slot.path) and old is not CONTENTS)


def call_repeated(body: Callable[..., object], *arguments: object) -> object:
    """Calls the function of a stage or a reducer, which the program will run many times."""
    if not isinstance(body, FunctionType) or str(body.__module__).partition(".")[0] in LIBRARIES:
        return body(*arguments)
    snapshot = Snapshot(body.__module__)
    snapshot.add_function(body)
    mentions = list(in_function(decoded(body.__code__)).in_order)
    if body.__name__ == "<lambda>":
        # In `lambda i: step(i)`, the helper is the real body.
        mentions += [x for each in mentions for x in snapshot.callee_mentions(each.path)]
    result = body(*arguments)
    block = f"the body of a stage or a reducer (line {body.__code__.co_firstlineno})"
    Assignments(current_trace(), block, snapshot, mentions).check_body()
    return result


def newest_named() -> int:
    """When Python made the latest read or call that one of the user's variables holds."""
    if (frame := user_frame()) is None:
        return 0
    snapshot = Snapshot(frame.f_globals.get("__name__"))
    snapshot.add_frame(frame, dict.fromkeys(frame.f_locals, False))
    roots = [each.ir_node for each in snapshot.values() if issubclass(type(each), Value)]
    nodes = operands_first(roots)
    return max((node.time for node in nodes if isinstance(node, (Read, Computed))), default=0)


def guard_calls(result: Value, *operands: object) -> Value:
    """`result` may skip or repeat these operands, so a call in them must be written there."""
    trace = session.function or session.top_level
    if trace is not None and trace.order.waiting:
        nodes = [each.ir_node for each in operands if isinstance(each, Value)]
        trace.order.guard(nodes, result.ir_node, newest_named())
    return result
