"""The systolic array, and the timing of DRAM."""

import numpy as np
import pytest

import hcl
from benchmarks.npu import kernels
from tests.passes.npu.running import gemmini, lowered, simulate, windows
from tests.support import draw

FITTING = list(filter(kernels.operands_fit, kernels.measured("scale_sim")))


@pytest.mark.parametrize("run", FITTING, ids=lambda run: f"{run['dataflow']}-{run['cycles']}")
def test_cycles_equal_scale_sim(run, tmp_path):
    assert kernels.beside_scale_sim(run, tmp_path) == run["cycles"]


@pytest.mark.parametrize("result", ["int32", "int8"])
def test_a_large_product_moves_little_more_than_the_best_tiling(result):
    a, b = (draw(512, 512, seed=seed).astype(np.int8) for seed in range(2))
    want = (a.astype(float) @ b).astype(np.int32).astype(result)
    report = simulate(kernels.gemm(512, 512, 512, "int8", result), gemmini(), [a, b], want)
    moved = report["dram"]["read_bytes"] + report["dram"]["write_bytes"]
    assert moved <= 1.5 * kernels.least_traffic(512, 262_144, want.itemsize)
    assert report["systolic"]["products"] == 512**3
    assert 0.5 < report["systolic"]["utilization"] < 1
    assert report["stages"][0]["bound"] == "compute"


@pytest.mark.parametrize("size", [8, 8192])
def test_the_exhaustive_search_agrees_with_the_extremes(size):
    """One element of each tile at a time, and everything at once."""
    assert kernels.least_traffic(16, size, 4) <= 2 * 16**3 + 4 * 16**2
    assert (kernels.least_traffic(16, size, 4) == 6 * 16**2) == (size == 8192)


@pytest.mark.parametrize("size", [256, 4096])
@pytest.mark.parametrize("order", ["ijk", "ikj", "kij"])
def test_a_product_in_loops_is_found_in_any_order(order, size):
    def product(A, B, C):
        def loops(at):
            if len(at) == 3:
                C[at["i"], at["j"]] += A[at["i"], at["k"]] * B[at["j"], at["k"]]
                return
            with hcl.for_(0, {"i": 11, "j": 13, "k": 17}[order[len(at)]]) as index:
                loops({**at, order[len(at)]: index})

        loops({})

    s = hcl.create_schedule([hcl.placeholder(n) for n in ((11, 17), (13, 17), (11, 13))], product)
    a, b = draw(11, 17), draw(13, 17)
    assert simulate(s, gemmini(size), [a, b], 77 + a @ b.T)["systolic"]["products"] == 11 * 13 * 17


def test_a_padded_strided_convolution_in_many_tiles():
    X, W = hcl.placeholder((2, 5, 12, 11)), hcl.placeholder((6, 5, 3, 3))
    s = hcl.create_schedule([X, W], lambda X, W: hcl.ops.conv2d(X, W, stride=2, padding=1))
    x, w = draw(2, 5, 12, 11), draw(6, 5, 3, 3)
    taps = windows(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), 3, 3)[:, :, ::2, ::2]
    want = np.einsum("ncyxrs,fcrs->nfyx", taps, w, order="C")
    assert simulate(s, gemmini(700), [x, w], want)["systolic"]["products"] == want.size * 45


def test_a_grouped_convolution_is_a_product_for_each_group():
    X, W = hcl.placeholder((1, 8, 6, 6)), hcl.placeholder((10, 4, 3, 3))
    s = hcl.create_schedule([X, W], lambda X, W: hcl.ops.conv2d(X, W, groups=2))
    x, w = draw(1, 8, 6, 6), draw(10, 4, 3, 3)
    want = np.einsum(
        "gcyxrs,gfcrs->gfyx", windows(x.reshape(2, 4, 6, 6), 3, 3), w.reshape(2, 5, 4, 3, 3)
    )
    array = simulate(s, gemmini(), [x, w], want.reshape(1, 10, 4, 4).copy())["systolic"]
    assert array["compute_cycles"] == 2 * 3 * (2 * 16 + 16 + 16 - 2) - 1


@pytest.mark.parametrize("is_asked", [False, True])
def test_a_depthwise_convolution_takes_the_array_only_when_asked(is_asked):
    X, W = hcl.placeholder((1, 4, 9, 9)), hcl.placeholder((4, 1, 3, 3))
    s = hcl.create_schedule([X, W], lambda X, W: hcl.ops.conv2d(X, W, groups=4, name="B"))
    if is_asked:
        s.stage("B").systolic()
    x, w = draw(1, 4, 9, 9), draw(4, 1, 3, 3)
    want = np.einsum("ncyxrs,crs->ncyx", windows(x, 3, 3), w[:, 0], order="C")
    assert simulate(s, gemmini(), [x, w], want)["systolic"]["products"] == is_asked * want.size * 9


def test_systolic_is_refused_where_there_is_no_product():
    A = hcl.placeholder((8,))
    B = hcl.compute((8,), lambda i: A[i] * A[i], "B")
    s = hcl.create_schedule([A, B])
    s[B].systolic()
    with pytest.raises(
        hcl.ScheduleError, match=r"(?s)cannot run B on the systolic.*s\[B\].systolic"
    ):
        lowered(s, gemmini())


def test_the_users_tiles_of_a_product_set_its_traffic():
    s = kernels.gemm(64, 48, 32, "int32")
    stage = s.stage("product")
    io, ii, jo, ji = stage.tile(0, 1, 16, 8)
    ko, ki = stage.split(2, factor=12)
    stage.reorder(io, jo, ko, ii, ji, ki)
    a, b = draw(64, 48), draw(48, 32)
    report = simulate(s, gemmini(), [a, b], a @ b)
    assert report["dram"]["read_bytes"] == a.nbytes * (32 // 8) + b.nbytes * (64 // 16)
    assert report["dram"]["write_bytes"] == 64 * 32 * 4
    assert report["systolic"]["compute_cycles"] == 4 * 4 * 4 * (2 * 16 + 16 + 16 - 2) - 1


@pytest.mark.parametrize(
    ("dram", "step", "cycles"),
    [
        ({"latency": 10}, 1, 2 * 16 * 4 + 2 * 10),
        ({"latency": 10, "bytes_per_cycle": 4}, 1, 2 * 16 * 16 + 2 * 10),
        ({"latency": 800}, 1, 2 * 16 * 800 // 16 + 2 * 800),
        ({"latency": 10}, 16, (256 + 16) * 4 + 2 * 10),
        ({"latency": 10, "request_bytes": 16}, 16, 256 + 64 + 2 * 10),
    ],
)
def test_a_copy_takes_its_requests_and_two_latencies(dram, step, cycles):
    A, a = hcl.placeholder((256 * step,)), draw(256 * step)
    B = hcl.compute((256,), lambda i: A[step * i], "B")
    npu = gemmini(double_buffer=False, dram=dram, control={"issue_cycles": 0})
    report = simulate(hcl.create_schedule([A, B]), npu, [a], a[::step].copy())
    assert report["cycles"] == cycles + report["stages"][0]["vector_cycles"]


def test_the_small_calibration_kernels_are_near_the_real_chip():
    runs = [run for run in kernels.measured("tpuv3") if run["cycles"] < 120_000]
    for run in runs:
        report = kernels.simulate(kernels.KERNELS[run["kind"]](*run["size"]), "tpuv3")
        assert report["cycles"] == pytest.approx(run["cycles"], rel=0.15)
    assert len(runs) == 5
