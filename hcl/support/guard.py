"""Wraps hcl's entry points, so that running out of memory or of stack raises an `HCLError`.

Passes and emitters recurse over the IR. Python's usual recursion limit is enough for ordinary
programs, but not for the deepest that the limits allow. So a call starts with the limit as it is,
and only a call that overflows it is repeated with a higher one.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from hcl.support.errors import HCLError, LimitError, OutOfMemoryError
from hcl.support.limits import MAX_EXPRESSION_DEPTH, MAX_IR_NESTING

P = ParamSpec("P")
R = TypeVar("R")

# No walk takes more than about ten frames for a level of the IR, and lowering adds some levels.
_EXTRA_FRAMES = 24 * (MAX_IR_NESTING + MAX_EXPRESSION_DEPTH)


class _RecursionLimit:
    """All threads share the limit, and lowering it under a deep stack can abort Python.

    So it is put back only when no guarded call is running.
    """

    def __init__(self) -> None:
        self._calls: set[object] = set()
        self._usual = self._raised = 0
        self._lock = threading.RLock()

    def _is_raised(self) -> bool:
        return sys.getrecursionlimit() == self._raised

    def enlarge(self) -> None:
        with self._lock:
            if not self._is_raised():
                self._usual = sys.getrecursionlimit()
                self._raised = self._usual + _EXTRA_FRAMES
                sys.setrecursionlimit(self._raised)

    def enter(self, call: object) -> bool:
        """Returns whether the limit is raised already. If so, it stays so until `leave`."""
        with self._lock:
            self._calls.add(call)
            return self._is_raised()

    def leave(self, call: object) -> None:
        with self._lock:
            self._calls.discard(call)
            if not self._calls:
                if self._is_raised():
                    sys.setrecursionlimit(self._usual)
                self._raised = 0


_LIMIT = _RecursionLimit()
# For guarded code that cannot be repeated, and knows beforehand that it needs the stack.
enlarge_stack = _LIMIT.enlarge


def guarded(function: Callable[P, R], *, may_repeat: bool = True) -> Callable[P, R]:
    """Unless `may_repeat` is false, `function` must have no lasting effect when it raises."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        token = object()
        try:
            if not _LIMIT.enter(token) and may_repeat:
                try:
                    return function(*arguments, **keywords)
                except RecursionError:
                    enlarge_stack()
            return function(*arguments, **keywords)
        except HCLError:
            raise
        except MemoryError as error:
            detail = f": {error}" if str(error) else ""
            raise OutOfMemoryError(f"there is not enough memory{detail}") from None
        except RecursionError as error:
            raise LimitError("this program nests too deeply; split it into stages") from error
        finally:
            _LIMIT.leave(token)

    return call


def guarded_once(function: Callable[P, R]) -> Callable[P, R]:
    """For a function that has effects or calls the user's code. It is never repeated."""
    return guarded(function, may_repeat=False)
