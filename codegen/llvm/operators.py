"""Arithmetic on scalars and vectors, defined for every input as `ir.arithmetic` defines it."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from hcl.codegen.llvm import elementary
from hcl.codegen.llvm.builder import Builder, Val, constant, scalar_type
from hcl.codegen.llvm.processor import Processor
from hcl.codegen.llvm.words import Variable, Word
from hcl.ir.expr import DIVISIONS, SHIFTS
from hcl.ir.types import FLOAT32, FLOAT64, INDEX, INT32, Float, float_format, integer
from hcl.passes.analysis.accumulation import identity

_FLOAT_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil"}
# Past these widths one instruction becomes hundreds, so it is compiled once and called.
_WIDEST_INLINE_PRODUCT = 256
_WIDEST_INLINE_DIVISION = 64
# Past this width LLVM takes seconds over a product, so it is a loop.
_WIDEST_UNROLLED_PRODUCT = 1024
LARGEST_FLOAT_DIVIDEND = 1 << 22
_X86_PAIRWISE_PRODUCTS = {
    128: "llvm.x86.sse2.pmadd.wd",
    256: "llvm.x86.avx2.pmadd.wd",
    512: "llvm.x86.avx512.pmaddw.d.512",
}
_PURE = "nounwind willreturn memory(none)"


def binary(b: Builder, op: str, left: Val, right: Val, known: int | None = None) -> Val:
    """`known` is the right operand, if it is an integer constant. A divisor is not zero."""
    if isinstance(left.dtype, Float):
        if op == "pow":
            return _library_call(b, op, left, right)
        if op in ("min", "max"):
            return b.intrinsic(f"{op}imum", left, right)
        return b.op(f"f{op}", left, right)
    if op in DIVISIONS:
        return _divide(b, op, left, right, known)
    if op in SHIFTS:
        return _shift(b, op, left, right, known)
    if op in ("min", "max"):
        return b.intrinsic(f"{'s' if left.dtype.signed else 'u'}{op}", left, right)
    if op == "mul" and left.dtype.bits > _WIDEST_INLINE_PRODUCT:
        return _outlined(b, op, left, right)
    return b.op(op, left, right)


def small_quotient(b: Builder, dividend: Val, divisor: int) -> Val:
    """For a dividend from 0 up to LARGEST_FLOAT_DIVIDEND. A vector unit has no wide high product.

    The reciprocal is rounded up, by too little to carry any such quotient past a whole number.
    """
    reciprocal = np.float32(1 / divisor)
    if Fraction(float(reciprocal)) * divisor < 1:
        reciprocal = np.nextafter(reciprocal, np.float32(1))
    product = b.op("fmul", b.convert("sitofp", dividend, FLOAT32), float(reciprocal))
    return b.convert("fptosi", product, dividend.dtype)


def _divide(b: Builder, op: str, left: Val, right: Val, known: int | None) -> Val:
    if left.dtype.bits > _WIDEST_INLINE_DIVISION:
        return _divide_magnitudes(b, op, left, right)
    wants_quotient = op in ("div", "floordiv")
    # Inactive lanes may still hold a zero, and the lowest value over -1 traps.
    is_safe = known is not None and known not in (0, -1)
    divisor = right if is_safe else b.select(b.compare("eq", right, 0), 1, right)
    if not left.dtype.signed:
        return b.op("udiv" if wants_quotient else "urem", left, divisor)
    negates = None if is_safe else b.compare("eq", right, -1)
    if negates is not None:
        divisor = b.select(negates, 1, divisor)
    result = b.op("sdiv" if wants_quotient else "srem", left, divisor)
    if op in ("floordiv", "mod"):
        rest = b.op("sub", left, b.op("mul", result, divisor)) if wants_quotient else result
        signs_differ = b.compare("lt", b.op("xor", rest, divisor), 0)
        overshot = b.op("and", b.compare("ne", rest, 0), signs_differ)
        result = b.select(overshot, b.op("add", result, -1 if wants_quotient else divisor), result)
    if negates is not None and wants_quotient:
        result = b.select(negates, b.op("sub", 0, left), result)
    return result


def _divide_magnitudes(b: Builder, op: str, left: Val, right: Val) -> Val:
    """LLVM aborts on a wide signed division by a negative power of two, so none is signed."""
    wants_quotient = op in ("div", "floordiv")
    dividend = unary(b, "abs", left)
    divisor = b.intrinsic("umax", unary(b, "abs", right), 1)
    size = _outlined(b, "udiv" if wants_quotient else "urem", dividend, divisor)
    if not left.dtype.signed:
        return size
    signs_differ = b.compare("lt", b.op("xor", left, right), 0)
    is_negative = signs_differ if wants_quotient else b.compare("lt", left, 0)
    result = b.select(is_negative, b.op("sub", 0, size), size)
    if op in ("div", "rem"):
        return result
    rest = _outlined(b, "urem", dividend, divisor) if wants_quotient else size
    overshot = b.op("and", b.compare("ne", rest, 0), signs_differ)
    return b.select(overshot, b.op("add", result, -1 if wants_quotient else right), result)


def _long_multiplication(b: Builder, left: Val, right: Val) -> Val:
    """Multiplies word by word."""
    count = left.dtype.bits // 64 + 1
    padded, word, double = (integer(False, bits) for bits in (64 * count, 64, 128))
    xs, ys, sums = (Variable(b, b.stack_for(scalar_type(padded))) for _ in range(3))
    for words, value in ((xs, left), (ys, right), (sums, constant(0, padded))):
        words.set(b.resize(value, padded))

    def wide(variable: Variable) -> Word:
        return Word.of(b, b.convert("zext", variable.get(), double))

    with b.counting(constant(0, INDEX), end := constant(count, INDEX)) as row:
        x, carry = wide(xs.at(row)), Variable.local(b, 0)
        with b.counting(row, end) as column:
            total = x * wide(ys.at(b.op("sub", column, row))) + wide(carry) + wide(sums.at(column))
            sums.at(column).set(b.resize(total, word))
            carry.set(b.resize(b.op("lshr", total, 64), word))
    return b.resize(b.value(f"load {scalar_type(padded)}, {sums}", padded), left.dtype)


def _outlined(b: Builder, instruction: str, left: Val, right: Val) -> Val:
    word, name = scalar_type(left.dtype), f"@hcl.{instruction}.i{left.dtype.bits}"
    inner, operands = Builder(b.declarations), (Val("%a", left.dtype), Val("%b", left.dtype))
    if instruction == "mul" and left.dtype.bits > _WIDEST_UNROLLED_PRODUCT:
        result = _long_multiplication(inner, *operands)
    else:
        result = inner.op(instruction, *operands)
    heading = f"internal {word} {name}({word} %a, {word} %b) noinline {_PURE}"
    b.declarations.add(inner.define(heading, f"ret {result}"))
    return _by_lane(b, lambda x, y: b.value(f"call {word} {name}({x}, {y})", x.dtype), left, right)


def _shift(b: Builder, op: str, left: Val, right: Val, known: int | None) -> Val:
    dtype = left.dtype
    instruction = "shl" if op == "shl" else "ashr" if dtype.signed else "lshr"
    if known is not None and 0 <= known < dtype.bits:
        return b.op(instruction, left, known)
    count = b.resize(right, integer(False, max(right.dtype.bits, 32)))
    is_in_range = b.compare("lt", count, dtype.bits)
    shifted = b.op(instruction, left, b.resize(b.intrinsic("umin", count, dtype.bits - 1), dtype))
    return shifted if instruction == "ashr" else b.select(is_in_range, shifted, 0)


def unary(b: Builder, op: str, value: Val) -> Val:
    value = b.spread(value, value.lanes)
    if isinstance(value.dtype, Float):
        if op == "neg":
            return b.value(f"fneg {value}", value.dtype, value.lanes)
        if value.dtype == FLOAT32 and op in elementary.FUNCTIONS:
            return _elementary(b, op, value)
        intrinsic = _FLOAT_INTRINSICS.get(op)
        return b.intrinsic(intrinsic, value) if intrinsic else _library_call(b, op, value)
    match op:
        case "neg":
            return b.op("sub", 0, value)
        case "not":
            return b.op("xor", value, -1)
        case "abs":
            return b.intrinsic("abs", value, flag=True) if value.dtype.signed else value
    return b.intrinsic("ctpop" if op == "popcount" else "bitreverse", value)


def _elementary(b: Builder, op: str, value: Val) -> Val:
    result = elementary.call(b, op, value)
    if op not in ("sin", "cos"):
        return result
    is_huge = b.compare("gt", b.intrinsic("fabs", value), elementary.LARGEST_ANGLE)

    def with_huge_angles() -> Val:
        exact = _library_call(b, op, b.convert("fpext", value, FLOAT64))
        return b.select(is_huge, b.convert("fptrunc", exact, FLOAT32), result)

    return b.choose(b.across("or", is_huge), with_huge_angles, lambda: result)


def _library_call(b: Builder, op: str, *operands: Val) -> Val:
    """Not a builtin to LLVM, which would rewrite pow into functions that lose its exact results."""
    name = op + float_format(operands[0].dtype).c_suffix
    return _by_lane(b, lambda *xs: b.call(name, xs[0], xs, f"nobuiltin {_PURE}"), *operands)


def _by_lane(b: Builder, scalar_function: Callable[..., Val], *operands: Val) -> Val:
    values = b.unify(*operands)
    dtype, lanes = values[0].dtype, values[0].lanes
    if not lanes:
        return scalar_function(*values)
    result = Val("poison", dtype, lanes)
    for lane in range(lanes):
        element = scalar_function(*(b.lane(value, lane) for value in values))
        result = b.value(f"insertelement {result}, {element}, i64 {lane}", dtype, lanes)
    return result


def reduce_lanes(b: Builder, op: str, terms: Val, active: Val | None) -> Val:
    """Combine the active lanes of a vector."""
    neutral = constant(identity(op, terms.dtype).value, terms.dtype)
    if active is not None:
        terms = b.select(active, terms, neutral)
    if isinstance(terms.dtype, Float):
        if op in ("min", "max"):
            return b.across(f"f{op}imum", terms)
        return b.across(f"f{op}", terms, neutral)
    sign = "s" if terms.dtype.signed else "u"
    return b.across(sign + op if op in ("min", "max") else op, terms)


def repeated_pair(b: Builder, pair: Val, count: int) -> Val:
    """Two 16-bit lanes, `count` times over. As one word they are a single broadcast."""
    words = b.spread(b.value(f"bitcast {pair} to i32", INT32), count)
    return b.value(f"bitcast {words} to <{2 * count} x i16>", pair.dtype, 2 * count)


def pairwise_products(b: Builder, processor: Processor, left: Val, right: Val) -> Val:
    """Multiplies 16-bit lanes, and adds each two neighbouring products into a 32-bit lane."""
    count, bits = left.lanes // 2, processor.vector_bits
    while bits > 128 and count % (bits // 32):
        bits //= 2
    if not processor.is_x86 or count % (size := bits // 32):
        products = b.op("mul", b.resize(left, INT32), b.resize(right, INT32))
        return b.op("add", *(b.shuffle([products], range(k, 2 * count, 2)) for k in (0, 1)))
    parts = []
    for start in range(0, 2 * count, 2 * size):
        halves = [b.shuffle([each], range(start, start + 2 * size)) for each in (left, right)]
        parts.append(b.call(_X86_PAIRWISE_PRODUCTS[bits], Val("", INT32, size), halves))
    return b.shuffle(parts, range(count))
