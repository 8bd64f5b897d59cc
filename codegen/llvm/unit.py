"""What the functions of one module share while they are emitted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from hcl.codegen.llvm.abi import Program
from hcl.codegen.llvm.polling import Polls, plan_polls
from hcl.codegen.llvm.processor import Processor, chosen_processor
from hcl.ir import make
from hcl.ir.buffer import Buffer
from hcl.ir.expr import Expr
from hcl.ir.module import Module
from hcl.ir.stmt import Let, Stmt
from hcl.ir.types import INDEX
from hcl.ir.walk import is_pure, may_fail, subexpressions, variables, walk
from hcl.passes.analysis.accesses import collect_accesses
from hcl.passes.analysis.linear import Linear, linearize
from hcl.passes.analysis.ranges import Ranges, magnitude

SMALL_INDEX = 1 << 50


@dataclass
class Unit:
    module: Module
    ranges: Ranges
    program: Program = field(default_factory=Program)
    declarations: set[str] = field(default_factory=set)
    definitions: list[str] = field(default_factory=list)
    # The number of the metadata for each list of them.
    loop_properties: dict[str, int] = field(default_factory=dict)
    # The vector loops, each with a buffer, whose stores bypass the cache.
    streamed: set[tuple[int, int]] = field(default_factory=set)
    processor: Processor = field(default_factory=chosen_processor)
    is_interruptible: bool = True
    # By the address of the indices, which are kept so that it stays theirs.
    _places: dict[tuple[int, tuple[int, ...]], tuple[object, Linear | None]] = field(
        default_factory=dict
    )

    @cached_property
    def polls(self) -> Polls:
        return plan_polls(self.module, self.ranges) if self.is_interruptible else Polls()

    def place(self, buffer: Buffer, indices: Sequence[Expr]) -> Linear | None:
        """An element's offset as a sum, if no term can fail or overflow.

        Each unrolled copy of an access asks again.
        """
        if (key := (id(indices), buffer.shape)) not in self._places:
            flat = make.row_major(indices, buffer.shape)
            place = linearize(flat) if flat.dtype == INDEX and is_pure(flat) else None
            if place is not None:
                sizes = (abs(k) * magnitude(self.ranges.of(atom)) for atom, k in place.terms)
                place = place if abs(place.constant) + sum(sizes) < SMALL_INDEX else None
            self._places[key] = indices, place
        return self._places[key][1]

    @cached_property
    def checked_lets(self) -> set[int]:
        """Those whose range rests on a run-time check, so holds only in the lanes that are on."""
        found: set[int] = set()
        for let in (stmt for stmt in walk(self.module.body) if isinstance(stmt, Let)):
            if any(map(may_fail, subexpressions(let.value))) or variables(let.value) & found:
                found.add(let.id)
        return found

    @cached_property
    def reductions(self) -> set[Stmt | None]:
        """The stores that some loop makes accumulate into one element again and again."""
        return {
            access.statement
            for access in collect_accesses(self.module.body)
            if access.is_write and access.accumulates
            if set(access.loop_ids[access.private_depth :]) - variables(*access.indices)
        }
