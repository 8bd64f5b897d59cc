"""Redoes integer and fixed-point arithmetic in the narrowest machine width with the same result.

The language widens at every operator, so a sum of nine 16-bit pixels passes through eight odd
widths. Range analysis and demanded-bits analysis let it run in one width. For a CPU that width is
rounded up to a register's, and hardware is costed at the exact width.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from hcl.ir import expr as e
from hcl.ir import make
from hcl.ir.arithmetic import wrap
from hcl.ir.module import Module
from hcl.ir.stmt import Block, Let, Stmt, Store
from hcl.ir.storage import cell_bits
from hcl.ir.types import BOOL, INDEX, FixedPoint, Float, Type, bits_for, fixed, integer
from hcl.ir.walk import map_expressions, rewrite, walk
from hcl.passes.analysis.accumulation import accumulation
from hcl.passes.analysis.ranges import Ranges, Span, hull

# The low bits of these results depend on the low bits of the operands alone.
MODULAR = frozenset({"add", "sub", "mul", "and", "or", "xor", "neg", "not"})


def narrow_widths(module: Module) -> Module:
    """`int32(int33(a) + int33(b))` becomes `a + b`."""
    return replace(module, body=Narrower(module.body, cell_bits).block(module.body))


def _raw_type(dtype: Type) -> Type:
    return integer(dtype.signed, dtype.bits) if isinstance(dtype, FixedPoint) else dtype


def _keeps_its_type(dtype: Type) -> bool:
    return isinstance(dtype, Float) or dtype in (BOOL, INDEX)


def is_plain_cast(expr: e.Expr) -> bool:
    """Whether an expression only shifts and wraps the raw bits of its operand."""
    if not isinstance(expr, (e.Cast, e.Bitcast)):
        return False
    if isinstance(expr.dtype, Float) or isinstance(expr.value.dtype, Float):
        return False
    default_modes = expr.dtype.rounding in (None, "down") and expr.dtype.overflow == "wrap"
    return default_modes or isinstance(expr, e.Bitcast)


class Narrower:
    """Narrows any part of `body`. `width` rounds a number of bits up to what a target has."""

    def __init__(self, body: Block, width: Callable[[int], int]) -> None:
        self._ranges, self._width = Ranges(body), width
        self._demanded: dict[int, int] = {}
        statements = list(walk(body))
        if any(isinstance(stmt, Let) for stmt in statements):
            # A dry run from the last use backwards learns how many bits of each Let are demanded.
            for stmt in reversed(statements):
                self._statement(stmt)

    def block(self, block: Block) -> Block:
        return rewrite(block, self._statement)

    def _machine_type(self, *spans: Span) -> Type:
        low, high = hull(*spans)
        return integer(low < 0, self._width(bits_for(low, high, low < 0)))

    def _statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, Let) and not _keeps_its_type(stmt.value.dtype):
            return replace(stmt, value=self._low_bits(stmt.value, self._let_type(stmt.var)))
        if isinstance(stmt, Store) and (update := accumulation(stmt)):
            # It stays recognisable, so that a vector loop can still reduce across its lanes.
            indices = tuple(map(self._same_type, stmt.indices))
            own = e.Load(stmt.buffer, indices, update.term.dtype)
            value = e.Binary(update.op, own, self._same_type(update.term))
            return Store(stmt.buffer, indices, value, loc=stmt.loc)
        return map_expressions(stmt, self._same_type)

    def _let_type(self, var: e.Var) -> Type:
        exact = self._machine_type(self._ranges.of(var))
        return integer(exact.signed, min(exact.bits, self._demanded.get(var.id, self._width(1))))

    def _exact(self, expr: e.Expr) -> e.Expr:
        """The same raw value, in a machine type."""
        return self._low_bits(expr, self._machine_type(self._ranges.of(expr)))

    def _same_type(self, expr: e.Expr) -> e.Expr:
        """The same value in the same type."""
        dtype = expr.dtype
        is_arithmetic = isinstance(expr, e.Binary) and expr.op not in e.BITWISE
        if isinstance(expr, (e.Const, e.Load)) or (
            _keeps_its_type(dtype)
            and not is_plain_cast(expr)
            and not (dtype == BOOL and is_arithmetic)
        ):
            return self._operator_unchanged(expr)
        bits = self._low_bits(expr, integer(dtype.signed, self._width(dtype.bits)))
        return make.bitcast(make.cast(bits, _raw_type(dtype)), dtype)

    def _operator_unchanged(self, expr: e.Expr) -> e.Expr:
        match expr:
            case e.Compare(op, lhs, rhs) if not _keeps_its_type(lhs.dtype):
                both = self._machine_type(self._ranges.of(lhs), self._ranges.of(rhs))
                return e.Compare(op, self._low_bits(lhs, both), self._low_bits(rhs, both))
            case e.Cast(value) if not _keeps_its_type(value.dtype):
                raw = self._exact(value)
                if value.dtype.fracs:
                    raw = e.Bitcast(raw, fixed(raw.dtype.signed, raw.dtype.bits, value.dtype.fracs))
                return e.Cast(raw, expr.dtype)
        return expr.with_operands([self._same_type(operand) for operand in expr.operands])

    def _low_bits(self, expr: e.Expr, target: Type) -> e.Expr:
        """An expression of machine type `target` that agrees with the raw value in all its bits."""
        if isinstance(expr, e.Const):
            return e.Const(wrap(int(expr.value), target), target)
        exact = self._machine_type(self._ranges.of(expr))
        work = exact if exact.bits < target.bits else target
        dtype = expr.dtype
        if type(expr) is e.Var and not _keeps_its_type(dtype):
            self._demanded[expr.id] = max(work.bits, self._demanded.get(expr.id, 0))
            result: e.Expr = e.Var(expr.id, self._let_type(expr))
        elif not self._can_retype(expr):
            result = make.bitcast(self._operator_unchanged(expr), _raw_type(dtype))
        elif dtype.bits < work.bits and self._ranges.wraps(expr):
            result = make.cast(self._before_wrapping(expr, work), _raw_type(dtype))
        else:
            result = make.cast(self._before_wrapping(expr, work), work)
        return make.cast(result, target)

    def _can_retype(self, expr: e.Expr) -> bool:
        if is_plain_cast(expr):
            return True
        if isinstance(expr, e.Unary) and expr.op in ("popcount", "reverse"):
            return False
        return isinstance(expr, (e.Binary, e.Unary, e.Select)) and expr.dtype != INDEX

    def _before_wrapping(self, expr: e.Expr, work: Type) -> e.Expr:
        """An integer whose low `work.bits` bits are those of the operator's exact result."""
        match expr:
            case e.Select(condition, if_true, if_false):
                arms = self._low_bits(if_true, work), self._low_bits(if_false, work)
                return e.Select(self._same_type(condition), *arms)
            case e.Bitcast(value):
                return self._low_bits(value, work)
            case e.Cast(value):
                places = expr.dtype.fracs - value.dtype.fracs
                if places >= 0:
                    return make.binary("shl", self._low_bits(value, work), e.Const(places))
                return make.binary("shr", self._exact(value), e.Const(-places))
            case e.Binary("shl", lhs, rhs):
                return e.Binary("shl", self._low_bits(lhs, work), self._exact(rhs))
            case e.Binary("shr", lhs, rhs):
                return e.Binary("shr", self._exact(lhs), self._exact(rhs))
            case e.Binary(op=op) | e.Unary(op=op) if op not in MODULAR:
                spans = map(self._ranges.of, expr.operands)
                work = self._machine_type(*spans, self._ranges.before_wrapping(expr))
        return expr.with_operands([self._low_bits(operand, work) for operand in expr.operands])
