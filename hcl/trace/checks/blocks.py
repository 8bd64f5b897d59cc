"""Runs the checks of the user's Python around each `with` that records a branch or a loop."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from inspect import CO_GENERATOR
from types import FrameType
from typing import Any, TypeVar

from hcl.support.errors import HCLError, StatementError
from hcl.support.source import is_users
from hcl.trace.bodies import always_jumps
from hcl.trace.checks.bytecode import running
from hcl.trace.checks.call_sites import keeps_result
from hcl.trace.checks.jumps import refuse_jump
from hcl.trace.checks.rebinding import Assignments
from hcl.trace.state import current_trace, session
from hcl.trace.values import Value

T = TypeVar("T")


class CheckedBlock(AbstractContextManager[T]):
    """Records a branch or a loop, and checks what Python itself does inside it."""

    def __init__(self, keyword: str, inner: AbstractContextManager[T]) -> None:
        # The public function, such as `if_`, lies between this one and the user's code.
        if not keeps_result(sys._getframe(2)):
            target = " as i" if keyword == "for_" else ""
            raise StatementError(
                f"hcl.{keyword} opens a block; write `with hcl.{keyword}(...){target}:`"
            )
        self._keyword, self._inner = keyword, inner
        self._is_used = False
        self._callers: list[tuple[FrameType, int | None, Assignments]] = []

    def __enter__(self) -> T:
        if self._is_used:
            raise StatementError("a block can be entered once; make another for this `with`")
        self._is_used, self._trace = True, current_trace()
        for frame in _entering(sys._getframe(1)):
            code, at = running(frame)
            watched = Assignments.in_frame(frame, self._keyword, self._trace)
            self._callers.append((frame, code.with_handler(at), watched))
        result = self._inner.__enter__()
        self._variable = result.ir_node if isinstance(result, Value) else None
        self._frame, self._depth = self._trace.frames[-1], len(session.in_loops)
        if self._frame.counters:
            session.in_loops += [frame for frame, _, _ in self._callers]
        return result

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool | None:
        try:
            # A branch that is always taken means the same to Python and to the program.
            if kind is None and (self._frame.is_branch or self._frame.counters):
                self._check_python()
        except HCLError as refusal:
            self._inner.__exit__(type(refusal), refusal, refusal.__traceback__)
            raise
        finally:
            del session.in_loops[self._depth :]
            self._callers.clear()
        return self._inner.__exit__(kind, error, traceback)

    def _check_python(self) -> None:
        # A last `else_` may end in Python's `return` if no other branch gets that far.
        earlier = self._frame.chain.branches if self._frame.chain else []
        may_return = self._keyword == "else_" and all(always_jumps(x.body) for x in earlier)
        for frame, handler, watched in self._callers:
            in_loop = frame in session.in_loops
            if handler is not None:
                refuse_jump(frame, handler, in_loop=in_loop, may_return=may_return)
            may_be_skipped = in_loop and (self._frame.is_branch or bool(self._frame.jumps))
            is_loop = bool(self._frame.counters)
            watched.check_block(self._variable, is_loop=is_loop, may_be_skipped=may_be_skipped)


def _entering(frame: FrameType | None) -> Iterator[FrameType]:
    """The user's frame that enters a block, and those that enter it through a context manager."""
    while frame is not None:
        if is_users(frame):
            yield frame
            if not frame.f_code.co_flags & CO_GENERATOR and frame.f_code.co_name != "__enter__":
                return
        elif frame.f_globals.get("__name__") != "contextlib":
            return
        frame = frame.f_back
