import copy
import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

import hcl
from tests.lang import oracle
from tests.lang.elementwise import element, evaluate, transposed
from tests.support import run

ARITHMETIC = [operator.add, operator.sub, operator.mul]
DIVISIONS = [operator.truediv, operator.floordiv, operator.mod]
BITWISE = list(oracle.BITWISE.values())
SHIFTS = [operator.lshift, operator.rshift]
COMPARISONS = list(oracle.COMPARISONS.values())
EVERY_OPERATOR = ARITHMETIC + DIVISIONS + BITWISE + SHIFTS + COMPARISONS


@pytest.mark.parametrize(
    "row",
    [
        "int8 + int5 int9",
        "int8 + uint8 int10",
        "uint8 - uint3 int9",
        "fixed8_6 + uint4 fixed12_6",
        "ufixed8_2 - ufixed8_6 fixed13_6",
        "int8 * uint5 int13",
        "ufixed8_2 * fixed6_3 fixed14_5",
        "int8 / int20 int9",
        "int8 // uint20 int8",
        "uint8 / int4 int9",
        "fixed8_2 / fixed6_1 fixed15_7",
        "int8 / ufixed6_4 fixed15_2",
        "ufixed8_2 // uint4 ufixed8_0",
        "int8 / fixed4_6 fixed15_0",
        "uint8 % int4 int9",
        "fixed8_2 % fixed8_5 fixed11_5",
        "uint8 & int8 int9",
        "uint8 | uint3 uint8",
        "int4 ^ int9 int9",
        "uint3 << int32 uint3",
        "fixed8_2 >> uint64 fixed8_2",
        "int8 < float64 uint1",
        "fixed8_2 == uint9 uint1",
        "int64 + float32 float32",
        "float32 * fixed90_4 float32",
        "float32 / float64 float64",
        "index + int8 int34",
        "index * uint8 uint40",
        "index - index index",
        "index // index index",
        "index + float32 float32",
    ],
)
def test_result_types(row):
    left, symbol, right, result = row.split()
    a, b = (hcl.reduce_axis(0, 9) if t == "index" else element(t) for t in (left, right))
    assert eval(f"a {symbol} b", {"a": a, "b": b}).dtype == result


def test_select_has_the_common_type_and_unary_operators_keep_theirs():
    assert hcl.select(element("int8"), element("uint8"), element("fixed6_3")).dtype == "fixed12_3"
    for dtype in ("int5", "fixed9_3"):
        assert (-element(dtype)).dtype == (~element(dtype)).dtype == dtype
    assert ((-element("uint5")).dtype, (~element("uint5")).dtype) == ("int6", "uint5")


@pytest.mark.parametrize(
    ("literal", "dtype"),
    [
        (True, "uint1"),
        (np.True_, "uint1"),
        (0, "int32"),
        (np.uint8(3), "int32"),
        (-(2**31), "int32"),
        (2**31, "int33"),
        (-(2**100), "int101"),
        (0.5, "float64"),
        (np.float32(0.5), "float64"),
    ],
)
def test_literal_types(literal, dtype):
    assert hcl.select(element("uint1"), literal, literal).dtype == dtype


def test_a_float_literal_takes_the_type_of_a_float_beside_it(target):
    def results(single, whole):
        return single == 0.1, 0.1 * single, whole * 0.1

    tenth = np.float32(0.1)
    got = evaluate(target, results, ("float32", [0.1]), ("int8", [3]))
    assert got == [[1], [float(tenth * tenth)], [3 * 0.1]]


def test_large_literals_keep_their_value(target):
    def results(x):
        return x + 2**31, x & 0xFFFFFFFF, 2**64 * x, x < 0x80000000, hcl.cast("uint64", 2**64 - 1)

    want = [2**31 - 1, 2**32 - 1, -(2**64), 1, 2**64 - 1]
    assert transposed(evaluate(target, results, ("int32", [-1]))) == [want]


def test_numbers_work_on_either_side_of_every_operator(target):
    def results(x, wrapper=np.int16):
        return [r for op in EVERY_OPERATOR for r in (op(x, 5), op(x, wrapper(5)), op(21, x))]

    want = [[int(result) for result in results(x, int)] for x in (3, 21)]
    assert transposed(evaluate(target, results, ("int32", [3, 21]))) == want


@pytest.mark.parametrize("number", [np.int64(2), np.float64(2), np.uint8(2)])
def test_a_numpy_scalar_on_the_left_is_refused(number):
    for op, right in itertools.product(EVERY_OPERATOR, [element("int8"), hcl.scalar(1)]):
        with pytest.raises(hcl.APIError, match="NumPy"):
            op(number, right)


@pytest.mark.parametrize("use", [bool, int, float, range, list, math.sqrt, lambda x: max(x, 1)])
def test_python_cannot_read_a_traced_value(use):
    with pytest.raises(hcl.APIError, match="traced value"):
        use(element("int8"))


