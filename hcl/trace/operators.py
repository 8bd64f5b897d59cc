"""Builds the IR for operators on traced values. Results are exact, and conversions explicit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from hcl.ir import make
from hcl.ir.expr import BITWISE, COMPARISONS, DIVISIONS, Binary, Const, Expr, Unary
from hcl.ir.types import (
    BOOL,
    FLOAT64,
    INDEX,
    INT32,
    Float,
    Index,
    Type,
    fixed,
    float_format,
    integer,
    is_integer,
)
from hcl.lang.types import Struct, field_offset, stored_type
from hcl.passes.analysis.ranges import Span, binary_span, hull, magnitude, span_of, within
from hcl.support.errors import APIError, DTypeError
from hcl.support.source import user_location
from hcl.trace.deferred import Deferred, Recipe, combined
from hcl.trace.origins import apply, merged_origin, origin_of, unwrapped, widened_to, with_origin
from hcl.trace.values import Origin, Value, to_value
from hcl.trace.widening import (
    choice_type,
    common_type,
    exact_type,
    is_exact_in,
    result_type,
    sized_like,
    whole_bits,
)

# An exact shift by a traced count may grow by this many bits. Past that it has a fixed width.
_LONGEST_TRACED_SHIFT = 64
_INDEX_SPAN = span_of(INDEX)


def node_as(value: Value, dtype: Type) -> Expr:
    return make.cast(value.ir_node, stored_type(dtype))


def _fits_index(span: Span) -> bool:
    return within(span, _INDEX_SPAN)


def _are_indices(a: Value, b: Value) -> bool:
    """Whether both are Index nodes, or one is and the other is a constant that could be."""
    index, other = (a, b) if isinstance(a.ir_node.dtype, Index) else (b, a)
    if not isinstance(index.ir_node.dtype, Index):
        return False
    return isinstance(other.ir_node.dtype, Index) or (
        isinstance(other.ir_node, Const) and is_integer(other.dtype) and _fits_index(other.raw_span)
    )


def _exact(node: Expr, span: Span) -> Value:
    """A result that cannot have wrapped, so it lies in its type as well as in `span`."""
    return Value(node, span=(max(span[0], node.dtype.lowest), min(span[1], node.dtype.highest)))


def _cast(value: Value, dtype: Type) -> Value:
    """Converts a value, and keeps its range if that is known to survive."""
    source, target = value.ir_node.dtype, stored_type(dtype)
    span, places = None, target.fracs - source.fracs
    if not isinstance(source, Float) and not isinstance(target, Float) and places >= 0:
        span = value.raw_span[0] << places, value.raw_span[1] << places
        span = span if within(span, span_of(target)) else None
    if span is not None and source == INDEX and is_integer(dtype):
        return Value(value.ir_node, dtype, span)
    return Value(node_as(value, dtype), dtype, span)


def convert(operand: object, dtype: Type) -> Value:
    """The conversion that `cast` and every store perform."""
    if isinstance(dtype, Struct) and isinstance(operand, (tuple, list)):
        return _pack_fields(list(operand), dtype)
    value = to_value(operand)
    if isinstance(dtype, Struct) and not is_integer(value.ir_node.dtype):
        raise DTypeError(f"a struct is made from a tuple or an integer, not from {value.dtype}")
    if isinstance(dtype, Float) or dtype.overflow == "saturate":
        return _cast(widened_to(unwrapped(value), whole_bits(dtype)), dtype)
    bits = 32 if dtype == INDEX else whole_bits(dtype)
    result = _cast(widened_to(value, bits), dtype)
    if not isinstance(value, Deferred) or bits <= value.ir_recipe.enough_bits:
        return result
    exact = _cast(value.computed_in(integer(True, bits + (not dtype.signed))), dtype)
    has_fraction = value.ir_recipe.has_fraction
    return exact if has_fraction is None else _cast(select(has_fraction, result, exact), dtype)


def _pack_fields(items: list[object], struct: Struct) -> Value:
    if len(items) != len(struct.dtype_dict):
        raise DTypeError(f"{struct} has {len(struct.dtype_dict)} fields, not {len(items)}")
    word = stored_type(struct)
    fields = (
        make.binary(
            "shl",
            make.cast(raw_bits(convert(item, dtype)), word),
            Const(field_offset(struct, name)),
        )
        for item, (name, dtype) in zip(items, struct.dtype_dict.items(), strict=True)
    )
    return Value(reduce(lambda a, b: make.binary("or", a, b), fields), struct)


def raw_bits(value: Value) -> Expr:
    """The value's bits as an unsigned integer of the same width."""
    return make.bitcast(node_as(value, value.dtype), integer(False, value.dtype.bits))


