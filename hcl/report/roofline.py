"""How much arithmetic a run did for its traffic, beside what the device could do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from hcl.report.rows import Row


class Work(NamedTuple):
    operations: int
    bytes: int
    cycles: int


def roofline(work: Work, bytes_per_cycle: float, peaks: Mapping[str, int]) -> Row:
    """`peaks` are the operations that each kind of hardware can do in a cycle."""
    return {**work._asdict(), "bytes_per_cycle": round(bytes_per_cycle, 6), "peaks": dict(peaks)}
