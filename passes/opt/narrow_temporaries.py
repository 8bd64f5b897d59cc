"""Narrows the accumulators of reductions to the low bits that their users demand.

A sum of Int(32) products is traced with an accumulator that holds it exactly. If the sum is only
stored to an Int(32), the high bits are never seen, and a 32-bit accumulator gives the same result:

    sum: int70; sum += int70(a * b); C[i] = int32(sum)
    ->  sum: int32; sum += int32(a * b); C[i] = sum

This runs before scheduling, so that partial sums, tiles and cost models see the narrow type.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from hcl.ir import expr as e
from hcl.ir import make
from hcl.ir.stmt import Alloc, Block, Call, Func, Let, Pop, Stmt, Store, Transfer
from hcl.ir.types import INDEX, FixedPoint, Float, Type, fixed, integer
from hcl.ir.walk import buffers_used, expressions, rewrite, rewrite_expressions, walk
from hcl.passes.analysis.accumulation import accumulation
from hcl.passes.opt.narrow import MODULAR, is_plain_cast

# No accumulator gets fewer bits than this before the binary point.
_LEAST_WHOLE_BITS = 32


def narrow_temporaries(body: Block) -> Block:
    statements = list(walk(body))
    if not (wide := _wide_temporaries(statements)):
        return body
    demanded = _demanded_bits(statements, wide)
    types = {
        buffer: fixed(True, bits, t.fracs) if isinstance(t, FixedPoint) else integer(True, bits)
        for buffer, t in wide.items()
        if (bits := demanded[buffer]) < t.bits
    }

    def read(expr: e.Expr) -> e.Expr:
        match expr:
            case e.Load(buffer) if buffer in types:
                return e.Cast(replace(expr, dtype=types[buffer]), expr.dtype)
            case e.Cast(e.Cast(e.Load(buffer) as load)) if load.dtype == types.get(buffer):
                if expr.value.dtype == wide[buffer]:
                    return make.cast(load, expr.dtype)
        return expr

    def write(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Alloc) and stmt.buffer.id in types:
            return replace(stmt, buffer=replace(stmt.buffer, dtype=types[stmt.buffer.id]))
        if isinstance(stmt, Store) and stmt.buffer in types:
            return replace(stmt, value=_truncated(stmt.value, types[stmt.buffer]))
        return stmt

    return rewrite(rewrite_expressions(body, read), write) if types else body


def returns_wide_sum(function: Func) -> bool:
    """Whether only a caller can tell how many bits an accumulator in the function needs."""
    if not any(_is_wide(each.dtype) for each in function.buffers):
        return False
    statements = list(walk(function.body))
    wide = _wide_temporaries(statements)
    return any(isinstance(x, Store) and x.buffer in wide and accumulation(x) for x in statements)


def _wide_temporaries(statements: list[Stmt]) -> dict[int, Type]:
    # A buffer that is passed or copied whole must keep its type.
    passed = buffers_used(tuple(x for x in statements if isinstance(x, (Transfer, Pop))))
    passed.update(*(stmt.buffers for stmt in statements if isinstance(stmt, Call)))
    return {
        stmt.buffer.id: stmt.buffer.dtype
        for stmt in statements
        if isinstance(stmt, Alloc) and stmt.buffer.kind == "temporary"
        if _is_wide(stmt.buffer.dtype) and stmt.buffer.id not in passed
    }


def _is_wide(dtype: Type) -> bool:
    is_plain = dtype.rounding is None and dtype.overflow == "wrap" and dtype != INDEX
    return (
        is_plain and not isinstance(dtype, Float) and dtype.bits - dtype.fracs > _LEAST_WHOLE_BITS
    )


def _truncated(expr: e.Expr, narrow: Type) -> e.Expr:
    if isinstance(expr, e.Binary) and expr.op == "add":
        return expr.with_operands([_truncated(operand, narrow) for operand in expr.operands])
    return make.cast(
        expr.value if isinstance(expr, e.Cast) and is_plain_cast(expr) else expr, narrow
    )


def _demanded_bits(statements: list[Stmt], wide: dict[int, Type]) -> dict[int, int]:
    """How many low bits of each wide temporary, and of each Let, can affect a result."""
    demanded = defaultdict(int, {n: _LEAST_WHOLE_BITS + t.fracs for n, t in wide.items()})

    def demand(expr: e.Expr, wanted: int | None = None) -> None:
        dtype = expr.dtype
        is_whole = wanted is None or isinstance(dtype, Float) or dtype == INDEX
        bits = dtype.bits if is_whole else max(min(wanted or 0, dtype.bits), 0)
        low: list[int | None] = [None] * len(expr.operands)
        match expr:
            case e.Load(buffer=source) | e.Var(id=source):
                demanded[source] = max(demanded[source], bits)
            case _ if isinstance(dtype, Float) or dtype == INDEX:
                pass
            case e.Cast(value) if is_plain_cast(expr):
                low = [bits + value.dtype.fracs - dtype.fracs]
            case e.Binary("and", _, e.Const(int(mask))) if mask >= 0:
                low = [min(bits, mask.bit_length())] * 2
            case e.Binary("shr", _, e.Const(int(count))) if count >= 0:
                low = [bits + count, None]
            case e.Binary("shl"):
                low = [bits, None]
            case e.Binary(op=op) | e.Unary(op=op) if op in MODULAR:
                low = [bits] * len(low)
            case e.Select() | e.Bitcast():
                low = [bits] * len(low)
        for operand, each in zip(expr.operands, low, strict=True):
            demand(operand, each)

    before = None
    while before != demanded:
        before = dict(demanded)
        for stmt in reversed(statements):
            if isinstance(stmt, Let):
                demand(stmt.value, demanded[stmt.id])
            elif isinstance(stmt, Store) and stmt.buffer in wide:
                demand(stmt.value, demanded[stmt.buffer])
                for index in stmt.indices:
                    demand(index)
            else:
                for expr in expressions(stmt):
                    demand(expr)
    return demanded
