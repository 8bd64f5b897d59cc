"""Gives the compiler the stack that the limits call for, and words what it still runs out of."""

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

# The simulator's emitter takes some twenty frames for each level of a program.
_FRAMES = 24 * (MAX_IR_NESTING + MAX_EXPRESSION_DEPTH)


class _Headroom:
    """Python has one recursion limit for all threads, so the last to leave puts it back."""

    def __init__(self) -> None:
        self._users: set[object] = set()
        self._usual = self._raised = 0
        self._lock = threading.RLock()

    def take(self, user: object) -> None:
        with self._lock:
            if (limit := sys.getrecursionlimit()) != self._raised:
                self._usual, self._raised = limit, limit + _FRAMES
                sys.setrecursionlimit(self._raised)
            self._users.add(user)

    def give_back(self, user: object) -> None:
        with self._lock:
            self._users.discard(user)
            if not self._users and sys.getrecursionlimit() == self._raised:
                sys.setrecursionlimit(self._usual)


_HEADROOM = _Headroom()


def guarded(function: Callable[P, R]) -> Callable[P, R]:
    """For the functions through which users reach a pass or a back end."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        user = object()
        try:
            _HEADROOM.take(user)
            return function(*arguments, **keywords)
        except HCLError:
            raise
        except MemoryError as error:
            detail = f": {error}" if str(error) else ""
            raise OutOfMemoryError(f"there is not enough memory{detail}") from None
        except RecursionError as error:
            raise LimitError("this program nests too deeply; split it into stages") from error
        finally:
            _HEADROOM.give_back(user)

    return call
