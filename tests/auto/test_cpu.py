"""The CPU's planner: right values, a printed form that replays, and the calls that matter."""

import os
import random

import numpy as np
import pytest

import hcl
from benchmarks.polybench import KERNELS
from hcl.auto import planned
from hcl.auto.cpu.machine import Machine
from tests.support import draw, run


@pytest.fixture(autouse=True)
def one_processor(monkeypatch):
    monkeypatch.setattr(Machine, "chosen", lambda: Machine(256, 16, 2))


@pytest.fixture
def small_counts_as_large(set_options):
    set_options(least_planned_work=0, cached_bytes=0, fewest_uses_of_a_copy=0)
    set_options(least_parallel_work=1, least_hot_repetitions=0)


def found_for(s, chooser=lambda name, options: 0):
    before, again = s.module, hcl.Schedule(s._state.program)
    best = planned(s, "cpu", None, None, chooser)
    exec(str(best), {"s": again, "hcl": hcl})
    assert again.module == best.module and s.module is before
    return best


def kept(schedule):
    buffers = hcl.lower(schedule, "cpu").buffers.values()
    return {buffer.name: buffer.shape for buffer in buffers if buffer.kind != "temporary"}


@pytest.mark.parametrize("dtype", ["int32", "float32", "int8"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_product_gets_a_packed_register_tile(dtype, is_transposed):
    a, b = draw(70, 45), draw(45, 83, seed=1)
    stored = np.ascontiguousarray(b.T if is_transposed else b)
    A, B = (hcl.placeholder(x.shape, name, dtype) for x, name in ((a, "A"), (stored, "B")))
    product = hcl.ops.linear if is_transposed else hcl.ops.matmul
    C = product(A, B, out_dtype="float32" if dtype == "float32" else "int32")
    best = found_for(hcl.create_schedule([A, B, C]))
    np.testing.assert_array_equal(run(best, "cpu", a, stored)[2], a @ b)
    assert all(f".{call}(" in str(best) for call in ("unroll", "vectorize", "parallel"))
    # The lanes come last in the copy, or last but for the two factors of a dot product.
    depth, lanes, *pair = kept(best)["B.cache"]
    assert (depth, pair) == ((23, [2]) if dtype == "int8" else (45, [])) and lanes % 8 == 0


def test_an_activation_and_a_residual_join_their_convolution():
    x, w = draw(1, 16, 10, 10), draw(16, 16, 3, 3, seed=1)
    X, W = hcl.placeholder(x.shape, "X"), hcl.placeholder(w.shape, "W")
    conv = hcl.ops.conv2d(X, W, padding=1, name="conv")
    total = hcl.compute(x.shape, lambda *at: conv[at] + X[at], "total")
    out = hcl.compute(x.shape, lambda *at: hcl.maximum(total[at], 0), "out")
    best = found_for(hcl.create_schedule([X, W, out]))
    padded = np.pad(x[0], ((0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    want = np.maximum(np.einsum("cyxij,fcij->fyx", windows, w[:, :]) + x[0], 0)
    np.testing.assert_array_equal(run(best, "cpu", x, w)[2][0], want)
    assert kept(best).keys().isdisjoint({"conv", "total"})


def box(T, name):
    shape = T.shape[0] - 2, T.shape[1] - 2
    taps = [(i, j) for i in range(3) for j in range(3)]
    return hcl.compute(shape, lambda y, x: sum(T[y + i, x + j] for i, j in taps), name)


def test_large_stencils_are_computed_in_strips_and_cheap_ones_inlined():
    a = draw(300, 400)
    A = hcl.placeholder(a.shape, "A")
    doubled = hcl.compute(a.shape, lambda y, x: 2 * A[y, x], "doubled")
    best = found_for(hcl.create_schedule([A, box(box(box(doubled, "one"), "two"), "out")]))
    want = 2 * a
    for _ in range(3):
        want = np.lib.stride_tricks.sliding_window_view(want, (3, 3)).sum((2, 3))
    np.testing.assert_array_equal(run(best, "cpu", a)[1], want)
    shapes = kept(best)
    assert "doubled" not in shapes and (shapes["one"], shapes["two"]) == ((40, 398), (38, 396))


def test_upsampling_interleaves_its_phases_and_a_transpose_goes_in_blocks():
    a = draw(70, 90)
    A = hcl.placeholder(a.shape, "A")
    wide = hcl.compute((70, 180), lambda y, x: A[y, x // 2] + x, "wide")
    turned = hcl.compute((90, 70), lambda y, x: A[x, y], "turned")
    best = found_for(hcl.create_schedule([A, wide, turned]))
    _, got_wide, got_turned = run(best, "cpu", a)
    np.testing.assert_array_equal(got_wide, a.repeat(2, 1) + np.arange(180))
    np.testing.assert_array_equal(got_turned, a.T)
    extents = [loop.extent for loop in best.module.loops.values()]
    assert extents == [70, 12, 8, 2, 6, 9, 16, 8]


@pytest.mark.parametrize("name", ["trmm", "doitgen", "gramschmidt"])
def test_a_sum_down_columns_is_left_for_lowering_to_vectorize_across_them(name):
    loops = found_for(KERNELS[name](40).schedule()).module.loops.values()
    assert not any(loop.reduction and loop.hint("vectorize") for loop in loops)


def test_a_function_that_is_called_twice_is_scheduled_once():
    def kernel(A, B, X, Y):
        @hcl.def_()
        def square(M, out):
            k = hcl.reduce_axis(0, 70)
            P = hcl.compute(M.shape, lambda i, j: hcl.sum(M[i, k] * M[k, j], k), "P")
            hcl.update(out, lambda i, j: P[j, i], "turned")

        square(A, X)
        square(B, Y)

    best = found_for(hcl.create_schedule([hcl.placeholder((70, 70)) for _ in range(4)], kernel))
    a, b = draw(70, 70), draw(70, 70, seed=1)
    np.testing.assert_array_equal(run(best, "cpu", a, b)[2:], [(a @ a).T, (b @ b).T])
    calls = "'P').unroll(", "'P').vectorize(", "'P').parallel(", "'turned').vectorize("
    assert [str(best).count(call) for call in calls] == [1, 1, 1, 1]


def test_the_users_calls_stay():
    A = hcl.placeholder((300, 400), "A")
    first = box(A, "first")
    out = box(first, "out")
    s = hcl.create_schedule([A, out])
    _, inner = s[first].split(first.x, 5)
    s[first].unroll(inner)
    best = found_for(s)
    assert str(best).startswith(str(s))
    added = str(best).removeprefix(str(s)).splitlines()
    assert [line for line in added if "'first'" in line] == [
        "s.stage('first').parallel(s.stage('first').axis[0])"
    ]
    hcl.verify(best, "cpu")


def test_a_schedule_that_cannot_be_lowered_raises_its_own_error():
    A = hcl.placeholder((30, 40), "A")
    first = box(A, "first")
    s = hcl.create_schedule([A, box(first, "out")])
    s[first].store_at()
    with pytest.raises(hcl.ScheduleError, match="store_at needs a compute_at"):
        hcl.autoschedule(s)


@pytest.mark.parametrize("name", KERNELS)
def test_polybench(name, small_counts_as_large):
    problem = KERNELS[name](9)
    arrays = problem.arguments()
    hcl.build(found_for(problem.schedule()))(*arrays)
    problem.check(arrays)


def random_contraction(generator):
    """A sum over permuted, shifted and strided reads, and a stage that follows it."""
    dtype = generator.choice(["int8", "uint8", "int16", "int32", "float32"])
    wide = "float32" if dtype == "float32" else "int32"
    shape = [generator.choice([1, 3, 5, 9, 17, 19]) for _ in range(generator.randint(1, 3))]
    shape[0] = min(shape[0], 5) if len(shape) == 3 else shape[0]
    depths = [generator.choice([1, 2, 3, 4, 7]) for _ in range(generator.randint(1, 2))]
    extents, operands = [*shape, *depths], []
    for _ in range(2):
        loops = generator.sample(range(len(extents)), generator.randint(1, min(len(extents), 3)))
        forms = [
            (n, generator.choice([1, 1, 1, 2]), generator.choice([None, None, len(extents) - 1]))
            for n in loops
        ]
        sizes = [k * extents[n] + (depths[-1] if tap else 0) for n, k, tap in forms]
        operands.append(
            (hcl.placeholder(tuple(sizes), dtype=dtype), forms, generator.random() < 0.25)
        )
    axes = [hcl.reduce_axis(0, depth) for depth in depths]

    def read(at, tensor, forms, is_padded):
        place = [k * at[n] + (at[tap] if tap else 0) for n, k, tap in forms]
        if not is_padded:
            return tensor[tuple(place)]
        return hcl.select(place[0] >= 1, tensor[(place[0] - 1, *place[1:])], 0)

    def element(*at):
        left, right = (read((*at, *axes), *operand) for operand in operands)
        return hcl.sum(left * right, axes, dtype=wide)

    total = hcl.compute(tuple(shape), element, dtype=wide)
    out = hcl.compute(total.shape, lambda *at: hcl.maximum(total[at], 3) + at[0], dtype=wide)
    return hcl.create_schedule([*(operand[0] for operand in operands), out])


@pytest.mark.parametrize("seed", range(int(os.environ.get("HCL_RANDOM_PROGRAMS", 40))))
def test_any_choice_keeps_a_random_contraction(seed, small_counts_as_large):
    generator = random.Random(seed)
    s = random_contraction(generator)
    best = found_for(s, lambda name, options: generator.randrange(len(options)))
    inputs = [draw(*param.shape, low=0) for param in s.module.params[:2]]
    want = run(s.unscheduled, "interpreter", *inputs)[2]
    for target in ("cpu", "interpreter"):
        np.testing.assert_array_equal(run(hcl.lower(best, "cpu"), target, *inputs)[2], want)
    np.testing.assert_array_equal(run(best, "cpu", *inputs)[2], want)
