"""C++ types: their names, their ranges, and the result type of each operator."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from hcl.ir.types import FLOAT_FORMATS, FixedPoint, Float, Type, bits_for
from hcl.passes.analysis.ranges import Span, hull, within

_NATIVE_WIDTHS = (8, 16, 32, 64)
_ROUNDINGS = {
    None: "AP_TRN",
    "down": "AP_TRN",
    "toward_zero": "AP_TRN_ZERO",
    "nearest": "AP_RND",
    "nearest_even": "AP_RND_CONV",
    "nearest_away": "AP_RND_INF",
}


@dataclass(frozen=True, slots=True)
class CType:
    # "native" (bool or a <cstdint> type), "ap_int", "ap_fixed" or "float".
    family: str
    signed: bool
    bits: int
    fracs: int = 0
    rounding: str = "AP_TRN"
    saturates: bool = False

    @property
    def is_native(self) -> bool:
        return self.family == "native"

    @property
    def is_fixed(self) -> bool:
        return self.family == "ap_fixed"

    @property
    def span(self) -> Span:
        high = (1 << (self.bits - self.signed)) - 1
        return ~high if self.signed else 0, high

    def holds(self, *spans: Span) -> bool:
        return within(hull(*spans), self.span)

    def without_modes(self) -> CType:
        return replace(self, rounding="AP_TRN", saturates=False)

    def __str__(self) -> str:
        u = "" if self.signed else "u"
        if self.family == "float":
            return FLOAT_FORMATS[self.bits].c_name
        if self.is_native:
            return "bool" if self.bits == 1 else f"{u}int{self.bits}_t"
        if not self.is_fixed:
            return f"ap_{u}int<{self.bits}>"
        modes = f", {self.rounding}, AP_SAT" if self.saturates else f", {self.rounding}"
        return f"ap_{u}fixed<{self.bits}, {self.bits - self.fracs}{modes.removesuffix(', AP_TRN')}>"


@cache
def native(signed: bool, bits: int) -> CType:
    return CType("native", signed, bits)


@cache
def ap_int(signed: bool, bits: int) -> CType:
    return CType("ap_int", signed, bits)


def ap_fixed(signed: bool, bits: int, fracs: int) -> CType:
    return CType("ap_fixed", signed, bits, fracs)


BOOL = native(False, 1)
INT = native(True, 32)
INT64 = native(True, 64)
UINT32 = native(False, 32)
UINT64 = native(False, 64)


@cache
def ctype_of(dtype: Type) -> CType:
    if isinstance(dtype, Float):
        return CType("float", True, dtype.bits)
    if isinstance(dtype, FixedPoint):
        modes = _ROUNDINGS[dtype.rounding], dtype.overflow == "saturate"
        return CType("ap_fixed", dtype.signed, dtype.bits, dtype.fracs, *modes)
    return (native if dtype.bits in _NATIVE_WIDTHS else ap_int)(dtype.signed, dtype.bits)


def ap_int_for(*spans: Span) -> CType:
    """Returns the narrowest `ap_int` or `ap_uint` that holds these values."""
    low, high = hull(*spans)
    return ap_int(low < 0, bits_for(low, high, low < 0))


def signed_type_for(*spans: Span) -> CType:
    """Finds a signed type that holds these values, and prefers a native one."""
    return next((t for t in (INT, INT64) if t.holds(*spans)), ap_int_for((-1, 0), *spans))


def promoted(*types: CType) -> CType:
    """Applies C++'s usual arithmetic conversions to native operand types."""
    return max((t if t.bits >= 32 else INT for t in types), key=lambda t: (t.bits, not t.signed))


def exact_type(op: str, a: CType, b: CType) -> CType:
    """Returns the result type in the `ap_` headers, which is wide enough to be exact."""
    signed = a.signed or b.signed
    if op == "mul":
        bits, fracs = a.bits + b.bits, a.fracs + b.fracs
    else:
        fracs = max(a.fracs, b.fracs)
        whole = max(t.bits - t.fracs + (signed and not t.signed) for t in (a, b))
        bits = whole + fracs + (op in ("add", "sub"))
    family = "ap_fixed" if a.is_fixed or b.is_fixed else "ap_int"
    return CType(family, signed or op == "sub", bits, fracs)
