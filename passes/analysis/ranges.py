"""Interval analysis: bounds the raw value of integer and fixed-point expressions.

The bounds ignore guards.
"""

from __future__ import annotations

from typing import TypeAlias

from hcl.ir import expr as e
from hcl.ir.stmt import Block, For, Let
from hcl.ir.types import INDEX, Float, Type, bits_for
from hcl.ir.walk import walk
from hcl.passes.analysis.linear import linearize

Span: TypeAlias = tuple[int, int]


def span_of(dtype: Type) -> Span:
    return dtype.lowest, dtype.highest


def within(span: Span, outer: Span) -> bool:
    return outer[0] <= span[0] and span[1] <= outer[1]


def hull(*spans: Span) -> Span:
    lows, highs = zip(*spans, strict=True)
    return min(lows), max(highs)


def magnitude(span: Span) -> int:
    return max(-span[0], span[1])


def binary_span(op: str, a: Span, b: Span, bits: int) -> Span:
    """Bounds on the result of an operator before it wraps to `bits`."""
    match op:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "mul":
            products = [x * y for x in a for y in b]
            return min(products), max(products)
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "div" | "floordiv" if b[0] > 0:
            round_up = op == "div"
            quotients = [-(-x // y) if round_up and x < 0 else x // y for x in a for y in b]
            return min(quotients), max(quotients)
        case "div" | "floordiv":
            return 0 if min(a[0], b[0]) >= 0 else -magnitude(a), magnitude(a)
        case "rem":
            most = max(magnitude(b) - 1, 0)
            return max(min(a[0], 0), -most), min(max(a[1], 0), most)
        case "mod":
            return min(b[0] + 1, 0), max(b[1] - 1, 0)
        case "shl" | "shr":
            counts = b if within(b, (0, bits)) else (0, bits)
            results = [x << n if op == "shl" else x >> n for x in a for n in counts]
            return min(results), max(results)
        case "and" if max(a[0], b[0]) >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
    low, high = hull(a, b)
    limit = 1 << (bits_for(low, high, signed=True) - 1)
    return -limit if low < 0 else 0, limit - 1


class Ranges:
    """The intervals of a block's loops and Lets. Other variables span their whole type."""

    def __init__(self, block: Block = ()) -> None:
        self._variables: dict[int, Span] = {}
        # Keyed by `id(expr)`. The entry keeps the node alive, so that its id is not reused.
        self._known: dict[int, tuple[e.Expr, Span]] = {}
        for stmt in walk(block):
            if isinstance(stmt, For):
                first, last = self.of(stmt.start)[0], self.of(stmt.stop)[1] - 1
                self._variables[stmt.id] = first, max(first, last)
            elif isinstance(stmt, Let) and not isinstance(stmt.value.dtype, Float):
                self._variables[stmt.id] = self.of(stmt.value)

    def assume(self, variable: int, span: Span) -> None:
        """Sets the interval of a variable that the block does not define."""
        self._variables[variable] = span

    def of(self, expr: e.Expr) -> Span:
        if (known := self._known.get(id(expr))) is None:
            span, dtype = self.before_wrapping(expr), expr.dtype
            fits = dtype.lowest <= span[0] and span[1] <= dtype.highest
            known = self._known[id(expr)] = expr, span if fits else span_of(dtype)
        return known[1]

    def extent(self, loop: For) -> Span:
        """The fewest and the most iterations of a loop, unless a Break ends it early."""
        if loop.extent is not None:
            return loop.extent, loop.extent
        apart = binary_span("sub", self.of(loop.stop), self.of(loop.start), INDEX.bits)
        # Bounds that move together, as `i` and `i + 3` do, cancel in their difference.
        together = self.of((linearize(loop.stop) - linearize(loop.start)).expr())
        return max(apart[0], together[0], 0), max(min(apart[1], together[1]), 0)

    def max_extent(self, loop: For) -> int:
        return self.extent(loop)[1]

    def wraps(self, expr: e.Expr) -> bool:
        return not within(self.before_wrapping(expr), span_of(expr.dtype))

    def before_wrapping(self, expr: e.Expr) -> Span:
        dtype = expr.dtype
        match expr:
            case e.Const(value):
                return int(value), int(value)
            case e.Parameter():
                return expr.span or span_of(dtype)
            case e.Var():
                return self._variables.get(expr.id) or span_of(dtype)
            case e.Binary(op, lhs, rhs):
                return binary_span(op, self.of(lhs), self.of(rhs), dtype.bits)
            case e.Checked(value, extent):
                low, high = (min(max(end, 0), max(extent - 1, 0)) for end in self.of(value))
                return low, high
            case e.Select(_, if_true, if_false):
                return hull(self.of(if_true), self.of(if_false))
            case e.Bitcast(value) if not isinstance(value.dtype, Float):
                return self.of(value)
            case e.Cast(value) if not isinstance(value.dtype, Float):
                low, high = self.of(value)
                places = dtype.fracs - value.dtype.fracs
                if places >= 0:
                    return low << places, high << places
                return low >> -places, (high >> -places) + (dtype.rounding not in (None, "down"))
            case e.Unary(value, op):
                low, high = self.of(value)
                return {
                    "neg": (-high, -low),
                    "not": (~high, ~low),
                    "abs": (max(low, -high, 0), magnitude((low, high))),
                    "popcount": (0, dtype.bits),
                }.get(op) or span_of(dtype)
        return span_of(dtype)
