"""Vector code for each instruction set: its values, and that the right instructions come out."""

import platform
import re

import numpy as np
import pytest

import hcl
from hcl.codegen.llvm.jit import assembly
from hcl.codegen.llvm.processor import chosen_processor
from hcl.support.options import changed_options
from tests.support import draw, run

IS_X86 = platform.machine() == "x86_64"


@pytest.fixture(params=["native", "x86-64", "x86-64-v3"])
def processor(request, monkeypatch):
    monkeypatch.setenv("HCL_CPU", request.param)
    if not chosen_processor().runs_here():
        pytest.skip(f"this machine cannot run {request.param}")
    with changed_options(optimize=True):
        yield


def machine_code(s, name, monkeypatch):
    monkeypatch.setenv("HCL_CPU", name)
    return assembly(hcl.build(s, "llvm-ir"))


PLACES = {
    "reversed": lambda i: 299 - i,
    "every third": lambda i: 3 * i + 2,
    "backwards by two": lambda i: 299 - 2 * i,
    "doubled": lambda i: (i + 1) // 2,
    "in turns": lambda i: i // 2 + 2 * (i % 2),
    "far apart": lambda i: 17 * i % 300,
}


@pytest.mark.parametrize("dtype, lanes", [("int8", 16), ("int32", 5), ("float64", None)])
def test_lanes_that_lie_apart(processor, dtype, lanes):
    """The last elements of A are read, so a load that is too wide would leave the array."""
    A = hcl.placeholder((300,), "A", dtype)
    stages = [
        hcl.compute(
            (100,), lambda i: hcl.select(i % 7 < (7 if whole else 5), A[place(i)], 1), dtype=dtype
        )
        for place in PLACES.values()
        for whole in (True, False)
    ]
    s = hcl.create_schedule([A, *stages])
    for stage in stages:
        s[stage].vectorize(0 if lanes is None else s[stage].split(0, lanes)[1])
    a, i = draw(300), np.arange(100)
    want = [np.where(i % 7 < n, a[place(i)], 1) for place in PLACES.values() for n in (7, 5)]
    np.testing.assert_array_equal(run(s, "cpu", a)[1:], want)


def interleaved(as_loop):
    A, B = hcl.placeholder((70,), "A"), hcl.placeholder((70, 3), "B")
    with hcl.for_(0, 70, tag="pixels") as i:
        if as_loop:
            with hcl.for_(0, 3) as c:
                B[i, c] = A[69 - i] * (c + 1)
        else:
            for c in range(3):
                B[i, c] = A[69 - i] * (c + 1)
    s = hcl.create_schedule([A, B])
    s.stage("pixels").vectorize(0)
    return s


@pytest.mark.parametrize("as_loop", [False, True])
def test_interleaved_stores_become_one(processor, as_loop):
    s, a = interleaved(as_loop), draw(70)
    assert "scatter" not in hcl.build(s, "llvm-ir")
    np.testing.assert_array_equal(run(s, "cpu", a)[1], a[::-1, None] * [1, 2, 3])


def product(dtype, result, *, columns=19, in_pairs=False):
    hcl.init(result)
    A, B = hcl.placeholder((7, 24), "A", dtype), hcl.placeholder((24, columns), "B", dtype)
    k = hcl.reduce_axis(0, 24)
    C = hcl.compute((7, columns), lambda i, j: hcl.sum(A[i, k] * B[k, j], k), "C")
    s = hcl.create_schedule([A, B, C])
    io, ii, jo, ji = s[C].tile(0, 1, 4, 8)
    steps = s[C].split(k, 2) if in_pairs else [k]
    s[C].reorder(io, jo, steps[0], ii, ji)
    s[C].unroll(ii)
    s[C].vectorize(ji)
    return s


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "float32"])
def test_register_tiles_with_remainders(processor, dtype):
    is_float = dtype == "float32"
    low, high = (-99, 99) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    a, b = draw(7, 24, low=low, high=high), draw(24, 19, low=low, high=high)
    a[0] = b[:, 0] = low
    s = product(dtype, dtype if is_float else "int32", columns=19, in_pairs=not is_float)
    np.testing.assert_array_equal(run(s, "cpu", a, b)[2], a @ b)
    s = product(dtype, dtype if is_float else "int32", columns=16, in_pairs=not is_float)
    np.testing.assert_array_equal(run(s, "cpu", a, b[:, :16])[2], a @ b[:, :16])


