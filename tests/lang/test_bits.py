import numpy as np
import pytest

import hcl
from tests.lang.elementwise import element, evaluate, transposed
from tests.support import draw, run


def field(word, low, high):
    return word % 2**high >> low


def replaced(word, low, high, new):
    return word + (new % 2 ** (high - low) - field(word, low, high) << low)


def after(target, change, dtype, word, *arguments):
    """The value of a scalar once `change` has run on it and on run-time arguments."""
    inputs = [hcl.placeholder((), dtype=t) for t in (dtype, *["int32"] * len(arguments))]
    schedule = hcl.create_schedule(inputs, lambda *scalars: change(*scalars))
    return run(schedule, target, *([x] for x in (word, *arguments)))[0].item()


def test_bits_and_slices_are_zero_extended(target):
    def results(x):
        return x[0], x[7], x[4:8], x[8:4], x[:3], x[5:], x[2:7][1:3], (x + 1)[0:9], x[3:3]

    data, ends = [-128, -75, 77], [(0, 1), (7, 8), (4, 8), (4, 8), (0, 3), (5, 8), (3, 5)]
    want = [[*(field(x, *each) for each in ends), field(x + 1, 0, 9), 0] for x in data]
    assert transposed(evaluate(target, results, ("int8", data))) == want


def test_a_slice_has_its_own_width_when_that_is_constant():
    x, k, n = element("int32"), element("uint5"), element("int32")
    assert x[k].dtype == "uint1"
    for piece in (x[3:7], x[k : k + 4], x[k + 4 : k], x[4 * k : (k + 1) * 4], x[n - 4 : n]):
        assert piece.dtype == "uint4"
    assert x[k:n].dtype == x[0:k].dtype == x[k : 2 * k].dtype == "int32"


def test_a_bound_that_wraps_gives_no_constant_width(target):
    def results(x, k):
        return [x[hcl.cast("uint3", k - 1) : k]]

    assert evaluate(target, results, ("uint8", [255, 255]), ("uint2", [0, 2])) == [[127, 1]]


@pytest.mark.parametrize("dtype", ["uint3", "int8", "uint64", "int200", "index"])
def test_positions_may_be_computed_in_any_integer_type(target, dtype):
    def results(x, k):
        return x[k], x[k > 2], x[k : k + 9], x[4:k], x[k:16]

    word, ks = 0xB6E9, [0, 3, 4, 7]
    ends = [[(k, k + 1), (k > 2, 1 + (k > 2)), (k, k + 9), sorted((4, k)), (k, 16)] for k in ks]
    got = evaluate(target, results, ("uint16", [word] * 4), (dtype, ks))
    assert transposed(got) == [[field(word, *each) for each in row] for row in ends]


def test_bounds_are_read_when_the_slice_is(target):
    def change(x):
        low = hcl.scalar(0)
        low.v = 4
        x.v = x.v[low.v : 8]

    assert after(target, change, "uint8", 0xA5) == 0xA


def test_loop_variables_index_bits_and_have_bits(target):
    A = hcl.placeholder((1,), dtype="uint32")
    B = hcl.compute((4,), lambda i: A[0][8 * i : 8 * i + 8] + 1000 * i[1] + 10000 * A[0][i])
    assert run(hcl.create_schedule([A, B]), target, [0xFF030201])[1].tolist() == [
        10001,
        2,
        1003,
        1255,
    ]


def test_the_bits_of_fixed_point_are_those_of_its_raw_value(target):
    got = evaluate(target, lambda x: (x[0], x[2:8], x.reverse()), ("fixed8_2", [-0.25, 0.5]))
    assert got == [[1, 0], [63, 0], [-0.25, 16]]


