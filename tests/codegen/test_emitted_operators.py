"""Every operator and cast gives the interpreter's bits, as sanitized C++ and as MLIR."""

import itertools
import math
import random

import numpy as np
import pytest

import hcl
from hcl.ir import arithmetic, storage
from hcl.ir import expr as e
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer
from hcl.ir.interp.interpreter import Interpreter
from hcl.ir.types import OVERFLOWS, ROUNDINGS, Float, integer, parse_type
from tests.emitted.mlir import Mlir
from tests.hls_harness import Compiled

ROWS = 196
ROW = e.Var(1)
SPECIAL_FLOATS = [0.0, -0.0, math.nan, math.inf, -math.inf, 1.0, -1.5, 2.5, 1e-40, -3e38, 2.0**31]


def samples(dtype, rng):
    """Fourteen values: the ends of the range, those around zero, and some of every size."""
    if isinstance(dtype, Float):
        values = SPECIAL_FLOATS + [rng.uniform(-1, 1) * 2.0**size for size in (3, 12, 70)]
        return [arithmetic.round_float(value, dtype) for value in values]
    edges = [dtype.lowest, dtype.highest, dtype.lowest + 1, 0, 1, -1, 3, dtype.bits - 1, dtype.bits]
    drawn = [rng.choice((1, -1)) * rng.getrandbits(rng.randint(1, dtype.bits)) for _ in range(3)]
    drawn += [rng.getrandbits(dtype.bits) for _ in range(2)]
    return [arithmetic.wrap(value, dtype) for value in edges + drawn]


class Table:
    """One loop that stores many expressions of the same input columns."""

    def __init__(self):
        self.columns, self.results, self.rng = {}, [], random.Random(0)

    def column(self, spelling, side=0):
        """An even and an odd side together go through every pair of samples."""
        dtype = parse_type(str(spelling))
        buffer = self.columns.setdefault((dtype, side), len(self.columns) + 2)
        return e.Load(buffer, (ROW,), dtype)

    def add(self, *results):
        self.results += results

    def module(self):
        params = [Buffer(at, "x", dtype, (ROWS,)) for (dtype, _), at in self.columns.items()]
        first = len(params) + 2
        stores = [s.Store(at, (ROW,), each) for at, each in enumerate(self.results, first)]
        params += [Buffer(each.buffer, "y", each.value.dtype, (ROWS,)) for each in stores]
        loop = s.For(ROW.id, "i", e.Const(0), e.Const(ROWS), tuple(stores))
        return hcl.Module("top", tuple(params), (loop,), len(params) + 2)

    def cells(self):
        cells = []
        for dtype, side in self.columns:
            pairs = itertools.product(samples(dtype, self.rng), repeat=2)
            cells.append(storage.encode([pair[side % 2] for pair in pairs], dtype))
        return cells + [np.zeros(ROWS, storage.cell_dtype(each.dtype)) for each in self.results]

    def mismatches(self, compiled, at):
        module, cells = self.module(), self.cells()
        got = compiled.run_cells(at, cells).raw
        Interpreter(module).run(cells)
        wrong = []
        for number, result in enumerate(self.results):
            place = len(self.columns) + number
            pairs = zip(got[place], storage.decode(cells[place], result.dtype), strict=True)
            bad = [(row, a, b) for row, (a, b) in enumerate(pairs) if repr(a) != repr(b)]
            wrong += [f"{result} (row, got, wanted): {bad[0]}"] if bad else []
        return wrong


def binary(op, a, b):
    result = e.Binary(op, a, b)
    if op not in e.DIVISIONS or isinstance(a.dtype, Float):
        return result
    return e.Select(e.Compare("ne", b, e.Const(0, b.dtype)), result, e.Const(0, result.dtype))