@pytest.mark.parametrize(
    "name, fused, paired",
    [
        ("x86-64", "mulps", "pmaddwd"),
        ("x86-64-v3", "vfmadd", "vpmaddwd"),
        ("aarch64", "fmla", "smull|smlal"),
    ],
)
def test_each_instruction_set_gets_its_own_products(name, fused, paired, monkeypatch):
    assert fused in machine_code(product("float32", "float32", columns=16), name, monkeypatch)
    code = machine_code(product("int8", "int32", columns=16, in_pairs=True), name, monkeypatch)
    assert re.search(paired, code)
    assert ("ymm" in code) == (name == "x86-64-v3")


def test_code_for_another_processor_is_written_and_not_run(monkeypatch):
    from hcl.codegen.cpu.library import library_files

    monkeypatch.setenv("HCL_CPU", "aarch64" if IS_X86 else "x86-64")
    s = interleaved(True)
    machine = library_files(hcl.lower(s, "cpu"))["kernel.o"][18]
    assert machine == (183 if IS_X86 else 62)
    with pytest.raises(hcl.APIError, match="cannot run"):
        hcl.build(s)
    monkeypatch.setenv("HCL_CPU", "pentium")
    with pytest.raises(hcl.APIError, match="HCL_CPU is one of"):
        hcl.build(s)


@pytest.mark.parametrize("lanes", [None, 8])
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_a_reduction_stays_in_lanes_until_its_loops_end(processor, lanes, reduce):
    A, r, c = hcl.placeholder((3, 5, 203), "A"), hcl.reduce_axis(0, 5), hcl.reduce_axis(0, 203)
    B = hcl.compute((3,), lambda i: getattr(hcl, reduce)(A[i, r, c], [r, c], A[i, r, c] % 2 == 0))
    s = hcl.create_schedule([A, B])
    s[B].vectorize(c if lanes is None else s[B].split(c, lanes)[1])
    a = draw(3, 5, 203, low=-9999, high=9999)
    want = getattr(np, reduce)(a, (1, 2), where=a % 2 == 0, initial=0)
    np.testing.assert_array_equal(run(s, "cpu", a)[1], want)
    assert "alloca <" in hcl.build(s, "llvm-ir")