@pytest.mark.parametrize("bits", [1, 7, 32, 64, 129])
def test_reverse_and_popcount(target, bits):
    def results(x):
        signed = hcl.bitcast(x, hcl.Int(bits))
        assert signed.reverse().dtype == hcl.Int(bits)
        assert hcl.popcount(signed).dtype == (hcl.Int(bits) if bits > 2 else hcl.UInt(bits))
        return x.reverse(), hcl.popcount(x), hcl.popcount(signed), x[: bits // 2 + 1].reverse()

    def mirrored(x, width):
        return sum(field(x, k, k + 1) << (width - 1 - k) for k in range(width))

    data = [0, 1, 2**bits - 1, 3**99 % 2**bits]
    assert transposed(evaluate(target, results, (hcl.UInt(bits), data))) == [
        [mirrored(x, bits), x.bit_count(), x.bit_count(), mirrored(x, bits // 2 + 1)] for x in data
    ]


@pytest.mark.parametrize("bits", [24, 64, 200])
def test_writes_replace_bits_with_the_low_bits_of_the_value(target, bits):
    def change(x, k, minus_three):
        x.v[0] = 2
        x[0][bits - 1] = True
        x[0][k : k + 4] = 0x1A
        x.v[bits - 2 : 12] = minus_three
        x.v[2:k] = minus_three.v > 0
        x.v[k + 4 : k + 6][k == 5] = 0
        x.v[k : k + 4] += 1

    want = word = 3**150 % 2**bits
    writes = [
        (0, 1, 0),
        (bits - 1, bits, 1),
        (5, 9, 11),
        (12, bits - 2, -3),
        (2, 5, 0),
        (10, 11, 0),
    ]
    for write in writes:
        want = replaced(want, *write)
    assert after(target, change, hcl.UInt(bits), word, 5, -3) == want


@pytest.mark.parametrize(("dtype", "want"), [("int8", -124), ("fixed8_2", -28)])
def test_writing_the_top_bit_changes_the_sign(target, dtype, want):
    def change(x):
        x.v[7] = 1

    assert after(target, change, dtype, 4) == want


def test_writing_to_an_unnamed_result_or_an_empty_slice_changes_nothing(target):
    def change(x, k):
        (x.v + 1)[0] = 1
        (x.v + 1)[4:8] = 15
        x.v[k:3] = 15

    assert after(target, change, "int32", 2, 3) == 2


def test_equal_constant_bounds_cannot_be_written():
    with pytest.raises(hcl.APIError, match="no bits"):
        hcl.scalar(0).v[3:3] = 1


@pytest.mark.parametrize(
    ("key", "error"),
    [
        (8, hcl.BoundsError),
        (-1, hcl.BoundsError),
        (slice(0, 9), hcl.BoundsError),
        (1.0, hcl.DTypeError),
        (slice(0, 2.0), hcl.DTypeError),
        (slice(0, 4, 2), hcl.APIError),
        ((0, 1), hcl.TensorError),
    ],
)
def test_bad_subscripts_are_refused_while_tracing(key, error):
    with pytest.raises(error, match=r"test_bits\.py"):
        element("int8")[key]
    with pytest.raises(error):
        element("int8")[key] = 0


def test_floats_have_no_bits_to_address():
    for use in (lambda x: x[0], lambda x: x.reverse(), hcl.popcount):
        with pytest.raises(hcl.APIError, match="bitcast"):
            use(element("float32"))


@pytest.mark.parametrize("position", [8, -1, 2**64])
@pytest.mark.parametrize("key", ["k", "k : k + 2"])
def test_a_position_out_of_range_raises_at_its_line(target, position, key):
    read = eval(compile(f"\nlambda x, k: [x[{key}]]", "kernel.py", "eval"))
    with pytest.raises(hcl.BoundsError, match=r"kernel\.py:2: .* of uint8"):
        evaluate(target, read, ("uint8", [1]), ("int70", [position]))


def test_a_write_out_of_range_raises(target):
    def change(x, k):
        x.v[k] = 1

    with pytest.raises(hcl.BoundsError, match=r"x\.v\[k\] = 1"):
        after(target, change, "uint8", 0, 8)


@pytest.mark.parametrize("bits", [32, 64])
def test_bitcast_of_expressions_and_tensors(target, bits):
    real, whole = f"float{bits}", f"int{bits}"
    A = hcl.placeholder((2, 2), dtype=real)
    B = hcl.bitcast(A, whole, "B")
    C = hcl.compute(A.shape, lambda y, x: hcl.bitcast(B[y, x] ^ 1, dst_dtype=real), dtype=real)
    assert (B.name, B.dtype, B.shape) == ("B", whole, (2, 2))
    data = np.array([[1.5, -0.0], [-3e30, 1e-40]], real)
    _, patterns, neighbours = run(hcl.create_schedule([A, B, C]), target, data)
    np.testing.assert_array_equal(patterns, data.view(whole))
    np.testing.assert_array_equal(neighbours, (data.view(whole) ^ 1).view(real))


def test_bitcast_keeps_the_width():
    for source in (element("int8"), hcl.placeholder((3,), dtype="int8")):
        with pytest.raises(hcl.APIError, match="widths differ"):
            hcl.bitcast(source, "float32")


@pytest.mark.parametrize(
    ("dtype", "word"), [("uint1", "uint4"), ("int5", "int20"), ("uint40", "uint160")]
)
@pytest.mark.parametrize("axis", [0, 1])
def test_pack_puts_the_lowest_index_lowest_and_unpack_undoes_it(target, dtype, word, axis):
    A = hcl.placeholder((4, 8), dtype=dtype)
    packed = hcl.pack(A, axis, factor=4)
    unpacked = hcl.unpack(packed, axis, factor=4)
    assert (packed.dtype, unpacked.dtype, unpacked.shape) == (word, dtype, (4, 8))
    data, words, back = run(hcl.create_schedule([A, packed, unpacked]), target, draw(4, 8))
    bits, parts = A.dtype.bits, np.moveaxis(data.astype(object), axis, 0)
    want = np.moveaxis(sum(parts[k::4] % 2**bits << k * bits for k in range(4)), 0, axis)
    assert (words.astype(object) % 2 ** (4 * bits)).tolist() == want.tolist()
    np.testing.assert_array_equal(back, data)


def test_a_dtype_alone_fixes_the_factor(target):
    A = hcl.placeholder((4,), dtype="int8")
    packed = hcl.pack(A, name="words", dtype="uint16")
    unpacked = hcl.unpack(packed, dtype=hcl.Int(4))
    assert (packed.name, packed.dtype, unpacked.dtype) == ("words", "uint16", "int4")
    _, words, nibbles = run(hcl.create_schedule([A, packed, unpacked]), target, [1, -2, 0x37, 4])
    assert words.tolist() == [0xFE01, 0x0437]
    assert nibbles.tolist() == [1, 0, -2, -1, 7, 3, 4, 0]


@pytest.mark.parametrize("function", [hcl.pack, hcl.unpack])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", {}),
        ("float32", {"factor": 2}),
        ("fixed8_2", {"factor": 2}),
        ("uint8", {"factor": 3}),
        ("uint8", {"factor": 0}),
        ("uint8", {"dtype": "uint12"}),
        ("uint8", {"factor": 2, "axis": 1}),
    ],
)
def test_bad_packing_is_refused(function, dtype, options):
    with pytest.raises(hcl.APIError):
        function(hcl.placeholder((8,), dtype=dtype), **options)
