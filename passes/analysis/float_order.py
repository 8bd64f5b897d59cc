"""Finds the float sums and products whose rounding depends on the order of their steps.

A reduction such as `hcl.sum` may take its steps in any order. A loop written with `+=` keeps the
order in which it was written, unless the user's own schedule call changes it.
"""

from __future__ import annotations

from hcl.ir.module import Module
from hcl.ir.stmt import For, Stmt, Store
from hcl.ir.types import Float
from hcl.ir.walk import variables
from hcl.passes.analysis.accesses import collect_accesses
from hcl.passes.analysis.accumulation import accumulation


def is_rounded_accumulation(stmt: Stmt | None) -> bool:
    """Whether this is a step of a float sum or product. Minima and maxima do not round."""
    if not isinstance(stmt, Store) or not isinstance(stmt.value.dtype, Float):
        return False
    return (update := accumulation(stmt)) is not None and update.op in ("add", "mul")


def ordered_accumulators(module: Module, *, strict: bool = False) -> frozenset[int]:
    """The buffers whose float sums and products no automatic schedule may reorder or fuse.

    With `strict`, that includes the accumulators of reductions.
    """
    ordered = set()
    for access in collect_accesses(module.body):
        if access.is_write and access.accumulates and is_rounded_accumulation(access.statement):
            subscripts = variables(*access.indices)
            loops = access.context.loops[access.private_depth :]
            steps = [loop for loop in loops if loop.id not in subscripts]
            if strict or not steps or not all(isinstance(f, For) and f.reduction for f in steps):
                ordered.add(access.buffer)
    return frozenset(ordered)
