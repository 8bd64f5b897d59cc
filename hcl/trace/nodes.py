"""Nodes that exist only while tracing.

A traced expression is a graph of IR nodes and these, shared wherever Python shares them.
It reads nothing until a statement uses it; `flatten` then turns it into IR. Each node has the time
at which Python made it, so that `checks.order` can tell whether that delay changes its value.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hcl.ir.buffer import Buffer
from hcl.ir.expr import Expr
from hcl.ir.types import INDEX, Type
from hcl.support.source import Location
from hcl.trace.keys import Key

# A clock that orders the events of tracing.
tick = itertools.count(1).__next__


@dataclass(eq=False, slots=True)
class Storage:
    """The memory behind a tensor. Each trace gives it a buffer id."""

    key: Key
    name: str
    dtype: Type
    shape: tuple[int, ...]
    loc: Location | None
    data: bytes | None = None
    is_placeholder: bool = False
    # Whether nobody named its type, so that a store which would lose something is refused.
    is_inferred: bool = False
    # For the stage graph: the StageHandle that stands for the caller, or for the constant.
    first_writer: Any = None
    # How often the program has asked for the name. A `def_` that does is traced for each name.
    name_reads: int = 0

    def buffer(self, buffer_id: int) -> Buffer:
        return Buffer(buffer_id, self.name, self.dtype, self.shape, data=self.data, loc=self.loc)


class _Traced(Expr):
    """Compared by identity, unlike IR nodes: two loops named x are two variables."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)


@dataclass(frozen=True, slots=True, eq=False)
class Symbol(_Traced):
    """A loop variable or a parameter, which has a value only inside its loop or function."""

    name: str
    dtype: Type = INDEX
    time: int = field(default_factory=tick, kw_only=True)


@dataclass(frozen=True, slots=True, eq=False)
class Read(_Traced):
    storage: Storage
    indices: tuple[Expr, ...]
    # Whether it is known to be in range wherever it is evaluated.
    is_safe: bool
    time: int = field(default_factory=tick, kw_only=True)
    # Expressions that depend on only some of its bits, such as its fields, with a mask of those.
    parts: list[tuple[Expr, int]] = field(default_factory=list, kw_only=True, repr=False)

    @property
    def dtype(self) -> Type:
        return self.storage.dtype

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.indices

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return replace(self, indices=tuple(operands))


@dataclass(frozen=True, slots=True, eq=False)
class Computed(_Traced):
    """A value that takes statements: a reduction or a call.

    `emit` records them, given the arguments and a one-element buffer for the result.
    """

    name: str
    arguments: tuple[Expr, ...]
    emit: Callable[[Storage, Sequence[Expr]], None]
    dtype: Type = INDEX
    # Whether its statements may print, assert, or write to a tensor that outlives them.
    has_effects: bool = field(default=False, kw_only=True)
    # The variables that its statements use, besides those in the arguments.
    symbols: frozenset[Expr] = field(default=frozenset(), kw_only=True)
    time: int = field(default_factory=tick, kw_only=True)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return replace(self, arguments=tuple(operands))


def operands_first(roots: Sequence[Expr]) -> list[Expr]:
    """Each node of a graph once, after its operands."""
    order: list[Expr] = []
    seen: set[int] = set()
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, is_finished = pending.pop()
        if is_finished:
            order.append(node)
        elif id(node) not in seen:
            seen.add(id(node))
            pending.append((node, True))
            pending.extend((operand, False) for operand in reversed(node.operands))
    return order
