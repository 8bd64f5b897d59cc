"""The formats of Print and Assert. They are parsed here and never handed to C's printf as is."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hcl.ir import arithmetic
from hcl.ir.arithmetic import Number
from hcl.ir.types import FLOAT64, Float, Type

_CONVERSION = re.compile(
    r"%%|%([-+ #0]*[0-9]{0,3}(?:\.[0-9]{0,3})?)(?:hh?|ll?|[Lzjt])?([diuoxXcfFeEgG])"
)


@dataclass(frozen=True, slots=True)
class Conversion:
    """One `%` field: its flags, width and precision, then its letter."""

    options: str
    letter: str

    @property
    def is_float(self) -> bool:
        return self.letter in "fFeEgG"


def split_format(format: str) -> list[str | Conversion]:
    """Literal text and fields, in order. Anything that is not a numeric field is text."""
    parts: list[str | Conversion] = []
    end = 0
    for match in _CONVERSION.finditer(format):
        parts += [format[end : match.start()], Conversion(*match.groups()) if match[2] else "%"]
        end = match.end()
    return [part for part in (*parts, format[end:]) if part]


def count_fields(format: str) -> int:
    return sum(isinstance(part, Conversion) for part in split_format(format))


def _format_field(field: Conversion, value: Number, dtype: Type) -> str:
    template = f"%{field.options}{field.letter}"
    if field.is_float:
        return template % arithmetic.cast(value, dtype, FLOAT64)
    if not isinstance(dtype, Float):
        value = arithmetic.shift_rounding(int(value), dtype.fracs, "down")
    elif not math.isfinite(value):
        return str(value)
    whole = int(value)
    if field.letter == "c":
        return template % (whole % 256)
    if whole < 0 and field.letter in "uoxX":
        whole %= 1 << max(32, dtype.bits)
    return template % whole


def format_values(format: str, values: Sequence[tuple[Number, Type]]) -> str:
    """Fill a format. Each value is converted to what its field asks for."""
    remaining = iter(values)
    return "".join(
        part if isinstance(part, str) else _format_field(part, *next(remaining))
        for part in split_format(format)
    )