@pytest.mark.parametrize("divisor", [3, 7, 9, 255, 1000, 65521])
def test_division_through_floats_is_exact(divisor):
    B = hcl.compute((1 << 22,), lambda i: hcl.cast("uint22", i ^ 1) / divisor, "B", "uint32")
    s = hcl.create_schedule([B])
    s[B].vectorize(0)
    assert "sitofp" in hcl.build(s, "llvm-ir")
    np.testing.assert_array_equal(run(s, "cpu")[0], (np.arange(1 << 22) ^ 1) // divisor)


@pytest.mark.parametrize(
    ("weights", "bias", "divisor", "is_narrow"),
    [
        ([1, 1, 1], 0, 3, True),
        ([1, 1], 1, 2, True),
        ([1, 2, 1, 2, 4, 2, 1, 2, 1], 8, 16, True),
        ([1] * 9, 4, 9, True),
        ([3, 1], 5, 7, True),
        ([1, 1, 1], 3, 3, False),
        ([1, -1, 3], 65535, 5, False),
        ([300, 300], 0, 601, False),
    ],
)
def test_a_mean_of_16_bit_values_stays_in_16_bits(processor, weights, bias, divisor, is_narrow):
    a = draw(len(weights), 4096, low=0, high=1 << 16)
    a[:, :2048] = np.random.default_rng(0).choice([0, 1, 255, 65534, 65535], (len(a), 2048))
    a[:, 0] = 65535
    A = hcl.placeholder(a.shape, "A", "uint16")
    B = hcl.compute(
        (4096,), lambda i: (sum(k * A[at, i] for at, k in enumerate(weights)) + bias) / divisor
    )
    s = hcl.create_schedule([A, B])
    s[B].vectorize(0)
    assert bool(re.search(r"udiv <\d+ x i16>", hcl.build(s, "llvm-ir"))) == is_narrow
    np.testing.assert_array_equal(run(s, "cpu", a)[1], (weights @ a + bias) // divisor)


@pytest.mark.parametrize("width", [13, 24, 31, 56])
def test_a_tile_of_sums_of_any_width_is_in_whole_registers(width, monkeypatch):
    a, b = draw(3, 50), draw(50, width, seed=1)
    A, B = (hcl.placeholder(each.shape, dtype="float32") for each in (a, b))
    s = hcl.create_schedule([A, B, C := hcl.ops.matmul(A, B)])
    s[C].reorder(C.k, C.i, C.j)
    s[C].vectorize(C.j)
    np.testing.assert_array_equal(run(s, "cpu", a, b)[2], a @ b)
    monkeypatch.setenv("HCL_CPU", "x86-64-v3")
    lanes = {int(n) for n in re.findall(r"fmuladd\.v(\d+)", hcl.build(s, "llvm-ir"))}
    assert lanes and all(n <= 8 or n.bit_count() == 1 for n in lanes)


def test_floats_become_integers_in_and_out_of_range(processor):
    a = np.array([1.9, -1.9, 255.5] * 8 + [3e9, -3e9, 1e30, np.nan, np.inf, 2**31, 0, 7], "f4")
    A = hcl.placeholder(a.shape, "A", "float32")
    s = hcl.create_schedule([A, B := hcl.compute(a.shape, lambda i: A[i], "B", "int32")])
    s[B].vectorize(s[B].split(0, 8)[1])
    want = [(int(x) + 2**31) % 2**32 - 2**31 if np.isfinite(x) else 0 for x in a]
    assert run(s, "cpu", a)[1].tolist() == want


@pytest.mark.parametrize("misalignment", [0, 1])
@pytest.mark.parametrize("pays", [True, False])
def test_a_large_output_bypasses_the_cache_where_that_pays(misalignment, pays, monkeypatch):
    monkeypatch.setattr("hcl.codegen.llvm.processor.Processor.gains_by_streaming", pays)
    A = hcl.placeholder((1031, 2052), "A")
    s = hcl.create_schedule([A, B := hcl.compute(A.shape, lambda y, x: A[y, x] + y)])
    s[B].parallel(0)
    assert bool(re.search("movnt|stnp", assembly(hcl.build(s, "llvm-ir")))) == pays
    a = draw(*A.shape)
    got = np.zeros(a.size + misalignment, np.int32)[misalignment:].reshape(a.shape)
    hcl.build(s)(a, got)
    np.testing.assert_array_equal(got, a + np.arange(1031)[:, None])


def test_a_multiply_add_is_fused_only_in_a_sum_that_the_user_vectorized():
    """Unscheduled sums are vectorized too, and must round as the interpreter does."""
    a, b = (np.random.default_rng(n).random((40, 40), np.float32) for n in range(2))
    A, B = (hcl.placeholder((40, 40), name, "float32") for name in "AB")
    s = hcl.create_schedule([A, B], hcl.ops.matmul)
    want = np.zeros_like(a)
    for k in range(40):
        want += a[:, k, None] * b[k]
    assert "x float>" in hcl.build(s, "llvm-ir")
    np.testing.assert_array_equal(run(s, "cpu", a, b)[2], want)
    hcl.update(A, lambda y, x: A[y, x] + B[y, x] * B[y, x], "no_sum")
    s = hcl.create_schedule([A, B])
    s.stage("no_sum").vectorize(1)
    np.testing.assert_array_equal(run(s, "cpu", a, b)[0], a + b * b)


def vectorized(kernel, *shapes):
    s = hcl.create_schedule([hcl.placeholder(shape) for shape in shapes], kernel)
    s[kernel.lanes].vectorize(0)
    return s


def test_dot_products_over_a_tensor_that_each_lane_has_its_own_of():
    A, W = hcl.placeholder((4, 8192), "A", "int8"), hcl.placeholder((4,), "W", "int8")
    T, k = hcl.compute(A.shape, lambda k, x: A[k, x] >> 1, "T", "int8"), hcl.reduce_axis(0, 4)
    B = hcl.compute((8192,), lambda x: hcl.sum(T[k, x] * W[k], k))
    s, a, w = hcl.create_schedule([A, W, B]), draw(4, 8192), draw(4)
    s[T].compute_at(s[B], 0)
    np.testing.assert_array_equal(run(s, "cpu", a, w)[2], w @ (a >> 1))


def test_neighbouring_stores_to_such_a_tensor():
    def kernel(A, B):
        with hcl.for_(0, 2, tag="lanes") as x:
            T = hcl.compute((4,), lambda k: 0)
            with hcl.for_(0, 3) as k:
                T[x + k] = A[x, k]
            hcl.update(B[x], lambda k: T[k])

    got = run(vectorized(kernel, (2, 3), (2, 4)), "cpu", [[1, 2, 3], [4, 5, 6]])[1]
    assert got.tolist() == [[1, 2, 3, 0], [0, 4, 5, 6]]


def test_an_index_that_was_not_checked_in_a_lane_is_not_followed():
    A, P = hcl.placeholder((16,), "A"), hcl.placeholder((16,), "P")
    T = hcl.compute((16,), lambda i: A[i] * A[i] + i)
    B = hcl.compute((16,), lambda x: hcl.select(P[x] < 16, T[P[x]], 0))
    s, p = hcl.create_schedule([A, P, B]), np.array([2, 2**31 - 1] * 8)
    s[T].compute_inline()
    s[B].vectorize(0)
    assert run(s, "cpu", np.arange(16), p)[2].tolist() == [6, 0] * 8


def test_no_hoisted_check_parts_lanes_that_depend_on_each_other(set_options):
    set_options(smallest_program=0)

    def kernel(A, P, B):
        with hcl.for_(0, 8, tag="lanes") as x, hcl.for_(0, 128) as k:
            B[k + 1, x + 1] = B[k, x] + hcl.select(P[x] + k < 200, A[P[x] + k], 0)

    s, inputs = vectorized(kernel, (200,), (8,), (129, 9)), (np.ones(200), [0, 150] * 4)
    np.testing.assert_equal(run(s, "cpu", *inputs), run(s.unscheduled, "interpreter", *inputs))


def test_sums_in_lanes_are_combined_before_an_assertion_can_end_the_run():
    def kernel(A, B):
        with hcl.for_(0, 4) as i:
            hcl.assert_(A[i, 0] < 32, "")
            with hcl.for_(0, 16, tag="lanes") as j:
                B[0] += A[i, j]

    hcl.init(raise_assert_exception=False)
    assert run(vectorized(kernel, (4, 16), (1,)), "cpu", np.arange(64).reshape(4, 16))[1] == 496


@pytest.mark.parametrize("limit, count", [(-(2**63), 0), (2**63 - 1, 256), (7, 7)])
def test_lanes_compare_with_any_index(limit, count):
    N = hcl.placeholder((1,), "N", "int64")
    s = hcl.create_schedule(
        [N, B := hcl.compute((256,), lambda x: x < hcl.cast(hcl.Index(), N[0]))]
    )
    s[B].vectorize(0)
    assert run(s, "cpu", [limit])[1].sum() == count


@pytest.mark.parametrize("is_vectorized", [False, True])
@pytest.mark.parametrize("unsigned", ["uint32", "uint64"])
def test_a_small_negative_number_made_unsigned_rounds_as_a_float(
    processor, unsigned, is_vectorized
):
    a = np.array([-5, 7, -300, -1] * 3, np.int16)
    A = hcl.placeholder(a.shape, "A", "int16")
    B = hcl.compute(
        a.shape, lambda i: hcl.cast("float32", hcl.cast(unsigned, A[i] * 3)), "B", "int32"
    )
    s = hcl.create_schedule([A, B])
    if is_vectorized:
        s[B].vectorize(0)
    rounded = (3 * a).astype(unsigned).astype(np.float32)
    assert run(s, "cpu", a)[1].tolist() == [(int(x) + 2**31) % 2**32 - 2**31 for x in rounded]


@pytest.mark.parametrize("bits", [63, 64, 65, 126, 128])
def test_each_lane_of_a_wide_integer_keeps_its_own_sign(bits):
    A, T = hcl.placeholder((2, 4, 4), "A", "uint8"), hcl.placeholder((4,), "T", "float32")
    B = hcl.compute(A.shape, lambda z, y, x: A[z, y, x] + T[y], "B", hcl.UInt(bits))
    s = hcl.create_schedule([A, T, B])
    z, y, x = B.axis
    s[B].reorder(x, z, y)
    s[B].vectorize(x)
    a = np.random.default_rng(0).integers(0, 99, A.shape, np.uint8)
    t, b = np.float32([-38.5, -8.875, 40.75, -60]), hcl.asarray(np.zeros(A.shape), B.dtype)
    hcl.build(s)(a, t, b)
    assert b.asnumpy().ravel().tolist() == [int(v) % 2**bits for v in (a + t[:, None]).ravel()]
