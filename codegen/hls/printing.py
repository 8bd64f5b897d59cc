"""Prints a Print or an Assert as a printf call. The format is rebuilt, so user text is escaped."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hcl.codegen.hls.code import convert
from hcl.codegen.hls.expressions import Expressions
from hcl.codegen.hls.literals import string_literal
from hcl.codegen.hls.types import INT, native
from hcl.ir import make
from hcl.ir.expr import Expr
from hcl.ir.printf import Conversion, split_format
from hcl.ir.types import FLOAT64, FixedPoint, Float, integer

_OPTIONS = re.compile(r"([-+ #0]*)([0-9]*)\.?([0-9]*)")


def printf_arguments(format: str, values: Sequence[Expr], expressions: Expressions) -> str:
    template, arguments = "", []
    remaining = iter(values)
    for part in split_format(format):
        if isinstance(part, str):
            # A NUL would end the format.
            template += part.replace("%", "%%").replace("\0", "%c")
            arguments += ["0"] * part.count("\0")
        else:
            field, argument = _field(part, next(remaining), expressions)
            template += field
            arguments.append(argument)
    return ", ".join([string_literal(template), *arguments])


def _field(field: Conversion, value: Expr, expressions: Expressions) -> tuple[str, str]:
    """Returns one printf conversion and its argument."""
    dtype, letter = value.dtype, field.letter
    ((flags, width, precision),) = _OPTIONS.findall(field.options)[:1]
    # C warns of a flag that is repeated or that another overrides.
    overridden = "0" * ("-" in flags) + " " * ("+" in flags)
    flags = "".join(flag for flag in dict.fromkeys(flags) if flag not in overridden)
    if field.is_float:
        number = expressions.value(make.cast(value, FLOAT64))
        argument = f"hcl::printable({number})" if isinstance(dtype, Float) else number.text
        return f"%{flags}{width}{'.' * ('.' in field.options)}{precision}{letter}", argument
    if letter == "c":
        byte = expressions.value(make.cast(value, integer(False, 8)))
        return f"%{'-' * ('-' in flags)}{width}c", convert(byte, INT).text

    bits = max(32, dtype.bits)
    layout = f"{bits}, \"{flags}\", {width or 0}, {precision or 0}, '{letter}'"
    if isinstance(dtype, Float):
        whole_bits = (1 << (dtype.exponent - 1)) + 1
        return "%s", f"hcl::float_text<{whole_bits}>({expressions.value(value)}, {layout}).c_str()"
    if isinstance(dtype, FixedPoint):
        value = make.cast(value, integer(dtype.signed, dtype.bits))
    number = expressions.value(value)
    signed = letter in "di"
    if not precision and set(flags) <= set("-0+ " if signed else "-0"):
        for size, length, name in ((32, "", "int"), (64, "ll", "long long")):
            word = native(signed, size)
            if word.holds(number.span) or (not signed and bits == size):
                cast = f"({name})" if signed else f"(unsigned {name})"
                is_typed = number.ctype == word and size == 32
                argument = number.text if is_typed else f"{cast}({number})"
                return f"%{flags}{width}{length}{letter}", argument
    return "%s", f"hcl::integer_text<{bits + 1}>({number}, {layout}).c_str()"
