import copy
import itertools
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest

import hcl
from tests.lang import oracle
from tests.lang.elementwise import element, evaluate, transposed
from tests.support import run

SPELLINGS = {
    "int8": hcl.Int(8),
    "uint1": hcl.UInt(1),
    "int2047": hcl.Int(2047),
    "fixed13_11": hcl.Fixed(13, 11),
    "fixed8_0": hcl.Fixed(8),
    "ufixed8_4": hcl.UFixed(8, 4),
    "ufixed4_255": hcl.UFixed(4, 255),
    "fixed8_4_nearest_even_saturate": hcl.Fixed(8, 4, "nearest_even", "saturate"),
    "ufixed8_4_saturate": hcl.UFixed(8, 4, overflow="saturate"),
    "float32": hcl.Float(32),
    "float64": hcl.Float(64),
    "index": hcl.Index(),
}


def test_types_default_to_32_bits_and_no_fraction():
    for make in (hcl.Int, hcl.UInt, hcl.Fixed, hcl.UFixed):
        assert isinstance(make(), hcl.Type)
        assert (make().bits, make().fracs) == (32, 0)


def test_floats_know_their_fields():
    fields = [(t.bits, t.fracs, t.exponent) for t in (hcl.Float(), hcl.Float(64))]
    assert fields == [(32, 23, 8), (64, 52, 11)]


@pytest.mark.parametrize("bits", [0, -1, 2048, 8.0, "8", None])
@pytest.mark.parametrize("make", [hcl.Int, hcl.UInt, hcl.Fixed, hcl.UFixed])
def test_bad_widths_are_refused(make, bits):
    with pytest.raises(hcl.DTypeError, match="from 1 to 2047"):
        make(bits)


@pytest.mark.parametrize(
    "options", [{"fracs": 256}, {"fracs": -1}, {"fracs": 1.5}, {"rounding": "up"}, {"overflow": 1}]
)
def test_bad_fractions_and_modes_are_refused(options):
    with pytest.raises(hcl.DTypeError):
        hcl.Fixed(1000, **options)


def test_other_float_widths_are_refused():
    with pytest.raises(hcl.APIError, match="32 or 64"):
        hcl.Float(16)


def test_a_numpy_integer_is_a_width():
    assert repr(hcl.Fixed(np.int64(9), np.uint8(2))) == "Fixed(9, 2)"


def test_the_limits_do_not_hold_for_intermediates():
    wide = element(hcl.Fixed(2047, 255))
    assert ((wide * wide).dtype.bits, (wide * wide).dtype.fracs) == (4094, 510)


@pytest.mark.parametrize(("spelling", "dtype"), SPELLINGS.items())
def test_a_type_and_its_spelling_are_interchangeable(spelling, dtype):
    assert str(dtype) == hcl.dtype_to_str(dtype) == hcl.dtype_to_str(spelling) == spelling
    assert dtype == spelling and spelling == dtype and hash(dtype) == hash(spelling)
    assert type(hcl.dtype_to_hcl(spelling)) is type(dtype)
    assert hcl.placeholder((1,), dtype=spelling).dtype == dtype
    assert hcl.get_bitwidth(spelling) == dtype.bits
    assert hcl.get_fractional_bitwidth(spelling) == dtype.fracs
    assert eval(repr(dtype), vars(hcl)) == copy.deepcopy(dtype) == pickle.loads(pickle.dumps(dtype))


def test_bare_names_mean_32_bits():
    assert (hcl.dtype_to_hcl("int"), hcl.dtype_to_hcl("float")) == (hcl.Int(32), hcl.Float(32))


@pytest.mark.parametrize("spelling", ["", "int8_2", "fixed", "int2048", "fixed300_256", int, 8])
def test_what_is_not_a_type_is_refused(spelling):
    with pytest.raises(hcl.DTypeError):
        hcl.placeholder((1,), dtype=spelling)


def test_types_differ_by_class_width_fraction_or_mode():
    similar = [hcl.Int(2), hcl.UInt(2), hcl.Fixed(2, 0), hcl.UFixed(2, 0), hcl.Fixed(2, 1)]
    for a, b in itertools.combinations([*similar, hcl.Int(64), *SPELLINGS.values()], 2):
        assert a != b and a != str(b)


def test_types_are_immutable():
    with pytest.raises(AttributeError):
        hcl.Int(8).bits = 9


def test_overflow_wraps_and_widening_follows_the_source(target):
    def casts(signed, unsigned, bit):
        yield from (hcl.cast("int4", signed), signed.astype("uint4"), signed.astype("uint70"))
        yield from (unsigned.astype("int8"), unsigned.astype("int130"), bit.astype("int8"))

    columns = ("int8", [-7, 127, 24]), ("uint8", [255, 128, 1]), ("int1", [-1, 0, -1])
    assert evaluate(target, casts, *columns) == [
        [-7, -1, -8],
        [9, 15, 8],
        [2**70 - 7, 127, 24],
        [-1, -128, 1],
        [255, 128, 1],
        [-1, 0, -1],
    ]


def test_floats_round_toward_zero_and_fixed_point_rounds_down(target):
    def casts(*values):
        return [value.astype(dtype) for value in values for dtype in ("int8", "fixed8_1")]

    data = [-2.75, -0.25, 0.25, 2.75]
    truncated, floored = [[-2, 0, 0, 2], [-2.5, 0, 0, 2.5]], [[-3, -1, 0, 2], [-3, -0.5, 0, 2.5]]
    assert evaluate(target, casts, ("float32", data), ("fixed8_2", data)) == truncated + floored


