import math

import numpy as np
import pytest

import hcl
from tests.lang.elementwise import element, evaluate, transposed

IN_NUMPY = [np.exp, np.log, np.log2, np.log10, np.sqrt, np.sin, np.cos, np.tan, np.tanh]
REFERENCES = {
    **{function.__name__: function for function in IN_NUMPY},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
}


def every_function(x):
    return [getattr(hcl, name)(x) for name in REFERENCES]


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        ("float32", "float32"),
        ("float64", "float64"),
        ("uint24", "float32"),
        ("int33", "float64"),
        ("fixed32_8", "float32"),
        ("fixed100_8", "float64"),
    ],
)
def test_functions_match_numpy(target, dtype, result):
    assert {value.dtype for value in every_function(element(dtype))} == {result}
    data = hcl.cast_np([0, 0.375, 1, 2.5, 17, -3.25, -60, math.inf, -math.inf, math.nan], dtype)
    with np.errstate(all="ignore"):
        given = data.astype(result).astype(float)
        want = np.array([reference(given) for reference in REFERENCES.values()], result)
    got = evaluate(target, every_function, (dtype, data))
    np.testing.assert_allclose(got, want, rtol=4 * np.finfo(result).eps, atol=0)


def test_only_functions_that_would_show_it_avoid_rounding_an_int32():
    types = dict(zip(REFERENCES, (x.dtype for x in every_function(element("int32"))), strict=True))
    singles = {"exp", "tanh", "erf", "sigmoid"}
    assert types == {name: "float32" if name in singles else "float64" for name in REFERENCES}


def test_the_logarithm_of_zero_is_minus_infinity(target):
    def results(x):
        return hcl.log(x), hcl.log2(x), hcl.log10(0)

    assert evaluate(target, results, ("int32", [0])) == [[-math.inf]] * 3


@pytest.mark.parametrize(
    "row",
    [
        "float32 float64 float64",
        "float32 int64 float32",
        "int32 float64 float64",
        "int64 float32 float32",
        "index int8 float64",
    ],
)
def test_the_type_of_power(row):
    base, exponent, result = row.split()
    assert hcl.power(element(base), element(exponent)).dtype == result


@pytest.mark.parametrize(("dtype", "digits"), [("int32", 24), ("int64", 53)])
def test_power_is_exact_when_it_can_be(target, dtype, digits):
    pairs = [(x, n) for x in range(-12, 13) for n in range(40) if abs(x) ** n <= 2**digits]
    columns = zip((dtype, "uint8"), transposed(pairs), strict=True)
    assert evaluate(target, lambda x, n: (hcl.power(x, n), hcl.power(2, n), x**2), *columns) == [
        [x**n for x, n in pairs],
        [2**n for _, n in pairs],
        [x * x for x, _ in pairs],
    ]


def test_power_follows_ieee_at_the_edges(target):
    columns = ("float64", [0, -8, 10, 4, math.nan, -2]), ("float64", [-1, 0.5, 999, -0.5, 0, 9999])
    got = evaluate(target, lambda x, y: [hcl.power(x, y)], *columns)
    np.testing.assert_array_equal(got, [[math.inf, math.nan, math.inf, 0.5, 1, -math.inf]])


@pytest.mark.parametrize(
    ("dtype", "result", "data"),
    [
        ("int8", "int9", [-128, -1, 127]),
        ("int128", "int129", [-(2**127), 0, 5]),
        ("uint8", "uint8", [0, 255]),
        ("fixed4_2", "fixed5_2", [-2, -0.25, 1.75]),
        ("float32", "float32", [-1.5, -math.inf, 2]),
    ],
)
def test_abs_never_overflows(target, dtype, result, data):
    assert hcl.abs(element(dtype)).dtype == result
    assert (
        evaluate(target, lambda x: (hcl.abs(x), abs(x)), (dtype, data)) == [[*map(abs, data)]] * 2
    )


def test_minimum_maximum_and_clamp_compare_values_not_bits(target):
    def results(a, b):
        return hcl.minimum(a, b), hcl.maximum(a, b), hcl.clamp(a, -3, b), hcl.clamp(b, 1.5, 9)

    got = evaluate(target, results, ("fixed8_1", [-7.5, 3.5, 60]), ("uint8", [255, 4, 0]))
    assert got == [[-7.5, 3.5, 0], [255, 4, 60], [-3, 3.5, 0], [9, 4, 1.5]]


def test_minimum_and_maximum_propagate_nan_and_order_the_zeros(target):
    def results(a, b):
        return hcl.minimum(a, b), hcl.maximum(a, b)

    columns = ("float32", [math.nan, 1, 0.0, -0.0]), ("float32", [1, math.nan, -0.0, 0.0])
    assert (
        str(evaluate(target, results, *columns)) == "[[nan, nan, -0.0, -0.0], [nan, nan, 0.0, 0.0]]"
    )


@pytest.mark.parametrize(
    ("dtype", "data"),
    [
        ("float64", [-2.5, -0.1, 3, 1e30]),
        ("fixed4_2", [-2, -0.25, 1, 1.75]),
        ("ufixed4_2", [0, 0.25, 3.75]),
        ("fixed3_6", [-0.0625, 0, 0.03125]),
        ("int70", [-(2**69), 5]),
    ],
)
def test_floor_and_ceil_are_exact(target, dtype, data):
    got = evaluate(target, lambda x: (hcl.floor(x), hcl.ceil(x)), (dtype, data))
    assert got == [[*map(math.floor, data)], [*map(math.ceil, data)]]
