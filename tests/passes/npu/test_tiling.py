"""Tiles, halos, double buffering and refusals: right values, and the traffic that proves them."""

import numpy as np
import pytest

import hcl
from benchmarks.polybench import KERNELS
from tests.passes.npu.running import gemmini, lowered, named, simulate, windows
from tests.support import draw


def blur(height, width):
    A = hcl.placeholder((height, width), "A")
    r, c = hcl.reduce_axis(0, 3, "r"), hcl.reduce_axis(0, 3, "c")
    B = hcl.compute((height - 2, width - 2), lambda y, x: hcl.sum(A[y + r, x + c], [r, c]), "B")
    a = draw(height, width)
    return hcl.create_schedule([A, B]), A, B, a, windows(a, 3, 3).sum((2, 3), np.int32)


@pytest.mark.parametrize("size", [40, 200, 3000])
def test_any_scratchpad_gives_the_same_values_and_writes_each_result_once(size):
    s, _, _, a, want = blur(23, 37)
    report = simulate(s, gemmini(size), [a], want)
    assert report["dram"]["write_bytes"] == want.nbytes
    assert report["dram"]["least_bytes"] == a.nbytes + want.nbytes


@pytest.mark.parametrize("double_buffer", [False, True])
def test_halos_stay_on_chip(double_buffer):
    s, _, _, a, want = blur(101, 64)
    report = simulate(s, gemmini(4096, double_buffer), [a], want)
    assert report["dram"]["read_bytes"] == a.nbytes
    assert [row["shape"] for row in named(report, "A.halo")] == [[2, 64]]


def test_a_clamped_stencil_has_one_tile_and_reads_each_row_once():
    A, a = hcl.placeholder((90, 32), "A"), draw(90, 32)
    B = hcl.compute(
        A.shape, lambda y, x: A[hcl.maximum(y - 1, 0), x] - A[hcl.minimum(y + 1, 89), x]
    )
    padded = np.pad(a, ((1, 1), (0, 0)), "edge")
    report = simulate(hcl.create_schedule([A, B]), gemmini(4096), [a], padded[:-2] - padded[2:])
    assert len(named(report, "A.tile")) == 1
    assert report["dram"]["read_bytes"] == a.nbytes


def test_a_strided_access_moves_only_its_elements():
    A, a = hcl.placeholder((40, 60), "A"), draw(40, 60)
    B = hcl.compute((20, 20), lambda y, x: A[39 - 2 * y, 3 * x + 1], "B")
    report = simulate(hcl.create_schedule([A, B]), gemmini(512), [a], a[::-2, 1::3].copy())
    assert report["dram"]["read_bytes"] == report["dram"]["write_bytes"] == 20 * 20 * 4


def test_a_result_that_is_written_under_conditions_but_in_full_is_not_loaded():
    s, a = (
        hcl.create_schedule([hcl.placeholder((9, 30))], lambda A: hcl.ops.cumsum(A, 1)),
        draw(9, 30),
    )
    assert simulate(s, gemmini(), [a], a.cumsum(1, np.int32))["dram"]["read_bytes"] == a.nbytes


def test_a_small_input_of_a_sequential_loop_is_loaded_once():
    def horner(A, K, B):
        with hcl.for_(0, 12) as step:
            factor = hcl.scalar(K[step])
            with hcl.for_(0, 600) as i:
                B[i] = B[i] * 2 + A[i] * factor.v

    s = hcl.create_schedule([hcl.placeholder((n,), f"in{n}") for n in (600, 12, 600)], horner)
    a, k = draw(600), draw(12)
    want = 77 * 2**12 + a * int(np.polyval(k, 2))
    assert named(simulate(s, gemmini(1024), [a, k], want), "in12.tile")[0]["shape"] == [12]


def test_the_users_tiles_are_followed_with_their_remainders():
    s, _, B, a, want = blur(23, 37)
    s[B].tile(B.axis[0], B.axis[1], 4, 8)
    report = simulate(s, gemmini(), [a], want)
    assert [row["shape"] for row in named(report, "A.tile")] == [[6, 10]]
    # Six bands of tiles, of which five share two rows with the next.
    assert report["dram"]["read_bytes"] == (23 + 5 * 2) * 37 * 4
    assert report["dram"]["write_bytes"] == want.nbytes


@pytest.mark.parametrize("size", [200, 3000])
def test_a_stage_whose_sum_is_split_can_be_inlined(size):
    A, k = hcl.placeholder((6, 10), "A"), hcl.reduce_axis(0, 10, "k")
    sums = hcl.compute((6,), lambda y: hcl.sum(A[y, k], k), "sums")
    B = hcl.compute((5,), lambda y: sums[y] - 2 * sums[y + 1], "B")
    s, a = hcl.create_schedule([A, B]), draw(6, 10)
    s[sums].split(k, 4)
    s[sums].compute_inline()
    simulate(s, gemmini(size), [a], (a[:-1] - 2 * a[1:]).sum(1, np.int32))


def test_a_users_tile_that_is_too_large_is_refused_at_its_line():
    s, _, B, _, _ = blur(66, 66)
    s[B].tile(B.axis[0], B.axis[1], 32, 32)
    with pytest.raises(hcl.ScheduleError) as refusal:
        lowered(s, gemmini(4096))
    assert "needs 8,192 bytes of scratchpad, and gemmini has 4,096" in refusal.value.message
    assert "sum (32x32x1, 4,096 bytes), A.tile (32x32, 4,096 bytes)" in refusal.value.message
    assert ".tile(B.axis[0]" in str(refusal.value)


