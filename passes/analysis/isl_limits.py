"""Limits the work of isl. It counts operations, not time, so every machine refuses alike.

A query is one computation on sets. A request is all the queries inside one `sets.budget`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from hcl.ir.module import Module
from hcl.support.limits import (
    MAX_OPERATIONS_FOR_A_QUESTION,
    MAX_OPERATIONS_FOR_A_REQUEST,
    MAX_OPERATIONS_FOR_A_STAGE,
    MAX_OPERATIONS_IN_ALL,
    MAX_QUESTIONS_FOR_A_REQUEST,
)

# A query below this count is not charged. Nearly all queries of real programs are below it.
FREE_OPERATIONS = 20_000


@dataclass(slots=True)
class _Budget:
    operations: int


# Each thread has its own budget, so one thread's build cannot cause a refusal in another.
_SHARED: ContextVar[_Budget | None] = ContextVar("isl_budget", default=None)


@contextmanager
def shared_isl_budget(module: Module) -> Iterator[None]:
    """Makes all requests inside the block share one budget. An outer one stays in force."""
    total = MAX_OPERATIONS_IN_ALL + MAX_OPERATIONS_FOR_A_STAGE * len(module.stages)
    token = _SHARED.set(_SHARED.get() or _Budget(total))
    try:
        yield
    finally:
        _SHARED.reset(token)


class Request:
    def __init__(self) -> None:
        self._own = _Budget(MAX_OPERATIONS_FOR_A_REQUEST)
        self._shared = _SHARED.get() or _Budget(MAX_OPERATIONS_IN_ALL)
        self._queries_left = MAX_QUESTIONS_FOR_A_REQUEST

    def next_limit(self) -> int:
        """Returns the limit for the next query. It is at least 1, since 0 means no limit."""
        self._queries_left -= 1
        left = max(min(self._own.operations, self._shared.operations), 0)
        limit = min(FREE_OPERATIONS + left, MAX_OPERATIONS_FOR_A_QUESTION)
        return limit if self._queries_left >= 0 else 1

    def charge(self, operations: int) -> None:
        self._own.operations -= operations
        self._shared.operations -= operations
