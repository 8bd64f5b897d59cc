"""Refuses to take a Python assignment in a traced branch or loop for one that the program makes.

Python runs `n = 1` under `with hcl.if_(c):` once, whatever `c` is. That is harmless while `n` is
only used inside the block. So when the block ends, `n` is given a stand-in that raises if it is
used, and it gets its value back when the trace ends.
"""

from __future__ import annotations

import numbers
import sys
from collections.abc import Iterable
from functools import lru_cache, partial
from inspect import getattr_static
from types import FrameType
from typing import Any, NoReturn

from hcl.ir.expr import Expr
from hcl.support.errors import APIError
from hcl.support.source import Location, cite, user_frame
from hcl.trace.checks.bytecode import ANY_ITEM, Code, Mention, Path, running
from hcl.trace.checks.variables import CONTENTS, MISSING, Slot, Snapshot
from hcl.trace.handles import Axis, StageHandle
from hcl.trace.nodes import Computed, Read, operands_first
from hcl.trace.state import Trace, session
from hcl.trace.tensors import Tensor
from hcl.trace.values import Operand, Value

_PLAIN = (numbers.Number, str, bytes)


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
        self._value: Any = value._value if isinstance(value, Rebound) else value
        self._message = message

    def as_value(self, *_: object, **__: object) -> NoReturn:
        raise APIError(self._message)

    __bool__ = __index__ = __float__ = __len__ = __iter__ = __call__ = as_value
    __getitem__ = __setitem__ = as_value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.as_value()

    def __setattr__(self, name: str, new: object) -> None:
        if name not in Rebound.__slots__:
            self.as_value()
        object.__setattr__(self, name, new)

    def __repr__(self) -> str:
        return repr(self._value)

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


def _restore(slot: Slot) -> None:
    if isinstance(stand_in := slot.get(), Rebound):
        slot.set(stand_in._value)


@lru_cache(maxsize=4096)
def _mentions(code: Code, at: int, with_header: bool) -> tuple[list[Mention], dict[str, bool]]:
    """What the block that begins here mentions, in order, and whether it changes each variable."""
    if (handler := code.with_handler(at)) is None:
        positions = list(range(len(code.ops)))
    else:
        positions = [*(code.header(at) if with_header else ()), *code.body(handler)]
    mentions, names = list(code.mentions(positions)), dict[str, bool]()
    for each in mentions:
        names[str(each.path[0])] = each.may_change or names.get(str(each.path[0]), False)
    return [] if handler is None else mentions, names


def _overlaps(mentioned: Path, path: Path) -> bool:
    pairs = zip(mentioned, path, strict=False)
    return all(a == b or a is ANY_ITEM or (isinstance(a, int) and a < 0) for a, b in pairs)


def _is_same(old: object, new: object) -> bool:
    if isinstance(old, (tuple, list)) and isinstance(new, (tuple, list)):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return old is new or (type(old) is type(new) and isinstance(old, _PLAIN) and old == new)


class Assignments:
    """Watches the variables of one Python frame during one traced block."""

    def __init__(self, frame: FrameType, keyword: str, trace: Trace) -> None:
        self._keyword, self._trace = keyword, trace
        self._loc = Location(frame.f_code.co_filename, frame.f_lineno)
        self._mentions, names = _mentions(*running(frame), keyword == "while_")
        self._snapshot = Snapshot(frame, names)

    def check(self, variable: Expr | None, *, may_be_skipped: bool) -> None:
        """Call it at the end of the block, and say if an iteration may skip some of the block."""
        is_loop = self._keyword in ("for_", "while_")
        block = f"an hcl.{self._keyword}{cite(self._loc)}"
        for slot, old, new in list(self._snapshot.changes()):
            if _is_same(old, new) or isinstance(new, (StageHandle, Axis)):
                continue
            if old is MISSING and not isinstance(slot.owner, (FrameType, list, dict)):
                old = getattr_static(type(slot.owner), slot.key, MISSING)
            if self._had_value(old):
                if is_loop and self._is_read_first(slot, is_replaced=old is not CONTENTS):
                    problem = "the next iteration would not see the new value"
                    raise APIError(_message(slot, block, problem), self._loc)
            elif old is None or (old is MISSING and isinstance(slot.owner, list)):
                # A tensor or a table may be made on first use, but a number would be a result.
                if not isinstance(new, (Value, numbers.Number)):
                    continue
            # A new name has only one meaning later, unless an earlier iteration had assigned it.
            elif not (may_be_skipped and isinstance(new, Value) and len(slot.path) == 1):
                continue
            # A loop's own variable has a better message for a use after the loop.
            if not (isinstance(new, Value) and new.ir_node is variable):
                problem = "its value after the block cannot depend on how the program ran"
                slot.set(Rebound(new, _message(slot, block, problem)))
                self._trace.at_end.append(partial(_restore, slot))

    def _had_value(self, old: object) -> bool:
        """A tensor that has ended, as in an earlier run of a notebook's cell, counts as none."""
        old = old._value if isinstance(old, Rebound) else old
        if isinstance(old, Tensor):
            return self._trace.can_use(old.storage)
        return old is not MISSING and old is not None

    def _is_read_first(self, slot: Slot, *, is_replaced: bool) -> bool:
        first = next((each for each in self._mentions if _overlaps(each.path, slot.path)), None)
        if first is None or not first.is_store:
            return first is not None
        # `T[i] = x` uses the name T, unless the array T itself is what has changed.
        return len(first.path) > len(slot.path) and is_replaced


def newest_named() -> int:
    """When Python made the latest read or call that one of the user's variables holds."""
    if (frame := user_frame()) is None:
        return 0
    names = dict.fromkeys(frame.f_locals, False)
    values: Iterable[Any] = Snapshot(frame, names).values()
    nodes = operands_first([each.ir_node for each in values if issubclass(type(each), Value)])
    return max((node.time for node in nodes if isinstance(node, (Read, Computed))), default=0)


def guard_calls(result: Value, *operands: object) -> Value:
    """`result` may skip or repeat these operands, so a call in them must be written there."""
    trace = session.function or session.top_level
    if trace is not None and trace.order.waiting:
        nodes = [each.ir_node for each in operands if isinstance(each, Value)]
        trace.order.guard(nodes, result.ir_node, newest_named())
    return result
