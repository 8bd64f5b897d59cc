"""The types, under HeteroCL's module name."""

from hcl import (
    Fixed,
    Float,
    Index,
    Int,
    Struct,
    Type,
    UFixed,
    UInt,
    dtype_to_hcl,
    dtype_to_str,
    get_bitwidth,
    get_fractional_bitwidth,
)

__all__ = [
    "Fixed",
    "Float",
    "Index",
    "Int",
    "Struct",
    "Type",
    "UFixed",
    "UInt",
    "dtype_to_hcl",
    "dtype_to_str",
    "get_bitwidth",
    "get_fractional_bitwidth",
]
