"""Types that the user did not name: choosing one, and refusing a store that it would truncate."""

from __future__ import annotations

from hcl.ir.expr import Const
from hcl.ir.types import INT32, INT64, FixedPoint, Float, Type, bits_for, fixed, integer
from hcl.lang.types import Struct
from hcl.passes.analysis.ranges import Span, span_of, within
from hcl.support.errors import DTypeError
from hcl.support.limits import MAX_DECLARED_BITS, MAX_DECLARED_FRACS
from hcl.trace.origins import origin_of, unwrapped
from hcl.trace.values import Value
from hcl.trace.widening import common_type, exact_type, whole_bits


def type_for_range(span: Span) -> Type:
    """Int(32), Int(64) or UInt(64) if one holds the range, since hosts have arrays of those."""
    signed = span[0] < 0
    choices = INT32, INT64, integer(False, 64), integer(signed, bits_for(*span, signed))
    return next(dtype for dtype in choices if within(span, span_of(dtype)))


def holds(dtype: Type, value: Value) -> bool:
    """Whether a store loses nothing. Int(32) also takes any result of operands that it holds."""
    value, node = unwrapped(value, whole_bits(dtype)), value.ir_node
    source = exact_type(value)
    if isinstance(dtype, Float):
        return isinstance(node, Const) or common_type(source, dtype) == dtype
    if dtype == INT32 and origin_of(value).has_small_operands:
        return True
    if isinstance(source, Float):
        if not isinstance(node, Const):
            return False
        raw = float(node.value) * 2.0**dtype.fracs
        return raw.is_integer() and dtype.lowest <= raw <= dtype.highest
    if (places := dtype.fracs - source.fracs) < 0:
        return False
    low, high = value.raw_span
    return within((low << places, high << places), span_of(dtype))


def takes_store(dtype: Type, value: Value) -> bool:
    """Whether a tensor that already has this unnamed type accepts a value, as in `n += x & 1`."""
    return holds(dtype, value) or (dtype == INT32 and origin_of(value).has_small_terms)


def inferred_type(value: Value, name: str) -> Type:
    """The type of the tensor `name`, which is to hold this value and has no `dtype`."""
    value = unwrapped(value, INT32.bits)
    dtype, is_signed = exact_type(value), value.raw_span[0] < 0
    if isinstance(dtype, Float) and not origin_of(value).has_small_operands:
        return dtype
    if holds(INT32, value):
        return INT32
    if isinstance(value.dtype, Struct):
        return value.dtype
    own, is_constant = origin_of(value).own_type, isinstance(value.ir_node, Const)
    if own is not None and holds(own, value) and (isinstance(own, FixedPoint) or not is_constant):
        dtype = own
    elif isinstance(dtype, FixedPoint):
        dtype = fixed(is_signed, bits_for(*value.raw_span, is_signed), dtype.fracs)
    else:
        dtype = type_for_range(value.raw_span)
    if dtype.bits > MAX_DECLARED_BITS or dtype.fracs > MAX_DECLARED_FRACS:
        raise DTypeError(f"{name} would need the type {dtype}, which is too wide; give it a dtype")
    return dtype


def truncation_error(name: str, dtype: Type, value: Value) -> DTypeError:
    wider = common_type(dtype, inferred_type(value, name))
    if not isinstance(wider, (Float, FixedPoint)):
        wider = type_for_range(span_of(wider))
    return DTypeError(
        f"{name} was given no dtype, so it is {dtype}, which cannot hold this {value.dtype} value. "
        f"Declare it with dtype=hcl.{wider!r}, or with dtype=hcl.{dtype!r} to convert the value"
    )