def to_index(operand: object, role: str = "an index") -> Value:
    value = to_value(operand)
    if isinstance(value.dtype, Float):
        raise DTypeError(f"{role} cannot be a Float; convert it with hcl.cast(hcl.Index(), x)")
    value = widened_to(value, 32)
    origin = Origin(origin_of(value).has_small_operands, None)
    if not _fits_index(value.raw_span):
        # A huge index must stay out of range rather than wrap into it.
        value = _arithmetic("max", value, to_value(INDEX.lowest))
        value = _arithmetic("min", value, to_value(INDEX.highest))
    return with_origin(value if value.dtype == INDEX else _cast(value, INDEX), origin)


def to_condition(operand: object) -> Expr:
    """True where the value is not zero."""
    node = unwrapped(to_value(operand), 32).ir_node
    return node if node.dtype == BOOL else make.compare("ne", node, make.zero(node.dtype))


def binary(op: str, left: object, right: object) -> Value:
    a, b = to_value(left, right), to_value(right, left)
    if op == "pow":
        return _power(unwrapped(a), unwrapped(b))
    if op not in ("shl", "shr"):
        result = apply(op, partial(_compare if op in COMPARISONS else _arithmetic, op), a, b)
        is_deferred = isinstance(a, Deferred) or isinstance(b, Deferred)
        return _with_deferred_operand(op, a, b, result) if is_deferred else result
    if isinstance(a.dtype, Float) or not is_integer(b.ir_node.dtype):
        raise APIError(f"cannot shift {a.dtype} by {b.dtype}; multiply by a power of two instead")
    return (_shift_left if op == "shl" else _shift_right)(a, unwrapped(b))


def _with_deferred_operand(op: str, a: Value, b: Value, result: Value) -> Value:
    """Carries a recipe through the operators whose low bits need only their operands' low bits."""
    if op in ("add", "sub", "mul"):
        return combined(result, lambda dtype, x, y: _cast(binary(op, x, y), dtype), a, b)
    if op == "rem" and isinstance(a, Deferred) and a.ir_recipe.build is _power_in:
        return _modular_power(a.ir_recipe, b, result) if is_integer(b.dtype) else result
    return result


def _on_indices(op: str, a: Value, b: Value, dtype: Type) -> Value | None:
    """Arithmetic on loop variables stays an Index node, which the analyses can read."""
    if not _are_indices(a, b):
        return None
    if op == "and" and isinstance(b.ir_node, Const) and (period := b.raw_span[0] + 1) > 0:
        if period.bit_count() == 1 and period <= INDEX.highest:
            op, b = "mod", to_value(period)
    span = binary_span(op, a.raw_span, b.raw_span, INDEX.bits)
    if op in BITWISE or not _fits_index(span) or not within(span, span_of(dtype)):
        return None
    loc = user_location() if op in DIVISIONS else None
    return Value(make.binary(op, node_as(a, INDEX), node_as(b, INDEX), loc), dtype, span)


