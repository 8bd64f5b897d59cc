"""How much arithmetic a run did for its traffic, beside what the device could do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from hcl.ir import expr as e
from hcl.ir import stmt as s
from hcl.ir.types import INDEX
from hcl.ir.walk import subexpressions
from hcl.report.rows import Row


class Work(NamedTuple):
    operations: int
    bytes: int
    cycles: int


def count_operations(stmt: s.Stmt) -> int:
    """The arithmetic on data in a statement's own value. Both arms of a `select` count."""
    if not isinstance(stmt, (s.Store, s.Let, s.Push)):
        return 0
    nodes = subexpressions(stmt.value)
    return sum(isinstance(x, (e.Binary, e.Unary)) and x.dtype != INDEX for x in nodes)


def roofline(work: Work, bytes_per_cycle: float, peaks: Mapping[str, int]) -> Row:
    """`peaks` are the operations that each kind of hardware can do in a cycle."""
    return {**work._asdict(), "bytes_per_cycle": round(bytes_per_cycle, 6), "peaks": dict(peaks)}
