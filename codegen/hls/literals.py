"""Numbers, strings and comments as C++ source."""

from __future__ import annotations

import math

from hcl.codegen.hls.code import Code, Precedence, call
from hcl.codegen.hls.types import INT, INT64, UINT64, ap_fixed, ap_int_for, ctype_of
from hcl.ir import arithmetic
from hcl.ir.arithmetic import Number, shortest_digits
from hcl.ir.types import FLOAT32, FLOAT64, FixedPoint, Float, Type, bits_for, float_format

_ESCAPES = {"\n": "\\n", "\t": "\\t", '"': '\\"', "\\": "\\\\"}


def literal(value: Number, dtype: Type) -> Code:
    """Prints a float or a raw value of `dtype` exactly, in the simplest type that holds it."""
    if isinstance(dtype, Float):
        return _float_literal(value, dtype)
    if isinstance(dtype, FixedPoint):
        return _fixed_literal(int(value), dtype)
    return integer_literal(int(value))


def integer_literal(value: int) -> Code:
    span = value, value
    for ctype, suffix in ((INT, ""), (INT64, "LL"), (UINT64, "ULL")):
        if ctype.signed and value == ctype.span[0]:
            # Written in digits, it would be the negation of a number that does not fit.
            return Code(f"INT{ctype.bits}_MIN", ctype, span)
        if ctype.holds(span):
            precedence = Precedence.PREFIX if value < 0 else Precedence.ATOM
            return Code(f"{value}{suffix}", ctype, span, precedence)
    wide = ap_int_for(span)
    return call(str(wide), wide, f'"{value % (1 << wide.bits):#x}"', 16, bounds=span)


def _float_literal(value: float, dtype: Type) -> Code:
    ctype = ctype_of(dtype)
    if math.isfinite(value):
        text = shortest_digits(value, dtype) + float_format(dtype).c_suffix
    else:
        text = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        text = text if dtype == FLOAT32 else f"{float_format(dtype).c_name}({text})"
    return Code(text, ctype, precedence=Precedence.PREFIX if text[0] == "-" else Precedence.ATOM)


def _fixed_literal(raw: int, dtype: Type) -> Code:
    whole, fraction = divmod(raw, 1 << dtype.fracs)
    if not fraction:
        return integer_literal(whole)
    zeros = (raw & -raw).bit_length() - 1
    odd, fracs = raw >> zeros, dtype.fracs - zeros
    ctype = ap_fixed(True, max(bits_for(odd, odd, True), fracs + 1), fracs)
    if odd.bit_length() <= FLOAT64.fracs and fracs < 1 << (FLOAT64.exponent - 2):
        return call(str(ctype), ctype, arithmetic.cast(raw, dtype, FLOAT64))
    return call(f"hcl::from_bits<{ctype}>", ctype, integer_literal(odd))


def initializer(value: Number, dtype: Type) -> str:
    """Prints the initial value of a variable, whose declaration already names `dtype`."""
    code = literal(value, dtype)
    if code.ctype.is_fixed and code.text.startswith(str(code.ctype)):
        return repr(arithmetic.cast(value, dtype, FLOAT64))
    return code.text


def string_literal(text: str) -> str:
    """Prints the UTF-8 bytes of `text` as a string literal in ASCII."""
    characters = map(chr, text.encode("utf-8", "backslashreplace"))
    body = "".join(_ESCAPES.get(c, c if " " <= c <= "~" else f"\\{ord(c):03o}") for c in characters)
    # Two question marks in a row could start a trigraph.
    return '"' + (body.replace("?", "\\?") if "??" in body else body) + '"'


def comment(text: str) -> str:
    """Prints a line comment. Nothing in `text` can end it early or continue it on the next line."""
    printable = "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in text).rstrip()
    return f"// {printable}." if printable.endswith(("\\", "??/")) else f"// {printable}"