def add_every_operator(table, *spellings):
    for spelling in spellings:
        a, b = table.column(spelling), table.column(spelling, 1)
        count = e.Bitcast(b, integer(b.dtype.signed, b.dtype.bits))
        for op in sorted(e.BINARY_OPS - {"pow"}):
            table.add(binary(op, a, count if op in e.SHIFTS else b))
        table.add(*(e.Binary(op, a, e.Const(a.dtype.bits // 2)) for op in sorted(e.SHIFTS)))
        table.add(*(e.Compare(op, a, b) for op in ("lt", "eq", "ge")))
        table.add(*(e.Unary(a, op) for op in ("neg", "abs", "not", "popcount", "reverse")))


def native_widths(table):
    add_every_operator(table, "int8", "uint16", "int32", "uint32", "int64", "uint64")


def odd_widths(table):
    add_every_operator(table, "uint1", "int5", "uint33", "int70")


def widest(table):
    a, b = table.column("int2047"), table.column("int2047", 1)
    table.add(*(binary(op, a, b) for op in ("add", "mul", "floordiv", "shr")))
    table.add(e.Cast(a, hcl.Float(64)), e.Cast(table.column("float64"), a.dtype))
    table.add(e.Binary("xor", a, e.Const(-(3**1200), a.dtype)))


def fixed_point(table):
    add_every_operator(table, "fixed12_5_nearest_saturate")
    a, b = table.column("ufixed9_4"), table.column("fixed12_5", 1)
    wide = hcl.Fixed(21, 9)
    product = e.Binary("mul", e.Cast(a, hcl.Fixed(21, 4)), e.Cast(b, hcl.Fixed(21, 5)))
    table.add(e.Cast(e.Binary("add", product, e.Const(-384, wide)), b.dtype))
    table.add(e.Compare("lt", e.Cast(a, wide), e.Cast(b, wide)))
    for dividend in (a, table.column("fixed12_5")):
        table.add(binary("div", e.Cast(dividend, hcl.Fixed(24, 17)), e.Cast(b, hcl.Fixed(24, 5))))
    table.add(e.Const(3**50, hcl.Fixed(90, 70)))


def floats(table):
    for spelling in ("float32", "float64"):
        a, b = table.column(spelling), table.column(spelling, 1)
        table.add(*(e.Binary(op, a, b) for op in ("add", "sub", "mul", "div", "rem", "min", "max")))
        table.add(*(e.Unary(a, op) for op in ("neg", "abs", "sqrt", "floor", "ceil")))
        table.add(*(e.Compare(op, a, b) for op in sorted(e.COMPARISONS)))
        constants = [arithmetic.round_float(value, a.dtype) for value in (*SPECIAL_FLOATS, 0.1)]
        table.add(*(e.Binary("sub", a, e.Const(value, a.dtype)) for value in constants))
        table.add(e.Bitcast(a, hcl.Int(a.dtype.bits)))
        table.add(e.Bitcast(table.column(f"int{a.dtype.bits}"), a.dtype))


def casts(table):
    spellings = ["uint1", "int32", "uint64", "int70", "fixed12_5", "float32"]
    for source, target in itertools.permutations(spellings, 2):
        table.add(e.Cast(table.column(source), parse_type(target)))
    for target in ("fixed12_5_nearest_saturate", "ufixed4_8_nearest_even_saturate"):
        sources = map(table.column, ("float64", "fixed12_5", "fixed6_20", "int32"))
        table.add(*(e.Cast(source, parse_type(target)) for source in sources))
    table.add(e.Cast(table.column("fixed70_200"), hcl.Float(32)))


def random_expression(table, rng, spellings, dtype, depth):
    """Casts between the operators, since the printer drops those that it finds redundant."""

    def operand(dtype=dtype):
        return random_expression(table, rng, spellings, dtype, depth - 1)

    other, roll = parse_type(rng.choice(spellings)), rng.random()
    if depth <= 0:
        if roll < 0.25:
            return e.Const(rng.choice(samples(dtype, rng)), dtype)
        return e.Cast(table.column(other if roll < 0.7 else dtype, rng.randrange(2)), dtype)
    if roll < 0.25:
        return e.Cast(random_expression(table, rng, spellings, other, depth - (roll < 0.1)), dtype)
    if roll < 0.35:
        compared = operand(other), e.Cast(table.column(rng.choice(spellings), 2), other)
        condition = e.Compare(rng.choice(sorted(e.COMPARISONS)), *compared)
        return (
            e.Select(condition, operand(), operand()) if roll < 0.31 else e.Cast(condition, dtype)
        )
    if roll < 0.47:
        return e.Unary(operand(), rng.choice(("neg", "not", "abs")))
    op = rng.choice(sorted(e.BINARY_OPS - {"pow"}))
    if op in e.SHIFTS:
        count = e.Const(rng.randrange(dtype.bits + 1))
        return e.Binary(op, operand(), rng.choice([count, table.column("uint1", 1), ROW]))
    return e.Cast(binary(op, operand(), operand()), dtype)


def nested(table, spellings=("int8", "uint8", "int32", "uint32", "int64", "uint64", "int5")):
    rng = random.Random(1)
    for _ in range(60):
        table.add(random_expression(table, rng, spellings, parse_type(rng.choice(spellings)), 2))


def modes(table):
    """In C++ the headers do this, and test_ap_fixed.py holds them to the interpreter."""
    sources = [table.column(each) for each in ("float64", "float32", "fixed12_5", "ufixed70_40")]
    for rounding, overflow in itertools.product(ROUNDINGS, OVERFLOWS):
        targets = hcl.Fixed(7, 1, rounding, overflow), hcl.UFixed(66, 2, rounding, overflow)
        table.add(*(e.Cast(source, target) for source in sources for target in targets))


def indices(table):
    """Arithmetic on loop variables, which MLIR has its own type and its own operators for."""
    centred = e.Binary("sub", ROW, e.Const(100))
    for op in sorted(e.BINARY_OPS - {"pow"}):
        table.add(*(e.Binary(op, left, e.Const(n)) for left in (ROW, centred) for n in (7, 8)))
        table.add(
            e.Binary(op, centred, e.Const(-3)),
            e.Binary(op, e.Const(5), e.Binary("add", ROW, e.Const(1))),
        )
    table.add(*(e.Unary(centred, op) for op in ("neg", "abs", "not", "popcount", "reverse")))
    table.add(*(e.Cast(centred, parse_type(each)) for each in ("uint3", "int70", "float32")))
    clamped = e.Binary("min", e.Binary("add", centred, centred), e.Const(30))
    table.add(
        *(
            e.Binary(op, *pair)
            for op in ("sub", "mul")
            for pair in itertools.permutations([clamped, e.Const(-2)])
        )
    )
    data = table.column("int8")
    for op, other in itertools.product(
        sorted(e.COMPARISONS), (centred, clamped, e.Cast(centred, hcl.UInt(4)))
    ):
        test = e.Compare(op, other, e.Const(6, other.dtype))
        either = e.Logical("or", test, e.Compare("gt", ROW, e.Const(150)))
        table.add(*(e.Select(each, data, e.Const(0, data.dtype)) for each in (test, either)))


FAMILIES = [native_widths, odd_widths, widest, fixed_point, floats, casts, nested, indices]


def tables(families):
    made = [Table() for _ in families]
    for fill, table in zip(families, made, strict=True):
        fill(table)
    return made


@pytest.fixture(scope="module")
def cpp():
    made = tables(FAMILIES)
    compiled = Compiled([table.module() for table in made])
    return lambda at: made[at].mismatches(compiled, at)


@pytest.mark.parametrize("family", FAMILIES)
def test_cpp_has_the_interpreters_bits(cpp, family):
    assert cpp(FAMILIES.index(family)) == []


@pytest.mark.parametrize("family", [*FAMILIES, modes])
def test_mlir_has_the_interpreters_bits(family):
    (table,) = tables([family])
    assert table.mismatches(Mlir([table.module()]), 0) == []
