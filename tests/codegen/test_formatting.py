"""Prints that are spelled out as plain statements write what Python's own `%` writes."""

import math
import random
import struct

import numpy as np
import pytest

import hcl
from hcl.codegen.formatting import spell_out_prints
from hcl.ir.stmt import Print
from hcl.ir.walk import walk
from tests.support import run

_RANDOM = random.Random(0)
FLOATS = [
    *(0.0, -0.0, math.inf, -math.inf, math.nan, 5e-324, 2.2250738585072014e-308),
    *(1.7976931348623157e308, 0.5, 1.5, 2.5, -0.125, 9.5, 999999.5, 0.00009999995, 1e-5, 1e100),
    *(100000.0, 1000000.0, 0.0001, 2.0**52, 2.0**53 + 2),
    *(struct.unpack("d", _RANDOM.randbytes(8))[0] for _ in range(10)),
    *(round(_RANDOM.uniform(-200, 200), 3) for _ in range(10)),
]
INTEGERS = [0, 1, 7, 255, 10**18, 2**63 - 1]


def printed(formats, values, dtype, capsys):
    def kernel(x):
        with hcl.for_(0, len(values)) as i:
            hcl.print([x[i]] * len(formats), "|".join(formats) + "\n")

    s = hcl.create_schedule([hcl.placeholder((len(values),), "x", dtype)], kernel)
    module = spell_out_prints(s.module)
    prints = [stmt for stmt in walk(module.body) if isinstance(stmt, Print)]
    assert all(stmt.format == "%c" or not stmt.values for stmt in prints)
    run(module, "cpu", np.array(values))
    return [line.split("|") for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(
    "formats",
    [
        ["%f", "%.0f", "%#.0f", "%+012.2F", "%.999f"],
        ["%e", "%.0e", "% -14.1E", "%.999e"],
        ["%g", "%.0g", "%#g", "%012.3G", "%.17g"],
    ],
)
def test_floats(formats, capsys):
    wanted = [[each % value for each in formats] for value in FLOATS]
    assert printed(formats, FLOATS, "float64", capsys) == wanted


def test_integers(capsys):
    signed, unsigned = ["%d", "%+i", "% 05d", "%-8.3d", "%.0d"], ["%u", "%#o", "%#012x", "%+X"]
    values = [*INTEGERS, *(~value for value in INTEGERS)]
    wanted = [[f % v for f in signed] + [f % (v % 2**64) for f in unsigned] for v in values]
    assert printed(signed + unsigned, values, "int64", capsys) == wanted


def test_a_float_in_an_integer_field_loses_its_fraction(capsys):
    values = [-2.75, 2.0**100, math.nan, -math.inf, 65.5]
    wanted = [["   -2", "fffffffe"], [str(2**100), f"{2**100:x}"], ["nan"] * 2, ["-inf"] * 2]
    assert printed(["%5d", "%x"], values, "float32", capsys) == [*wanted, ["   65", "41"]]