def _arithmetic(op: str, a: Value, b: Value) -> Value:
    dtype, are_indices = result_type(op, a, b), a.dtype == b.dtype == INDEX
    if (index := _on_indices(op, a, b, INDEX if are_indices else dtype)) is not None:
        return index
    left, right = _operand_types(op, exact_type(a), exact_type(b), dtype)
    operands = node_as(a, left), node_as(b, right)
    loc = user_location() if op in DIVISIONS else None
    if isinstance(dtype, Float):
        node = make.binary("div" if op == "floordiv" else op, *operands, loc)
        return Value(Unary(node, "floor") if op == "floordiv" else node)
    span = binary_span(op, _raw_span(a, left), _raw_span(b, right), left.bits)
    result = _exact(make.cast(make.binary(op, *operands, loc), dtype), span)
    return _cast(result, INDEX) if are_indices and _fits_index(span) else result


def _raw_span(value: Value, wider: Type) -> Span:
    places = wider.fracs - value.ir_node.dtype.fracs
    return value.raw_span[0] << places, value.raw_span[1] << places


def _operand_types(op: str, a: Type, b: Type, result: Type) -> tuple[Type, Type]:
    """The types to which both operands are widened, so that the operator is exact."""
    if isinstance(result, Float) or op not in ("mul", "div", "floordiv"):
        return result, result
    signed, bits, fracs = result.signed, result.bits, [a.fracs, b.fracs]
    if op != "mul":
        fracs = [max(fracs)] * 2 if op == "floordiv" else [result.fracs + b.fracs, b.fracs]
        for dtype, places in zip((a, b), fracs, strict=True):
            bits = max(bits, whole_bits(dtype) + places + (signed and not dtype.signed))
    return sized_like(result, signed, bits, fracs[0]), sized_like(result, signed, bits, fracs[1])


def _compare(op: str, a: Value, b: Value) -> Value:
    dtype = INDEX if _are_indices(a, b) else choice_type(a, b)
    left, right = node_as(a, dtype), node_as(b, dtype)
    result = make.compare(op, left, right)
    for rounded, real in ((a, b), (b, a)) if isinstance(dtype, Float) else ():
        source, node = exact_type(rounded), real.ir_node
        is_small = isinstance(node, Const) and abs(node.value) < 2 ** (dtype.fracs - source.fracs)
        if not is_exact_in(rounded, dtype) and not is_small:
            # Rounding keeps the order, so only a tie needs a second look, in the exact type.
            exact = fixed(True, source.bits + 2, source.fracs)
            if whole_bits(source) > float_format(dtype).max_exponent:
                exact = type(exact).derived(exact.bits, exact.fracs, None, "saturate")
            tie = make.compare(op, node_as(a, exact), node_as(b, exact))
            result = make.select(make.compare("eq", left, right), tie, result)
    return Value(result)


def _scaled_index(op: str, a: Value, count: Value, dtype: Type) -> Value | None:
    if isinstance(count.ir_node, Const) and 0 <= count.raw_span[0] < INDEX.bits - 1:
        return _on_indices(op, a, to_value(1 << count.raw_span[0]), dtype)
    return None


def _shift_right(a: Value, count: Value) -> Value:
    origin, dtype = origin_of(a)._replace(unwrapped=None), exact_type(a)
    result = _scaled_index("floordiv", a, count, stored_type(a.dtype))
    if result is None:
        span = binary_span("shr", a.raw_span, count.raw_span, dtype.bits)
        result = _exact(make.binary("shr", node_as(a, dtype), count.ir_node), span)
    return with_origin(_cast(result, INDEX) if a.dtype == INDEX else result, origin)


def _shift_left(a: Value, count: Value) -> Value:
    """Wraps in the operand's own width, and keeps the exact result for users that are wider."""
    origin, exact = origin_of(a), _exact_shift(unwrapped(a), count)
    own = origin.own_type
    # A shift that would drop every bit cannot be meant to wrap.
    if own is None or count.raw_span[0] >= own.bits or not within(a.raw_span, span_of(own)):
        return exact
    if origin.wraps_at is None and within(exact.raw_span, span_of(own)):
        index = _scaled_index("mul", a, count, own)
        node = make.binary("shl", node_as(a, own), count.ir_node)
        return with_origin(Value(node, own, exact.raw_span) if index is None else index, origin)
    is_settled = origin.wraps_at is not None and origin.unwrapped is None
    wraps_at = min(origin.wraps_at or own.bits, max(whole_bits(own), 1))
    origin = origin._replace(wraps_at=wraps_at, unwrapped=None if is_settled else exact)
    return Value(make.binary("shl", node_as(a, own), count.ir_node), own, origin=origin)


