"""The NPU's planner: lowering's own decisions as calls, and never a cycle more."""

import numpy as np
import pytest

import hcl
from benchmarks.autoschedule.networks import perceptron, rectified, residual_block
from benchmarks.npu.kernels import gemm, softmax
from tests.auto.finding import figures, found_for
from tests.support import draw


def cycles(s, device="gemmini"):
    return figures(s, "npu-sim", device=device)["cycles"]


def test_the_tiles_of_a_product_are_spelled_out_and_cost_nothing():
    s = gemm(300, 520, 200, "int32")
    best = found_for(s, "npu-sim", device="gemmini")
    a, b, c = draw(300, 520), draw(520, 200), np.zeros((300, 200), np.int32)
    (built := hcl.build(best, "npu-sim", device="gemmini"))(a, b, c)
    np.testing.assert_array_equal(c, a @ b)
    assert str(best).count(".split(") == 2 and built.report().to_dict()["cycles"] == cycles(s)


def test_an_edited_tile_is_obeyed():
    s = gemm(256, 512, 256, "int32")
    best = found_for(s, "npu-sim", lambda name, options: name == "tile of product.k", "gemmini")
    size = next(loop.extent for loop in best.module.loops.values() if loop.name == "k.inner")
    tiles = figures(best, "npu-sim", device="gemmini")["buffers"]
    assert best.module != found_for(s, "npu-sim", device="gemmini").module
    assert next(row["shape"][-1] for row in tiles if row["name"] == "A.tile") == size


def test_the_users_tiles_are_left_alone():
    s = gemm(256, 512, 256)
    s.stage("product").split(0, 32)
    assert str(found_for(s, "npu-sim", device="gemmini")) == str(s)


def test_small_stages_are_merged_where_lowering_would_start_each():
    A = hcl.placeholder((32, 32), "A")
    s = hcl.create_schedule([A], lambda A: rectified(hcl.ops.matmul(A, A)))
    best = found_for(s, "npu-sim")
    assert "compute_with" in str(best) and cycles(best, "tpuv3") < 0.8 * cycles(s, "tpuv3")


@pytest.mark.parametrize("make", [perceptron, residual_block, lambda: softmax(512, 512)])
def test_a_network_gets_no_slower(make):
    s = make()
    assert cycles(found_for(s, "npu-sim", device="gemmini")) <= cycles(s)
