"""Arithmetic, defined for every input as `ir.arithmetic` defines it.

Only operations that upstream's `--convert-*-to-llvm` passes lower are used.
"""

from __future__ import annotations

from hcl.codegen.mlir.builder import Builder, Value
from hcl.ir.expr import DIVISIONS, SHIFTS
from hcl.ir.types import INDEX, Float, float_format, integer
from hcl.passes.analysis.ranges import Span, within

_FLOAT_OPS = {"min": "minimumf", "max": "maximumf", "pow": "math.powf", "abs": "math.absf"}
# The `math` dialect has these, but no lowering to LLVM for them.
_FROM_THE_C_LIBRARY = ("tan", "tanh", "erf")


def binary(b: Builder, op: str, left: Value, right: Value, spans: tuple[Span, Span]) -> Value:
    """On integers or raw fixed-point values, which lie within `spans`. A divisor is not zero."""
    if op in DIVISIONS:
        return _divide(b, op, left, right, spans)
    if op in SHIFTS:
        return shift(b, op, left, right, spans[1])
    if op in ("min", "max"):
        return b.op(f"{op}{_sign(left)}i", left, right)
    return b.op(f"{op}i", left, right)


def _sign(value: Value) -> str:
    return "s" if value.dtype.signed else "u"


def _divide(b: Builder, op: str, left: Value, right: Value, spans: tuple[Span, Span]) -> Value:
    wants_quotient = op in ("div", "floordiv")
    if min(spans[0][0], spans[1][0]) >= 0:
        return b.op("divui" if wants_quotient else "remui", left, right)
    # The lowest value over -1 is undefined, and LLVM mishandles wide negative divisors.
    if spans[1][0] >= 0 and left.dtype.bits <= 64:
        result = b.op("divsi" if wants_quotient else "remsi", left, right)
    else:
        size = _divide(b, op, unary(b, "abs", left), unary(b, "abs", right), ((0, 0), (0, 0)))
        sign = b.op("xori", left, right) if wants_quotient else left
        result = b.select(b.compare("lt", sign, 0), b.op("subi", 0, size), size)
    if op in ("div", "rem"):
        return result
    rest = b.op("subi", left, b.op("muli", result, right)) if wants_quotient else result
    signs_differ = b.compare("lt", b.op("xori", rest, right), 0)
    overshot = b.op("andi", b.compare("ne", rest, 0), signs_differ)
    return b.select(overshot, b.op("addi", result, -1 if wants_quotient else right), result)


def shift(b: Builder, op: str, value: Value, count: Value, span: Span | None = None) -> Value:
    """A count that is negative or too large shifts everything out."""
    dtype = value.dtype
    name = "shli" if op == "shl" else f"shr{_sign(value)}i"
    if span is not None and within(span, (0, dtype.bits - 1)):
        return b.op(name, value, b.resize(count, dtype))
    count = b.resize(count, integer(False, max(count.dtype.bits, 32)))
    shifted = b.op(name, value, b.resize(b.op("minui", count, dtype.bits - 1), dtype))
    return shifted if name == "shrsi" else b.select(b.compare("lt", count, dtype.bits), shifted, 0)


def unary(b: Builder, op: str, value: Value) -> Value:
    if op == "neg":
        return b.op("subi", 0, value)
    if op == "not":
        return b.op("xori", value, -1)
    if op == "abs" and not value.dtype.signed:
        return value
    bits = b.without_index(value)
    if op == "reverse":
        return b.resize(_reversed(b, bits), value.dtype)
    return b.resize(b.op("math.absi" if op == "abs" else "math.ctpop", bits), value.dtype)


def _reversed(b: Builder, value: Value) -> Value:
    result, so_far = (Value(b.fresh(), value.dtype) for _ in range(2))
    at, width = Value(b.named("bit"), INDEX), value.dtype.bits
    start = f"iter_args({so_far} = {b.constant(0, value.dtype)}) -> ({value.type})"
    with b.region(f"{result} = affine.for {at} = 0 to {width} {start}"):
        bit = b.op("andi", b.op("shrui", value, b.resize(at, value.dtype)), 1)
        # Adding, since a single bit cannot be shifted by one.
        b.line(f"affine.yield {b.op('ori', b.op('addi', so_far, so_far), bit)} : {value.type}")
    return result


def on_floats(b: Builder, op: str, *operands: Value) -> Value:
    dtype = operands[0].dtype
    assert isinstance(dtype, Float)
    if op in _FROM_THE_C_LIBRARY:
        return b.call_library(op + float_format(dtype).c_suffix, dtype, *operands)
    is_arithmetic = len(operands) == 2 or op == "neg"
    return b.op(_FLOAT_OPS.get(op, f"{op}f" if is_arithmetic else f"math.{op}"), *operands)
