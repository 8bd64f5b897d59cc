"""Weighted means of 16-bit values in 16-bit lanes, although their sums need more.

With H the sum of the values shifted right by k, and q = 2^k // d, the quotient of the sum S is
q H + (S - d q H) // d. What is left to divide is small, so every step may wrap.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, reduce

from hcl.codegen.llvm.builder import Builder, Val
from hcl.ir import expr as e
from hcl.ir.types import UInt, is_integer

_HALF_WORD = UInt(16)


@dataclass(frozen=True, slots=True)
class Mean:
    values: list[e.Expr]
    weights: list[int]
    bias: int
    divisor: int
    shift: int

    def emit(self, b: Builder, values: list[Val]) -> Val:
        def total(terms: list[Val]) -> Val:
            pairs = zip(terms, self.weights, strict=True)
            weighed = (term if k == 1 else b.op("mul", term, k) for term, k in pairs)
            return reduce(partial(b.op, "add"), weighed)

        high = total([b.op("lshr", value, self.shift) for value in values])
        most = b.op("mul", high, (1 << self.shift) // self.divisor)
        rest = b.op("sub", b.op("add", total(values), self.bias), b.op("mul", most, self.divisor))
        return b.op("add", most, b.op("udiv", rest, self.divisor))


def as_mean(expr: e.Binary) -> Mean | None:
    if not (isinstance(expr.rhs, e.Const) and is_integer(expr.dtype) and expr.dtype.bits == 32):
        return None
    amount, top = int(expr.rhs.value), _HALF_WORD.highest
    if expr.op == "shr" and 0 < amount < _HALF_WORD.bits:
        divisor = 1 << amount
    elif expr.op in ("div", "floordiv") and 1 < amount <= top:
        divisor = amount
    else:
        return None
    values, weights, bias, pending = [], [], 0, [(expr.lhs, 1)]
    while pending:
        node, weight = pending.pop()
        match node:
            case e.Binary("add", lhs, rhs):
                pending += [(rhs, weight), (lhs, weight)]
            case e.Binary("mul", e.Const(int(k)), term) | e.Binary("mul", term, e.Const(int(k))):
                pending.append((term, weight * k))
            case e.Const(int(k)) if k * weight >= 0:
                bias += k * weight
            case e.Cast(value) if value.dtype == _HALF_WORD and weight > 0:
                values.append(value)
                weights.append(weight)
            case _:
                return None
    count = sum(weights)
    if not values or count * top + bias > min(divisor * (top + 1) - 1, expr.dtype.highest):
        return None
    for shift in range(1, _HALF_WORD.bits):
        unit = 1 << shift
        if count * (unit % divisor * (top >> shift) + unit - 1) + bias <= top:
            return Mean(values, weights, bias, divisor, shift)
    return None
