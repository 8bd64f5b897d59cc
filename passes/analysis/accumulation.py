"""Recognises reduction updates, `A[i] = A[i] op term`, whose steps may run in any order."""

from __future__ import annotations

import math
from dataclasses import dataclass

from hcl.ir import make
from hcl.ir.arithmetic import wrap
from hcl.ir.expr import Binary, Cast, Const, Expr, Load, Unary
from hcl.ir.stmt import Store
from hcl.ir.types import Float, Type
from hcl.ir.walk import subexpressions

_MODULAR = frozenset({"add", "mul", "and", "or", "xor"})


@dataclass(frozen=True, slots=True)
class Accumulation:
    op: str
    # The term, cast to the buffer's type.
    term: Expr


def identity(op: str, dtype: Type) -> Const:
    """Returns the identity element of `op`, such as 0 for a sum."""
    if isinstance(dtype, Float):
        return Const({"add": -0.0, "mul": 1.0, "min": math.inf, "max": -math.inf}[op], dtype)
    values = {"mul": 1, "and": -1, "min": dtype.highest, "max": dtype.lowest}
    return Const(wrap(values.get(op, 0), dtype), dtype)


def accumulation(store: Store) -> Accumulation | None:
    """Matches an update. Reordering one is exact, except for a float sum or product."""
    dtype = store.value.dtype
    update = _strip_lossless_casts(store.value, dtype)
    if not isinstance(update, Binary):
        return None
    op = "add" if update.op == "sub" else update.op
    if op not in _MODULAR and not (op in ("min", "max") and update.dtype == dtype):
        return None
    if not isinstance(dtype, Float):
        saturates_or_rounds = dtype.overflow != "wrap" or (op == "mul" and dtype.fracs)
        if saturates_or_rounds and op in _MODULAR:
            return None
    own = Load(store.buffer, store.indices, dtype)
    if _strip_lossless_casts(update.lhs, dtype) == own:
        term = Unary(update.rhs, "neg") if update.op == "sub" else update.rhs
    elif update.op != "sub" and _strip_lossless_casts(update.rhs, dtype) == own:
        term = update.lhs
    else:
        return None
    if any(expr == own for expr in subexpressions(term)):
        return None
    return Accumulation(op, make.cast(term, dtype))


def _strip_lossless_casts(expr: Expr, dtype: Type) -> Expr:
    """Looks through casts that keep all the bits of `dtype`."""

    def keeps(other: Type) -> bool:
        if isinstance(dtype, Float) or isinstance(other, Float):
            return False
        return other.fracs == dtype.fracs and other.bits >= dtype.bits and other.overflow == "wrap"

    while isinstance(expr, Cast) and keeps(expr.dtype) and keeps(expr.value.dtype):
        expr = expr.value
    return expr
