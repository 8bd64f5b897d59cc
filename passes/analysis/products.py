"""Matches sums of 16-bit products, for which most vector units have a pairwise multiply-add."""

from __future__ import annotations

from hcl.ir import expr as e
from hcl.ir.stmt import Store
from hcl.ir.types import Int, is_integer
from hcl.ir.walk import is_pure, subexpressions
from hcl.passes.analysis.accumulation import accumulation
from hcl.passes.analysis.ranges import Ranges, span_of, within

INT16 = Int(16)


def narrow_factors(store: Store, ranges: Ranges) -> list[e.Expr] | None:
    """The two factors, if the store adds their exact product to a 32-bit word."""
    dtype, update = store.value.dtype, accumulation(store)
    if not is_integer(dtype) or dtype.bits != 32 or not is_pure(*store.indices):
        return None
    if update is None or update.op != "add":
        return None
    term = _without_extensions(update.term, ranges)
    if not (isinstance(term, e.Binary) and term.op == "mul") or ranges.wraps(term):
        return None
    loads = (expr for expr in subexpressions(term) if isinstance(expr, e.Load))
    factors = [_without_extensions(factor, ranges) for factor in term.operands]
    fits = all(within(ranges.of(factor), span_of(INT16)) for factor in factors)
    return factors if fits and all(load.buffer != store.buffer for load in loads) else None


def _without_extensions(expr: e.Expr, ranges: Ranges) -> e.Expr:
    while isinstance(expr, e.Cast) and is_integer(expr.value.dtype) and not ranges.wraps(expr):
        expr = expr.value
    return expr
