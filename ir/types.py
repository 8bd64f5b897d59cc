"""Scalar types. A value of any type but Float is a raw integer, scaled by 2^-fracs."""

from __future__ import annotations

import math
import numbers
import re
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

from hcl.support.errors import APIError, DTypeError
from hcl.support.limits import MAX_DECLARED_BITS, MAX_DECLARED_FRACS

ROUNDINGS = ("down", "toward_zero", "nearest", "nearest_even", "nearest_away")
OVERFLOWS = ("wrap", "saturate")


class FloatFormat(NamedTuple):
    """An IEEE 754 binary format, and what NumPy, `struct`, C and LLVM call it."""

    bits: int
    fracs: int
    # The largest power of two that it holds.
    max_exponent: int
    numpy_name: str
    struct_code: str
    c_name: str
    llvm_name: str
    # Follows C's literals and the names of its math functions, as in `1.5f` and `expf`.
    c_suffix: str

    @property
    def min_exponent(self) -> int:
        """The power of two that is its smallest subnormal number."""
        return 1 - self.max_exponent - self.fracs

    @property
    def smallest(self) -> float:
        """Its smallest normal number."""
        return math.ldexp(1, 1 - self.max_exponent)

    @property
    def largest(self) -> float:
        return math.ldexp(2 - 2.0**-self.fracs, self.max_exponent)


FLOAT_FORMATS = {
    32: FloatFormat(32, 23, 127, "float32", "<f", "float", "float", "f"),
    64: FloatFormat(64, 52, 1023, "float64", "<d", "double", "double", ""),
}


class Type:
    """The base of all types. A type is immutable and equals its spelling, such as "int8"."""

    __slots__ = ("_spelling", "bits", "fracs", "overflow", "rounding")
    keyword: ClassVar[str] = "type"
    signed: ClassVar[bool] = True
    bits: int
    fracs: int
    rounding: str | None
    overflow: str
    _spelling: str

    def __init__(self, bits: int = 32, fracs: int = 0) -> None:
        self._declare(bits, fracs)

    def _declare(
        self, bits: int, fracs: int, rounding: str | None = None, overflow: str = "wrap"
    ) -> None:
        for label, size, least, most in (
            ("bits", bits, 1, MAX_DECLARED_BITS),
            ("fraction bits", fracs, 0, MAX_DECLARED_FRACS),
        ):
            if not isinstance(size, numbers.Integral) or not least <= size <= most:
                raise DTypeError(
                    f"the number of {label} must be an integer from {least} to {most}, not {size!r}"
                )
        if rounding is not None and str(rounding) not in ROUNDINGS:
            raise DTypeError(f"rounding must be one of {', '.join(ROUNDINGS)}, not {rounding!r}")
        if str(overflow) not in OVERFLOWS:
            raise DTypeError(f"overflow must be one of {', '.join(OVERFLOWS)}, not {overflow!r}")
        self._fill(int(bits), int(fracs), rounding, overflow)

    def _fill(self, bits: int, fracs: int, rounding: str | None, overflow: str) -> None:
        fields = {"bits": bits, "fracs": fracs, "rounding": rounding, "overflow": overflow}
        for field, value in fields.items():
            object.__setattr__(self, field, value)
        object.__setattr__(self, "_spelling", self._spell())

    @classmethod
    def derived(
        cls, bits: int, fracs: int = 0, rounding: str | None = None, overflow: str = "wrap"
    ) -> Self:
        """The type of an intermediate value, to which the limits on declared types do not apply."""
        dtype = object.__new__(cls)
        dtype._fill(bits, fracs, rounding, overflow)
        return dtype

    @property
    def lowest(self) -> int:
        """The smallest raw value."""
        return -(1 << (self.bits - 1)) if self.signed else 0

    @property
    def highest(self) -> int:
        """The largest raw value."""
        return (1 << (self.bits - self.signed)) - 1

    def _spell(self) -> str:
        return f"{self.keyword}{self.bits}"

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{self!r} is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).derived, (self.bits, self.fracs, self.rounding, self.overflow)

    def __str__(self) -> str:
        return self._spelling

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.bits})"

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if isinstance(other, Type):
            return self._spelling == other._spelling
        if isinstance(other, str):
            return self._spelling == _SHORT_SPELLINGS.get(other, other)
        return NotImplemented

    def __hash__(self) -> int:
        return hash(self._spelling)


class Int(Type):
    """A two's-complement integer."""

    __slots__ = ()
    keyword = "int"

    def __init__(self, bits: int = 32) -> None:
        self._declare(bits, 0)


