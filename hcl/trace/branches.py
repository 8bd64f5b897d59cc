"""A chain of `if_`, `elif_` and `else_`, which becomes IR when the block around it ends."""

from __future__ import annotations

from dataclasses import dataclass, field

from hcl.ir.expr import Expr
from hcl.ir.module import Ids
from hcl.ir.stmt import Block, Break, If, Stage
from hcl.support.source import Location

_LONGEST_NESTED_CHAIN = 12


@dataclass(frozen=True, slots=True)
class Branch:
    # The statements that its condition needs.
    setup: Block
    condition: Expr
    body: Block
    loc: Location | None
    # The condition as it was traced.
    traced: Expr


@dataclass(eq=False)
class Branches:
    branches: list[Branch] = field(default_factory=list)
    otherwise: Block | None = None

    def build(self, ids: Ids) -> Block:
        result = self.otherwise or ()
        if len(self.branches) <= _LONGEST_NESTED_CHAIN:
            for each in reversed(self.branches):
                result = (*each.setup, If(each.condition, each.body, result, loc=each.loc))
            return result
        # A long chain stays flat, each branch jumping past the rest.
        done = ids.fresh()
        tests = (
            (*each.setup, If(each.condition, (*each.body, Break(done)), loc=each.loc))
            for each in self.branches
        )
        return (Stage(done, "", (*(stmt for test in tests for stmt in test), *result)),)