def _exact_shift(a: Value, count: Value) -> Value:
    origin, dtype, own = origin_of(a)._replace(own_type=None), exact_type(a), origin_of(a).own_type
    most, (low, high) = max(count.raw_span[1], 0), a.raw_span
    if most > _LONGEST_TRACED_SHIFT and not isinstance(count.ir_node, Const):
        whole = max(2 * whole_bits(dtype), _LONGEST_TRACED_SHIFT)
        wide = sized_like(dtype, low < 0, whole + dtype.fracs, dtype.fracs)
        origin = origin._replace(wraps_at=origin.wraps_at or whole)
        return Value(make.binary("shl", node_as(a, wide), count.ir_node), origin=origin)
    wide = sized_like(dtype, dtype.signed, dtype.bits + most, dtype.fracs)
    result = _scaled_index("mul", a, count, INDEX if a.dtype == INDEX else wide)
    if result is None:
        span = min(low << most, 0), max(high << most, 0)
        result = _exact(make.binary("shl", node_as(a, wide), count.ir_node), span)
    if own is not None and own.bits < INT32.bits and not within(result.raw_span, span_of(INT32)):
        # `byte << 24` has left its own width, so it is no operand that Int(32) holds.
        origin = origin._replace(has_small_operands=False)
    is_index = a.dtype == INDEX and _fits_index(result.raw_span)
    return with_origin(_cast(result, INDEX) if is_index else result, origin)


def _power(a: Value, b: Value) -> Value:
    dtype, exponent = common_type(exact_type(a), exact_type(b)), b.ir_node
    if not isinstance(dtype, Float) and is_integer(b.dtype) and isinstance(exponent, Const):
        if exponent.value > 0:
            # Refuses a result that is too wide before any work is done.
            sized_like(dtype, True, exact_type(a).bits * int(exponent.value))
            result = a
            for bit in f"{exponent.value:b}"[1:]:
                result = binary("mul", result, result)
                result = binary("mul", result, a) if bit == "1" else result
            return result
        if exponent.value == 0:
            return to_value(1)
    real = dtype if isinstance(dtype, Float) else FLOAT64
    base, exponent = convert(a, real).ir_node, convert(b, real).ir_node
    if isinstance(exponent, Const) and exponent.value == 2:
        return Value(Binary("mul", base, base))
    if not is_integer(dtype):
        return Value(Binary("pow", base, exponent))
    is_small = merged_origin([a, b]).has_small_operands and b.raw_span[1] >= 0
    power = Value(Binary("pow", base, exponent), origin=Origin(is_small, None))
    has_fraction = b < 0 if b.raw_span[0] < 0 else None
    return Deferred(power, Recipe(_power_in, (a, b), whole_bits(FLOAT64), has_fraction))


def _repeated_squaring(base: Value, exponent: Value, narrow: Callable[[Value], Value]) -> Value:
    result, square = narrow(to_value(1)), narrow(base)
    for bit in range(max(exponent.raw_span[1], 1).bit_length()):
        result = narrow(result * select((exponent >> bit) & 1, square, 1))
        square = narrow(square * square)
    return result


def _power_in(dtype: Type, base: Value, exponent: Value) -> Value:
    if base.raw_span == (2, 2):
        return Value(make.binary("shl", node_as(to_value(1), dtype), exponent.ir_node))
    return _repeated_squaring(base, exponent, lambda value: _cast(value, dtype))


def _modular_power(power: Recipe, modulus: Value, rounded: Value) -> Value:
    """`x ** n % m` is small however many bits the power has, so it is reduced at every step."""
    base, exponent = power.operands
    most = min(max(exponent.raw_span[1], 0), FLOAT64.bits)
    if magnitude(base.raw_span) ** most <= 1 << whole_bits(FLOAT64):
        return rounded
    word = integer(True, exact_type(modulus).bits + 1)
    exact = _repeated_squaring(base, exponent, lambda value: _cast(value % modulus, word))
    result = exact if power.has_fraction is None else select(power.has_fraction, rounded, exact)
    real = Value(node_as(result, FLOAT64), origin=rounded.ir_origin)
    return Deferred(real, power._replace(build=lambda _: exact, operands=()))


