"""How much work isl may do. It is counted in isl's operations, so no clock decides a refusal."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from hcl.ir.module import Module
from hcl.support.limits import MAX_OPERATIONS_FOR_A_QUESTION as MAX_OPERATIONS_FOR_A_QUESTION
from hcl.support.limits import (
    MAX_OPERATIONS_FOR_A_REQUEST,
    MAX_OPERATIONS_FOR_A_STAGE,
    MAX_OPERATIONS_IN_ALL,
    MAX_QUESTIONS_FOR_A_REQUEST,
)

# Nearly every question of a real program takes fewer operations than this, and then they are free.
EASY_OPERATIONS = 20_000


@dataclass(slots=True)
class Allowance:
    operations: int


# Each thread has its own, so what one builds never changes what another is refused.
_SHARED: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def bounded_effort(module: Module) -> Iterator[None]:
    """The requests made inside share one allowance. An outer one stays in force."""
    total = MAX_OPERATIONS_IN_ALL + MAX_OPERATIONS_FOR_A_STAGE * len(module.stages)
    token = _SHARED.set(_SHARED.get() or Allowance(total))
    try:
        yield
    finally:
        _SHARED.reset(token)


class Request:
    def __init__(self) -> None:
        self._own = Allowance(MAX_OPERATIONS_FOR_A_REQUEST)
        self._shared = _SHARED.get() or Allowance(MAX_OPERATIONS_IN_ALL)
        self._questions = MAX_QUESTIONS_FOR_A_REQUEST

    def next_limit(self) -> int:
        """The operations that one more question may take. To isl, 0 would mean any number."""
        self._questions -= 1
        left = max(min(self._own.operations, self._shared.operations), 0)
        limit = min(EASY_OPERATIONS + left, MAX_OPERATIONS_FOR_A_QUESTION)
        return limit if self._questions >= 0 else 1

    def charge(self, operations: int) -> None:
        self._own.operations -= operations
        self._shared.operations -= operations
