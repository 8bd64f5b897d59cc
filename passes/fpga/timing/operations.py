"""The nodes of a basic block's dataflow graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from hcl.ir.buffer import Buffer
from hcl.ir.expr import Expr
from hcl.passes.analysis.linear import Linear
from hcl.passes.fpga.timing.costs import Cost

Address: TypeAlias = tuple[Linear, ...]
# The conditions of the branches around an operation, outermost first, with the arm taken.
Path: TypeAlias = tuple[tuple[Expr, bool], ...]


@dataclass(eq=False, slots=True)
class Operation:
    cost: Cost
    inputs: tuple[Operation, ...]
    # For a sum of integers, its width. Synthesis may reassociate these.
    sum_bits: int = 0
    # For a memory access:
    buffer: Buffer | None = None
    address: Address = ()
    is_write: bool = False
    path: Path = ()
    # Whether the element stays in a register while the loop runs, and so takes no port.
    is_held: bool = False
    # Operations that end before this one starts, or in its first cycle.
    after: tuple[Operation, ...] = ()


def may_alias(a: Address, b: Address) -> bool:
    return not any(
        x.constant != y.constant and (x.terms == y.terms or x.symbolic == y.symbolic)
        for x, y in zip(a, b, strict=True)
    )


def moving_part(address: Address) -> Hashable:
    return tuple(index.symbolic for index in address)


def are_exclusive(one: Path, other: Path) -> bool:
    return any((condition, not holds) in other for condition, holds in one)


def present(operations: Iterable[Operation | None]) -> tuple[Operation, ...]:
    return tuple(operation for operation in operations if operation is not None)


def flattened(address: Address, shape: Iterable[int]) -> Linear:
    """The row-major position of an element."""
    position = Linear()
    for index, extent in zip(address, shape, strict=True):
        position = position * extent + index
    return position