def test_a_store_converts_as_cast_does(target):
    A = hcl.placeholder((3,), dtype="float64")
    B = hcl.compute((3,), lambda i: A[i], dtype="fixed6_2")
    C = hcl.compute((3,), lambda i: B[i], dtype="uint2")
    _, stored, again = run(hcl.create_schedule([A, B, C]), target, [-1.3, 9.9, 5.6])
    assert (stored.tolist(), again.tolist()) == ([-1.25, -6.25, 5.5], [2, 1, 1])


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_floats_out_of_range_wrap_and_the_rest_give_zero(target, source):
    finite, widths = [2.0**31, -3 * 2.0**62, 5 * 2.0**100, -(2.0**127)], [8, 32, 64, 65, 128, 300]

    def casts(x):
        return [x.astype(hcl.UInt(bits)) for bits in widths]

    got = evaluate(target, casts, (source, [*finite, math.nan, math.inf, -math.inf]))
    assert got == [[*(int(x) % 2**bits for x in finite), 0, 0, 0] for bits in widths]


def test_wide_values_round_once_on_the_way_to_a_float(target):
    # Rounding first to 53 bits, or to 24 before a subnormal, would make a tie of each.
    raws = [2**130 + 2**106 + 1, 2**105 + 1, -(2**107 + 2**105) - 1, 2**299 - 1, -1, 0]

    def casts(whole):
        tiny = hcl.bitcast(whole, "fixed300_255")
        return [x.astype(dtype) for x in (whole, tiny) for dtype in ("float32", "float64")]

    assert evaluate(target, casts, ("int300", raws)) == [
        [oracle.nearest_float(Fraction(raw, 2**fracs), t) for raw in raws]
        for fracs in (0, 255)
        for t in (oracle.FLOAT32, oracle.FLOAT64)
    ]


def test_a_float_converts_to_an_intermediate_type_with_a_long_fraction(target):
    def round_trip(x):
        quotient = element("fixed8_4") / element("int1100")
        return [x.astype(quotient.dtype).astype("float64")]

    data = [1.5, -5e-324, 0.0, 1e-300]
    assert evaluate(target, round_trip, ("float64", data)) == [data]


@pytest.mark.parametrize("source", ["float32", "float64", "fixed12_3", "fixed200_130"])
def test_rounding_modes(target, source):
    data = [-1.25, -0.875, -0.75, -0.25, 0.25, 0.625, 0.75, 1.25]
    want = {
        "down": [-1.5, -1, -1, -0.5, 0, 0.5, 0.5, 1],
        "toward_zero": [-1, -0.5, -0.5, 0, 0, 0.5, 0.5, 1],
        "nearest": [-1, -1, -0.5, 0, 0.5, 0.5, 1, 1.5],
        "nearest_even": [-1, -1, -1, 0, 0, 0.5, 1, 1],
        "nearest_away": [-1.5, -1, -1, -0.5, 0.5, 0.5, 1, 1.5],
    }

    def casts(x):
        return [x.astype(hcl.Fixed(5, 1, rounding=mode)) for mode in want]

    assert evaluate(target, casts, (source, data)) == list(want.values())


@pytest.mark.parametrize("source", ["float32", "fixed20_3"])
def test_saturation_comes_after_rounding(target, source):
    def casts(x):
        signed, unsigned = (make(4, 1, "nearest", "saturate") for make in (hcl.Fixed, hcl.UFixed))
        return x.astype(signed), x.astype(unsigned), x.astype(hcl.Fixed(4, 1, "nearest"))

    assert transposed(evaluate(target, casts, (source, [3.875, 7.875, -4.5, -0.125, 900]))) == [
        [3.5, 4, -4],
        [3.5, 7.5, 0],
        [-4, 0, 3.5],
        [0, 0, 0],
        [3.5, 7.5, -4],
    ]


def test_infinities_saturate_and_nan_gives_zero(target):
    def casts(x):
        return [x.astype(hcl.Fixed(8, 2, overflow="saturate"))]

    data = [math.inf, -math.inf, math.nan, 1e308]
    assert evaluate(target, casts, ("float64", data)) == [[31.75, -32, 0, 31.75]]


def test_arithmetic_drops_the_modes_and_negation_saturates(target):
    def results(x):
        return x + x, -x

    column = hcl.Fixed(4, 1, overflow="saturate"), [-4, 3.5]
    assert evaluate(target, results, column) == [[-8, 7], [3.5, -3.5]]


def test_a_saturating_accumulator_saturates_at_every_step(target):
    dtype = hcl.Fixed(4, 0, overflow="saturate")
    A, k = hcl.placeholder((4,), dtype=dtype), hcl.reduce_axis(0, 4)
    B = hcl.compute((1,), lambda _: hcl.sum(A[k], axis=k, dtype=dtype))
    assert run(hcl.create_schedule([A, B]), target, [6, 6, -3, -3])[1].tolist() == [1]


def test_a_whole_tensor_cannot_be_cast():
    with pytest.raises(hcl.APIError, match="one element is needed"):
        hcl.cast("int8", hcl.placeholder((4,)))
