"""Connects Python's operators on traced values to the functions that build their IR."""

from hcl.trace import bits, operators
from hcl.trace.values import OPERATIONS

OPERATIONS.update(
    absolute=operators.absolute,
    binary=operators.binary,
    convert=operators.convert,
    invert=operators.invert,
    negative=operators.negative,
    count_or_reverse=bits.count_or_reverse,
    read_bits=bits.read_bits,
    read_field=bits.read_field,
    write_bits=bits.write_bits,
)
