"""Buffers: arrays known by id. A name is a label for people and may repeat."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hcl.ir.expr import Node
from hcl.ir.types import Type
from hcl.support.source import Location

if TYPE_CHECKING:
    from hcl.ir.storage import Cells

KINDS = ("tensor", "copy", "reuse", "write", "tile", "fifo", "temporary")
# "chip" is on-chip memory whose kind the banks have yet to decide.
SPACES = ("host", "dram", "port", "chip", "bram", "uram", "lutram", "register", "scratchpad")
BANKINGS = ("complete", "block", "cyclic")


@dataclass(frozen=True, slots=True)
class Banking:
    """How dimension `dim` (from 0) is spread over `factor` banks."""

    kind: str
    dim: int
    factor: int


@dataclass(frozen=True, slots=True)
class Buffer(Node):
    id: int
    name: str
    dtype: Type
    shape: tuple[int, ...]
    kind: str = "tensor"
    # For a copy or a reuse buffer, the user's tensor that it stands for.
    origin: int | None = None
    # None until placement has run.
    space: str | None = None
    banking: tuple[Banking, ...] = ()
    # The elements of a read-only buffer, laid out as `storage` describes.
    data: bytes | None = field(default=None, repr=False)
    # A parameter that repeats an earlier one, so that callers may leave it out.
    optional: bool = False
    # For a FIFO, the elements that it holds at once; its shape bounds all that pass through.
    # For a buffer in DRAM, 1 if the device reaches it as a stream, in order.
    # In a scratchpad, the slots that its Alloc takes in turn: 2 for double buffering.
    depth: int = 0
    # The byte of the scratchpad at which it starts, once that is allocated.
    address: int | None = None
    # What a call passes for a parameter that it leaves out: a network's weights. They are no part
    # of the program's text, in which this is a parameter like any other.
    bound: Cells | None = field(default=None, compare=False, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def root(self) -> int:
        """The id of the user's tensor whose elements this buffer holds."""
        return self.id if self.origin is None else self.origin

    @property
    def banks(self) -> int:
        return math.prod(banking.factor for banking in self.banking)

    @property
    def bank_shape(self) -> tuple[int, ...]:
        factors = {banking.dim: banking.factor for banking in self.banking}
        return tuple(-(-extent // factors.get(dim, 1)) for dim, extent in enumerate(self.shape))

    def derived(
        self, new_id: int, name: str, kind: str, shape: tuple[int, ...], loc: Location | None
    ) -> Buffer:
        """A buffer for some of these elements, close to the statements that use this one."""
        space = self.space and ("host" if self.space == "host" else "chip")
        return Buffer(new_id, name, self.dtype, shape, kind, self.root, space, loc=loc)
