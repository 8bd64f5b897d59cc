"""Tracks where a value came from, for the two rules that its type alone cannot decide.

One is the type of a tensor that has no `dtype` (see `inference`). The other is `<<`. A hash needs
`x << 13` to wrap at the width of `x`, and `(high << 8) | low` needs to keep every bit. So a left
shift has two readings, wrapped and exact, and its users decide between them:

- An operator that stays in the same width and only uses low bits keeps both readings.
- Arithmetic, a wider operand or a wider destination takes the exact reading.
- An operator that stays in the same width and uses high bits, such as `>>`, takes the wrapped one.
  If that result later reaches a wider destination, either may have been meant, so it is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce

from hcl.ir.expr import BITWISE, COMPARISONS, Const
from hcl.ir.types import INDEX, INT32, Float, Type, bits_for, is_integer
from hcl.lang.types import stored_type
from hcl.passes.analysis.ranges import Span, magnitude, span_of, within
from hcl.support.errors import DTypeError
from hcl.trace.values import Origin, Value
from hcl.trace.widening import common_type, whole_bits

_WIDENING = frozenset({"add", "sub", "mul"})
_USING_LOW_BITS = BITWISE | {"select"}


def origin_of(value: Value) -> Origin:
    """A load, a cast or a constant has no recorded origin, and is its own operand."""
    if value.ir_origin is not None:
        return value.ir_origin
    if value.dtype == INDEX:
        return Origin(within(value.raw_span, span_of(INT32)), None)
    return _origin_of_type(value.dtype)


@lru_cache(maxsize=256)
def _origin_of_type(declared: Type) -> Origin:
    dtype = stored_type(declared)
    is_small = is_integer(dtype) and dtype.bits - dtype.signed < INT32.bits
    return Origin(is_small, None if isinstance(dtype, Float) else dtype)


def with_origin(value: Value, origin: Origin) -> Value:
    return Value(value.ir_node, value.dtype, value.raw_span, origin=origin)


def merged_origin(values: Sequence[Value]) -> Origin:
    """The origin of a parameter or a result of a function, which is one of these values."""
    origins = [origin_of(each) for each in values]
    own_types = {each.own_type for each in origins}
    return Origin(
        all(each.has_small_operands for each in origins),
        own_types.pop() if len(own_types) == 1 else None,
        min((each.wraps_at for each in origins if each.wraps_at), default=None),
    )


def shared_span(value: Value) -> Span:
    """A range for an argument that depends only on its types, so that calls share a function."""
    dtype, own = value.ir_node.dtype, origin_of(value).own_type
    if dtype == INDEX:
        return value.raw_span
    has_own = own is not None and own.fracs == dtype.fracs and within(value.raw_span, span_of(own))
    return span_of(own if own and has_own else dtype)


def unwrapped(value: Value, bits: float = float("inf")) -> Value:
    """The exact reading of a left shift, if it still has one and wraps at fewer whole `bits`."""
    origin = value.ir_origin
    if origin is None or origin.unwrapped is None or (origin.wraps_at or 0) >= bits:
        return value
    return origin.unwrapped


def widened_to(value: Value, bits: int) -> Value:
    """The reading of a value for a destination of this many whole bits."""
    value = unwrapped(value, bits)
    if value.ir_origin is not None and (wraps_at := value.ir_origin.wraps_at or bits) < bits:
        raise DTypeError(
            f"a left shift in this expression wraps at {wraps_at} bits, but its result is used at "
            f"{bits} bits. To keep the bits, cast the shift's operand to a wider type. To drop "
            "them, cast the result to the operand's type, as in hcl.cast(x.dtype, ...)"
        )
    return value


def _own_type(operands: Sequence[Value]) -> Type | None:
    """The common width of operands that all have one of their own."""
    types = [own for each in operands if (own := origin_of(each).own_type) is not None]
    if len(types) < len(operands):
        return None
    for dtype, other in zip(types, reversed(operands), strict=True):
        # A constant does not make an unsigned word signed or wider, as in `x ^ 0x9E3779B9`.
        if isinstance(other.ir_node, Const) and is_integer(other.dtype) and is_integer(dtype):
            if dtype.bits >= INT32.bits and within(other.raw_span, span_of(dtype)):
                return dtype
    return reduce(common_type, types)


def _masked(value: Value, mask: Value) -> Value:
    """Under a constant mask that drops the lost bits anyway, the two readings agree."""
    origin = origin_of(value)
    if origin.wraps_at and isinstance(mask.ir_node, Const):
        if within(mask.raw_span, (0, (1 << origin.wraps_at) - 1)):
            return with_origin(value, origin._replace(wraps_at=None, unwrapped=None))
    return value


def apply(op: str, build: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """Builds an operator from the right reading of each operand, and records the origin."""
    own = None if op in _WIDENING else _own_type([a, b])
    first, second = origin_of(a), origin_of(b)
    wraps_at = exact = None
    if first.wraps_at or second.wraps_at:
        a, b = _readings(op, a, b, own)
        first, second = origin_of(a), origin_of(b)
        shifted = [each for each in (first, second) if each.wraps_at]
        wraps_at = min((each.wraps_at or 0 for each in shifted), default=None)
        if shifted and op in _USING_LOW_BITS and all(x.unwrapped is not None for x in shifted):
            exact = apply(op, build, unwrapped(a), unwrapped(b))
    result = build(a, b)
    if op not in COMPARISONS:
        is_small = first.has_small_operands and second.has_small_operands
        has_small_terms = not is_small and (_is_int32_with(a, b) or _is_int32_with(b, a))
        # Nothing else has the result yet, and a copy would slow down every operator.
        origin = Origin(is_small, own, wraps_at, exact, has_small_terms)
        object.__setattr__(result, "ir_origin", origin)
    return result


def _readings(op: str, a: Value, b: Value, own: Type | None) -> tuple[Value, Value]:
    """The wrapped or the exact reading of each operand, of which one at least has a left shift."""
    if op == "and":
        a, b = _masked(a, b), _masked(b, a)
    first, second = origin_of(a), origin_of(b)
    # Once one shift has been read as wrapped, its neighbours of the same width are too.
    is_settled = first.unwrapped is None or second.unwrapped is None
    if not (is_settled and first.wraps_at == second.wraps_at):
        a, b = (unwrapped(x) if own is None else unwrapped(x, whole_bits(own)) for x in (a, b))
    if op in COMPARISONS:
        a, b = widened_to(a, _bits_needed(b)), widened_to(b, _bits_needed(a))
    return a, b


def _is_int32_with(word: Value, term: Value) -> bool:
    """Whether `word` would wrap in Int(32) anyway, and `term` is no wider than that."""
    origin, other = origin_of(word), term.ir_origin
    # A term with no origin is an element or a cast, whose type the user chose.
    fits = other is not None and is_integer(term.dtype) and within(term.raw_span, span_of(INT32))
    if origin.has_small_terms:
        return fits or origin_of(term).has_small_operands
    return fits and origin.has_small_operands and magnitude(word.raw_span) >= INT32.highest


def _bits_needed(value: Value) -> int:
    if isinstance(value.dtype, Float):
        return 0
    return bits_for(*value.raw_span, value.raw_span[0] < 0) - value.dtype.fracs