class UInt(Type):
    """An unsigned integer."""

    __slots__ = ()
    keyword = "uint"
    signed = False

    def __init__(self, bits: int = 32) -> None:
        self._declare(bits, 0)


class Index(Type):
    """The signed type of loop variables and subscripts. Its arithmetic never overflows."""

    __slots__ = ()

    def __init__(self) -> None:
        self._declare(64, 0)

    def _spell(self) -> str:
        return "index"

    def __repr__(self) -> str:
        return "Index()"


class FixedPoint(Type):
    """What Fixed and UFixed share. The modes say how a value is converted *to* the type.

    Without a rounding mode, floats round toward zero and fixed-point values round down.
    """

    __slots__ = ()

    def __init__(
        self, bits: int = 32, fracs: int = 0, rounding: str | None = None, overflow: str = "wrap"
    ) -> None:
        self._declare(bits, fracs, rounding, overflow)

    def _modes(self) -> dict[str, str]:
        modes = {"rounding": self.rounding, "overflow": self.overflow}
        return {name: mode for name, mode in modes.items() if mode and mode != "wrap"}

    def _spell(self) -> str:
        return "_".join([f"{self.keyword}{self.bits}_{self.fracs}", *self._modes().values()])

    def __repr__(self) -> str:
        modes = "".join(f", {name}={mode!r}" for name, mode in self._modes().items())
        return f"{type(self).__name__}({self.bits}, {self.fracs}{modes})"


class Fixed(FixedPoint):
    """A signed fixed-point number of `bits` bits in all, `fracs` of them after the point."""

    __slots__ = ()
    keyword = "fixed"


class UFixed(FixedPoint):
    """An unsigned fixed-point number of `bits` bits in all, `fracs` of them after the point."""

    __slots__ = ()
    keyword = "ufixed"
    signed = False


class Float(Type):
    """An IEEE 754 binary number of 32 or 64 bits."""

    __slots__ = ()
    keyword = "float"

    def __init__(self, bits: int = 32) -> None:
        if not isinstance(bits, numbers.Integral):
            raise DTypeError(f"the number of bits must be an integer, not {bits!r}")
        if int(bits) not in FLOAT_FORMATS:
            raise APIError(f"a Float has 32 or 64 bits, not {bits}")
        self._declare(bits, FLOAT_FORMATS[int(bits)].fracs)

    @property
    def exponent(self) -> int:
        """The bits of its exponent."""
        return self.bits - self.fracs - 1


INDEX = Index()
BOOL = UInt(1)
INT32 = Int(32)
INT64 = Int(64)
FLOAT32 = Float(32)
FLOAT64 = Float(64)

_SHORT_SPELLINGS = {"int": "int32", "uint": "uint32", "float": "float32", "bool": "uint1"}
_SPELLING = re.compile(
    r"(u?int|float)([0-9]{1,9})"
    rf"|(u?fixed)([0-9]{{1,9}})(?:_([0-9]{{1,9}}))?(?:_({'|'.join(ROUNDINGS)}))?(?:_(saturate))?"
)


@lru_cache(maxsize=4096)
def integer(signed: bool, bits: int) -> Type:
    return (Int if signed else UInt).derived(bits)


@lru_cache(maxsize=4096)
def fixed(signed: bool, bits: int, fracs: int) -> Type:
    return (Fixed if signed else UFixed).derived(bits, fracs)


def float_format(dtype: Type) -> FloatFormat:
    return FLOAT_FORMATS[dtype.bits]


def is_integer(dtype: Type) -> bool:
    return isinstance(dtype, (Int, UInt, Index))


def bits_for(low: int, high: int, signed: bool) -> int:
    """The width of the narrowest integer of that signedness that holds `low` to `high`."""
    return max(1, max(high, ~low, 0).bit_length() + signed)


def parse_type(spelling: str, *, declared: bool = True) -> Type:
    """The type that `str` spells this way. Only a `declared` one is held to the size limits."""
    if spelling == "index":
        return INDEX
    match = _SPELLING.fullmatch(_SHORT_SPELLINGS.get(spelling, spelling))
    if match is None:
        raise DTypeError(f"{spelling!r} is not a type; try int8, uint1, fixed13_11 or float32")
    keyword, bits, fixed_keyword, fixed_bits, fracs, rounding, overflow = match.groups()
    if keyword == "float":
        return Float(int(bits))
    if keyword:
        plain = Int if keyword == "int" else UInt
        return plain(int(bits)) if declared else plain.derived(int(bits))
    scaled = Fixed if fixed_keyword == "fixed" else UFixed
    make = scaled if declared else scaled.derived
    return make(int(fixed_bits), int(fracs or 0), rounding, overflow or "wrap")
