"""Holds isl to the limits in `effort`, one thread at a time."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import islpy as isl

from hcl.passes.analysis import effort
from hcl.support.errors import ScheduleError
from hcl.support.source import Location

_CONTEXT = isl.DEFAULT_CONTEXT
# isl has one context, and so one count of operations.
_LOCK = threading.RLock()
os.register_at_fork(
    before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
)
# What the thread that holds the lock is asking, outermost first.
_REQUESTS: list[effort.Request] = []


class TooComplexError(ScheduleError):
    """isl ran out of its operation budget."""


@contextmanager
def budget(task: str, loc: Location | None = None) -> Iterator[None]:
    """All use of isl happens inside this, so that nothing can hang. An inner one adds nothing."""
    with _LOCK:
        depth = len(_REQUESTS)
        try:
            if not depth:
                _CONTEXT.reset_operations()
            _REQUESTS.append(_REQUESTS[0] if depth else effort.Request())
            next_question()
            yield
        except isl.Error as error:
            if not _is_spent():
                raise
            raise TooComplexError(
                f"the indices are too intricate to {task}; simplify them, or use fewer "
                "fuses and splits on this stage",
                loc,
            ) from error
        finally:
            next_question()
            del _REQUESTS[depth:]
            if not depth:
                _CONTEXT.set_max_operations(0)


def next_question() -> None:
    """Charges for the last question if it was hard, and sets the limit of the next."""
    if not _REQUESTS:
        return
    # isl does not tell its count, only whether that has reached a limit.
    for spent in range(0, effort.MAX_OPERATIONS_FOR_A_QUESTION + 1, effort.EASY_OPERATIONS):
        _CONTEXT.set_max_operations(spent + effort.EASY_OPERATIONS)
        if not _is_spent():
            break
    _REQUESTS[0].charge(spent)
    _CONTEXT.reset_operations()
    _CONTEXT.set_max_operations(_REQUESTS[0].next_limit())


def _is_spent() -> bool:
    try:
        isl.Val.one(_CONTEXT)
    except isl.Error:
        return True
    return False