def test_a_line_buffer_stays_in_the_scratchpad_or_is_refused():
    s, A, B, a, want = blur(40, 64)
    s.reuse_at(s.reuse_at(A, s[B], B.axis[0], "lines"), s[B], B.axis[1], "window")
    report = simulate(s, gemmini(2048), [a], want)
    assert [(b["space"], b["shape"]) for b in named(report, "lines")] == [("scratchpad", [3, 64])]
    assert report["dram"]["read_bytes"] == a.nbytes
    assert report["notes"] == ["window, a window within lines, has no effect on an NPU"]
    with pytest.raises(hcl.ScheduleError, match=r"needs 768 bytes .* has 512; .* lines \(3x64"):
        lowered(s, gemmini(512))


def test_a_scratchpad_too_small_for_one_step_is_refused():
    with pytest.raises(hcl.ScheduleError, match=r"bytes of scratchpad, and gemmini has 8; live"):
        lowered(blur(5, 5)[0], gemmini(8))


def test_double_buffering_hides_compute_behind_dma():
    A, a = hcl.placeholder((128, 256), "A"), draw(128, 256)
    s = hcl.create_schedule([A], lambda A: hcl.compute(A.shape, lambda y, x: 3 * A[y, x] + 1))
    (single,), (double,) = (
        simulate(s, gemmini(16384, setting), [a], 3 * a + 1)["stages"] for setting in (False, True)
    )
    assert single["bound"] == double["bound"] == "memory"
    assert single["dram_cycles"] == double["dram_cycles"] == 2 * a.nbytes // 16
    assert single["cycles"] >= single["dram_cycles"] + single["vector_cycles"]
    assert double["cycles"] <= 1.02 * double["dram_cycles"]


def test_tiles_of_different_stages_share_addresses():
    def chain(T):
        for step in range(12):
            T = hcl.compute(T.shape, lambda i: T[499 - i] + step, f"T{step}")
        return T

    a = draw(500)
    report = simulate(hcl.create_schedule([hcl.placeholder((500,))], chain), gemmini(), [a], a + 66)
    on_chip = [row["bytes"] for row in report["buffers"] if row["space"] == "scratchpad"]
    assert len(on_chip) >= 11
    assert report["scratchpad"]["peak_bytes"] <= 3 * a.nbytes
    assert report["dram"]["read_bytes"] == report["dram"]["write_bytes"] == a.nbytes


@pytest.mark.parametrize("is_rooted", [False, True])
def test_softmax_is_fused_by_rows_unless_the_schedule_forbids_it(is_rooted):
    X, x = hcl.placeholder((64, 96), "X", "float32"), draw(64, 96).astype(np.float32) / 30
    s = hcl.create_schedule([X], lambda X: hcl.ops.softmax(X, name="p"))
    if is_rooted:
        s.stage("p_exp").compute_root()
    report = simulate(s, gemmini(8192), [x], np.exp(x) / np.exp(x).sum(1, keepdims=True))
    assert len(report["stages"]) == (3 if is_rooted else 1)
    assert (report["dram"]["write_bytes"] == x.nbytes) != is_rooted


@pytest.mark.parametrize("size", [96, 1024])
@pytest.mark.parametrize("name", ["lu", "seidel-2d", "nussinov", "durbin", "syrk", "jacobi-2d"])
def test_imperative_kernels(name, size):
    problem = KERNELS[name](9)
    arguments = problem.arguments()
    hcl.build(lowered(problem.schedule(), gemmini(size)), "npu-sim")(*arguments)
    problem.check(arguments)


@pytest.mark.parametrize("size", [64, 4096])
def test_loops_that_depend_on_data_run_on_the_scalar_unit(size):
    def steps(A):
        B = hcl.compute(A.shape, lambda i: 0, "B")
        with hcl.for_(0, 40, tag="collatz") as i:
            value = hcl.scalar(A[i])
            with hcl.while_(value.v != 1):
                value.v = hcl.select(value.v % 2 == 0, value.v // 2, 3 * value.v + 1)
                B[i] += 1
        return B

    def count(n):
        return 0 if n == 1 else 1 + count(3 * n + 1 if n % 2 else n // 2)

    a, s = draw(40, low=1), hcl.create_schedule([hcl.placeholder((40,))], steps)
    want = np.array([count(n) for n in a.tolist()], np.int32)
    stage = simulate(s, gemmini(size), [a], want)["stages"][-1]
    assert stage["scalar_cycles"] > 3 * want.sum()
    assert stage["array_cycles"] == 0


def test_results_before_a_quiet_stop_reach_dram(capsys):
    def copy_until_negative(A, B):
        with hcl.for_(0, 8) as i:
            hcl.assert_(A[i] >= 0, "stopped at %d\n", i)
            B[i] = A[i]

    hcl.init(raise_assert_exception=False)
    s = hcl.create_schedule([hcl.placeholder((8,), name) for name in "AB"], copy_until_negative)
    a, want = np.int32([5, 6, 7, -1, 9, 9, 9, 9]), np.int32([5, 6, 7] + [77] * 5)
    report = simulate(s, gemmini(), [a], want)
    assert capsys.readouterr().out == "stopped at 3\n"
    assert report["cycles"] == sum(stage["cycles"] for stage in report["stages"]) > 0