def test_a_copied_value_reads_the_same_tensor(target):
    assert evaluate(target, lambda x: copy.deepcopy([copy.copy(x), x + 1]), ("int8", [4])) == [
        [4],
        [5],
    ]


@pytest.mark.parametrize("operand", ["1", None, [1], 1j])
def test_what_is_no_number_is_no_operand(operand):
    with pytest.raises(hcl.APIError, match="expected a number"):
        element("int8") + operand


@pytest.mark.parametrize("op", BITWISE + SHIFTS)
def test_floats_have_no_bitwise_operators(op):
    for left, right in [(element("float32"), 1), (element("int8"), 1.0)]:
        with pytest.raises(hcl.APIError):
            op(left, right)


def test_fixed_point_has_no_and_or_xor():
    for op in BITWISE:
        with pytest.raises(hcl.APIError, match="takes integers"):
            op(element("fixed8_2"), 1)


@pytest.mark.parametrize("bits", [1, 8, 32, 64, 65, 128, 129, 400])
def test_extreme_operands_of_mixed_sign_are_exact(target, bits):
    def results(a, b):
        return [op(a, b) for op in ARITHMETIC + BITWISE + COMPARISONS] + [a // b]

    half = 2 ** (bits - 1)
    pairs = list(itertools.product([-half, -1, half - 1], [1, half, 2 * half - 1]))
    columns = zip((hcl.Int(bits), hcl.UInt(bits)), transposed(pairs), strict=True)
    assert transposed(evaluate(target, results, *columns)) == [results(*pair) for pair in pairs]


def test_unsigned_differences_and_negations_are_exact(target):
    def results(a, b, signed):
        return a - b, -a, ~a, (-signed).astype("int16"), ~signed

    got = evaluate(target, results, ("uint8", [1]), ("uint8", [2]), ("int8", [-128]))
    assert got == [[-1], [-1], [254], [128], [127]]


@pytest.mark.parametrize("dtype", ["int8", "int64", "int100", "int300"])
def test_integer_division_truncates_or_floors(target, dtype):
    lowest = -(2 ** (hcl.get_bitwidth(dtype) - 1))
    columns = (dtype, [7, -7, 7, -7, lowest]), (dtype, [2, 2, -2, -2, -1])
    assert evaluate(target, lambda a, b: (a / b, a // b, a % b), *columns) == [
        [3, -3, -3, 3, -lowest],
        [3, -4, -4, 3, -lowest],
        [1, -1, 1, -1, 0],
    ]


def test_a_divisor_is_not_narrowed_to_the_result_type(target):
    columns = ("uint8", [200, 200]), ("int32", [258, -1])
    assert evaluate(target, lambda a, b: (a / b, a % b), *columns) == [[0, -200], [200, 0]]


def test_fixed_point_division_rounds_at_the_last_bit_of_the_result(target):
    columns = ("fixed6_2", [1, -1, -7.75]), ("fixed4_1", [3, 3, 1.5])
    exact = [Fraction(a) / Fraction(b) * 32 for a, b in zip(*transposed(columns)[1], strict=True)]
    assert evaluate(target, lambda a, b: (a / b, a // b, a % b), *columns) == [
        [math.trunc(x) / 32 for x in exact],
        [math.floor(x / 32) for x in exact],
        [1, -1, -0.25],
    ]


@pytest.mark.parametrize("dtype", ["uint8", "int200", "fixed8_2"])
@pytest.mark.parametrize("symbol", ["/", "//", "%"])
def test_division_by_zero_raises_at_its_line(target, dtype, symbol):
    divide = eval(compile(f"\n\nlambda a: [7 {symbol} a]", "kernel.py", "eval"))
    with pytest.raises(hcl.DivisionByZeroError, match=r"kernel\.py:3: division by zero"):
        evaluate(target, divide, (dtype, [1, 0]))


def test_a_constant_zero_divisor_raises_too(target):
    with pytest.raises(ZeroDivisionError):
        evaluate(target, lambda a: [a + hcl.cast("int8", 1) // 0], ("int8", [1]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_follow_ieee(target, dtype):
    values = [0.0, -0.0, 7.5, -2.0, 0.1, 3e38, math.inf, math.nan]
    a, b = np.array(transposed(itertools.product(values, values)), dtype)
    operators = [*ARITHMETIC, operator.truediv, *COMPARISONS]

    def results(x, y):
        return [*(op(x, y) for op in operators), -x, x % y, x // y]

    got = np.array(evaluate(target, results, (dtype, a), (dtype, b)))
    with np.errstate(all="ignore"):
        want = np.array([*(op(a, b) for op in operators), -a, np.fmod(a, b), np.floor(a / b)])
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[got == 0]))


@pytest.mark.parametrize("bits", [5, 32, 64, 200])
def test_shifts_lose_what_leaves_the_width(target, bits):
    counts = [0, 1, bits - 1, bits, bits + 32, 2**32, 2**64 + 1, -1]

    def results(count):
        signed, unsigned = hcl.cast(hcl.Int(bits), -3), hcl.cast(hcl.UInt(bits), -3)
        return signed >> count, unsigned >> count, signed << count

    half, places = 2 ** (bits - 1), [n if 0 <= n < bits else bits for n in counts]
    assert evaluate(target, results, ("int70", counts)) == [
        [-3 >> n for n in places],
        [(2**bits - 3) >> n for n in places],
        [((-3 << n) + half) % 2**bits - half for n in places],
    ]


def test_fixed_point_shifts_move_the_raw_bits(target):
    got = evaluate(target, lambda x: (x << 2, x >> 2), ("fixed6_2", [1.25, 2.25, -0.25]))
    assert got == [[5, -7, -1], [0.25, 0.5, -0.25]]


def test_differences_of_loop_variables_keep_their_sign(target):
    def results(d, three):
        return d, d < 0, d // 2, d + 0.5, d * -2, d < three, d % three + 9, (d + three) * 2

    def kernel(three):
        def at(n, y, x):
            return results(y - x, three[0])[n]

        return tuple(
            hcl.compute((2, 3), lambda y, x: at(n, y, x), dtype="fixed32_1") for n in range(8)
        )

    schedule = hcl.create_schedule([hcl.placeholder((1,), dtype="uint8")], kernel)
    d = np.subtract.outer(range(2), range(3))
    want = [*results(d, 3)[:6], np.fmod(d, 3) + 9, (d + 3) * 2]
    np.testing.assert_array_equal(run(schedule, target, [3])[1:], want)


@pytest.mark.parametrize("dtype", ["int8", "uint200", "fixed8_1", "float32"])
def test_any_value_but_zero_is_true(target, dtype):
    def results(x):
        return hcl.select(x, 5, 6), hcl.and_(1, x, 4), hcl.or_(0, x), hcl.not_(x)

    assert evaluate(target, results, (dtype, [0, 2])) == [[6, 5], [0, 1], [0, 1], [1, 0]]


def test_connectives_of_nothing(target):
    assert {f(element("int8")).dtype for f in (hcl.and_, hcl.or_, hcl.not_)} == {hcl.UInt(1)}
    assert evaluate(target, lambda _: (hcl.and_(), hcl.or_()), ("int8", [0])) == [[1], [0]]


def test_select_and_the_connectives_are_lazy(target):
    def results(x):
        found = hcl.const_tensor([10, 0, 30])[x]
        yield hcl.select(hcl.and_(x >= 0, x < 3), found + found, -1)
        yield hcl.and_(x >= 0, x < 3, found, 60 // found == 2)
        yield hcl.or_(x == 0, 4 // x > 1)

    got = evaluate(target, results, ("int32", [0, 1, 2, -(2**30)]))
    assert got == [[20, 0, 60, -1], [0, 0, 1, 0], [1, 1, 1, 0]]


@pytest.mark.parametrize("bits", [65, 130, 300])
def test_wide_elements_are_read_and_written_under_a_vector_mask(target, bits):
    A, B = (hcl.placeholder((4,), dtype=hcl.Int(bits)) for _ in range(2))

    def body(i):
        with hcl.if_(A[i] != 0):
            B[i] = A[i]

    stage = hcl.mutate((4,), body)
    schedule = hcl.create_schedule([A, B])
    schedule[stage].vectorize(stage.axis[0])
    lowest = -(2 ** (bits - 1))
    assert run(schedule, target, [1, lowest, 0, -5], [9] * 4)[1].tolist() == [1, lowest, 9, -5]


@pytest.mark.parametrize("bits", [64, 65, 128, 300])
def test_wide_division_by_constants(target, bits):
    divisors = [1, -1, 8, -8, 10, -(2**24), -(2 ** (bits - 1))]

    def results(x):
        return [op(x, hcl.cast(x.dtype, n)) for n in divisors for op in DIVISIONS]

    data = [0, -16, 2 ** (bits - 1) - 1, -(3**39)]
    assert transposed(evaluate(target, results, (hcl.Int(bits), data))) == [
        [r for n in divisors for r in (int(Fraction(x, n)), x // n, x - n * int(Fraction(x, n)))]
        for x in data
    ]


def test_the_widest_product_and_its_quotient_are_exact(target):
    a, b = [-(3**1290), 7], [2**2047 - 1, 5**800]
    got = evaluate(target, lambda x, y: (x * y, x * y / y), ("int2047", a), ("uint2047", b))
    assert got == [[a[0] * b[0], a[1] * b[1]], a]