def wrapping_power(base: Value, exponent: Value, dtype: Type) -> Value:
    """The low bits of an integer power, by repeated squaring. Fractions round toward zero."""
    result = _power_in(dtype, base, exponent)
    return _cast(select((exponent < 0) & (abs(base) != 1), 0, result), dtype)


def select(condition: object, left: object, right: object) -> Value:
    test = to_condition(condition)

    def build(a: Value, b: Value) -> Value:
        keeps_type = a.dtype == b.dtype and (isinstance(a.dtype, Struct) or a.dtype == INDEX)
        dtype = a.dtype if keeps_type else choice_type(a, b)
        arms = (node_as(arm, INDEX if _are_indices(a, b) else dtype) for arm in (a, b))
        if isinstance(dtype, Float):
            return Value(make.select(test, *arms))
        return Value(make.select(test, *arms), dtype, hull(*(_raw_span(x, dtype) for x in (a, b))))

    a, b = to_value(left, right), to_value(right, left)
    result = apply("select", build, a, b)
    if not isinstance(a, Deferred) and not isinstance(b, Deferred):
        return result
    choose = partial(select, Value(test))
    return combined(result, lambda _, x, y: choose(x, y), a, b, join=choose)


def _signed_unary(op: str, value: Value, span: Span) -> Value:
    """A negation or a magnitude, with one more bit so that the most negative value has one."""
    origin, dtype = origin_of(value)._replace(own_type=None), exact_type(value)
    wide = sized_like(dtype, True, dtype.bits + 1, dtype.fracs)
    if value.ir_node.dtype == INDEX and _fits_index(span):
        node = make.sub(Const(0), value.ir_node) if op == "neg" else Unary(value.ir_node, op)
        return Value(node, INDEX if value.dtype == INDEX else wide, span, origin=origin)
    # HeteroCL programs expect `-x` to report the type of a signed x.
    reported = value.dtype if op == "neg" and dtype.signed and value.dtype != INDEX else wide
    return Value(Unary(node_as(value, wide), op), reported, span, origin=origin)


def negative(value: Value) -> Value:
    if isinstance(value.dtype, Float):
        return Value(Unary(value.ir_node, "neg"))
    value = unwrapped(value)
    return _signed_unary("neg", value, (-value.raw_span[1], -value.raw_span[0]))


def absolute(value: Value) -> Value:
    if isinstance(value.dtype, Float):
        return Value(Unary(value.ir_node, "abs"))
    value = unwrapped(value)
    if not value.dtype.signed:
        return Value(
            value.ir_node, stored_type(value.dtype), value.raw_span, origin=value.ir_origin
        )
    return _signed_unary("abs", value, (0, magnitude(value.raw_span)))


def invert(value: Value) -> Value:
    """Flips the bits of the value's own type, so an unsigned element stays unsigned."""
    if isinstance(value.dtype, Float):
        raise APIError("~ takes an integer, not a Float; for a condition write hcl.not_")
    origin, (low, high) = origin_of(value), value.raw_span
    dtype = integer(True, INDEX.bits) if value.dtype == INDEX else exact_type(value)
    if origin.own_type is None and not dtype.signed:
        # Nobody named the width of `a + b`, so its complement has ones in every higher bit.
        dtype = sized_like(dtype, True, dtype.bits + 1, dtype.fracs)
    ones = -1 if dtype.signed else dtype.highest
    result = Value(Unary(node_as(value, dtype), "not"), span=(ones - high, ones - low))
    exact = invert(origin.unwrapped) if origin.unwrapped is not None and dtype.signed else None
    result = _cast(result, INDEX) if value.dtype == INDEX else result
    return with_origin(result, origin._replace(unwrapped=exact))
