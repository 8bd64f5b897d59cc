"""The table of rules. A rule takes an `Op` and then the arguments of PyTorch's operation.

It returns a function of an element's indices, a formula or a tensor, or a tuple of such.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

from hcl.ir.types import Type
from hcl.ops.arguments import Shape
from hcl.ops.stages import Formula
from hcl.pytorch.memory import Memory
from hcl.pytorch.origins import Origin, target_name
from hcl.pytorch.values import Layout, Lazy, Work

F = TypeVar("F", bound=Callable[..., Any])


class Kind(Enum):
    # Only remaps indices, and reads each element at most once.
    VIEW = auto()
    # Reads only the element at the same index, so it can fuse into the sum that produces it.
    POINTWISE = auto()
    # Any other formula without a sum.
    FORMULA = auto()
    SUM = auto()
    # Makes stages of its own.
    STAGES = auto()


@dataclass
class Op:
    """One node of the graph. Shape and type are those of its first result."""

    node: Any
    origin: Origin
    memory: Memory
    shape: Shape
    dtype: Type
    # Set by a rule whose result needs a different layout from its first operand's.
    layout: Layout | None = None
    divides: bool = False

    def name(self) -> str:
        return self.memory.stage_name(self.origin)


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    kind: Kind
    # Whether it takes the operation as it is, though PyTorch could decompose it.
    whole: bool


_RULES: dict[str, Rule] = {}


def rule(names: str, kind: Kind, *, whole: bool = False) -> Callable[[F], F]:
    """A name such as `max.dim` is one overload, and one such as `add` is all the others."""

    def register(function: F) -> F:
        _RULES.update(dict.fromkeys(names.split(), Rule(function, kind, whole)))
        return function

    return register


def rule_for(target: Any) -> Rule | None:
    if getattr(target, "namespace", None) not in ("aten", "prims") or target._schema.is_mutable:
        return None
    name = target_name(target)
    return _RULES.get(name) or _RULES.get(name.partition(".")[0])


def stored(op: Op, formula: Formula, like: Lazy) -> Lazy:
    """Stores a sum at once, for an operation that reads it again."""
    layout = like.layout if like.rank == len(formula.shape) else None
    work = Work([op.origin], op.origin, is_view=False)
    return Lazy(op.memory, formula.shape, formula.body, formula.dtype, layout, work).in_memory()


def dimension(dim: int, of: Lazy) -> int:
    """PyTorch lets a scalar's dimension be 0 or -1."""
    return dim % max(of.rank, 1)
