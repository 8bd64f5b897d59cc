"""Statements and hints that only this back end puts in the IR, on the way to text."""

from __future__ import annotations

from dataclasses import dataclass

from hcl.ir.stmt import Alloc, Hint, Marker, Stage

# A stage that is a function for the sake of dataflow. Unlike an outlined one, it is never shared.
TASK = Hint("task")
# A pipeline that goes on while its input is empty. One that stalls would hold back results, for
# which the stage that feeds it may be waiting.
FLUSH = Hint("flush")


@dataclass(frozen=True, slots=True)
class TwoWriters(Alloc):
    """A memory that should be able to write through both of its ports at once."""


@dataclass(frozen=True, slots=True)
class Dataflow(Marker):
    """Overlaps the calls in the rest of its block."""


@dataclass(frozen=True, slots=True)
class Remark(Marker):
    text: str


@dataclass(frozen=True, slots=True)
class Unused(Marker):
    """Follows the Alloc or Let with this id, which nothing reads: compilers would warn of it."""

    id: int


def is_function(stage: Stage) -> bool:
    return any(hint.kind in ("outline", TASK.kind) for hint in stage.hints)
