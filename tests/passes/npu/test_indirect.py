"""Gathers and scatters by indirect DMA."""

import numpy as np
import pytest

import hcl
from hcl.ir.scratchpad import fullest, lifetimes
from tests.cases.test_buffer_cases import upsampled
from tests.passes.npu.running import gemmini, lowered, named, simulate
from tests.support import draw


def tensors(**shapes):
    return [hcl.placeholder(shape, name) for name, shape in shapes.items()]


@pytest.mark.parametrize("size", [1024, 262_144])
def test_bilinear_upsampling_has_four_gathers_live(size):
    X, x = hcl.placeholder((1, 8, 8, 8), "X", "float32"), draw(1, 8, 8, 8).astype(np.float32)
    s = hcl.create_schedule([X], lambda X: hcl.ops.interpolate(X, scale_factor=2, mode="bilinear"))
    report = simulate(s, gemmini(size), [x], upsampled(x, "bilinear").astype(np.float32))
    gathers = named(report, "X.gather")
    assert [(b["kind"], b["origin"], b["reads"]) for b in gathers] == [("tile", "X", 2048)] * 4
    assert len({row["address"] for row in gathers}) == 4
    live = fullest(lifetimes(lowered(s, gemmini(size)).body))
    assert [buffer.name for buffer in live].count("X.gather") == 4


def test_an_index_that_comes_from_a_gather():
    inputs = X, P, Q = tensors(X=(50_000,), P=(50_000,), Q=(300,))
    s = hcl.create_schedule([*inputs, hcl.compute((300,), lambda i: X[P[Q[i]]] + P[i], "B")])
    x, p, q = draw(50_000), draw(50_000, low=0, high=50_000), draw(300, low=0, high=50_000)
    report = simulate(s, gemmini(1024), [x, p, q], x[p[q]] + p[:300])
    assert report["dram"]["read_bytes"] == 4 * 300 * 4
    assert len(named(report, "X.gather")) == len(named(report, "P.gather")) == 1


def test_an_index_that_waits_in_a_scalar():
    def lookup(X, P, B):
        with hcl.for_(0, 200) as i:
            place = hcl.scalar(P[i] * 2)
            B[i] = X[place.v + 1]

    s = hcl.create_schedule(tensors(X=(20_000,), P=(200,), B=(200,)), lookup)
    x, p = draw(20_000), draw(200, low=0, high=10_000)
    assert len(named(simulate(s, gemmini(), [x, p], x[2 * p + 1]), "X.gather")) == 1


def test_rows_of_an_embedding_come_as_bursts():
    inputs = X, P = tensors(X=(4000, 64), P=(32,))
    s = hcl.create_schedule([*inputs, hcl.compute((32, 64), lambda i, j: X[P[i], j], "B")])
    x, p = draw(4000, 64), draw(32, low=0, high=4000)
    dram = simulate(s, gemmini(4096), [x, p], x[p])["dram"]
    assert dram["read_bytes"] == p.nbytes + x[p].nbytes
    assert dram["requests"] <= 2 * x[p].nbytes // 64 + 32


def test_a_masked_index_is_never_fetched_and_a_bad_one_is_reported():
    inputs = X, P = tensors(X=(5000,), P=(100,))
    B = hcl.compute((100,), lambda i: hcl.select(P[i] < 5000, X[P[i]], -1), "B")
    s, x, p = hcl.create_schedule([*inputs, B]), draw(5000), draw(100, low=0, high=10_000)
    report = simulate(s, gemmini(512), [x, p], np.where(p < 5000, x[p % 5000], -1))
    assert named(report, "X")[0]["reads"] == np.sum(p < 5000)
    p[37] = -4
    with pytest.raises(hcl.BoundsError, match="index -4 is out of range for X"):
        simulate(s, gemmini(512), [x, p], p)


def test_the_last_of_a_scatters_duplicates_wins():
    def scatter(P, V, B):
        with hcl.for_(0, 400) as i:
            B[P[i]] = V[i] + 1

    s = hcl.create_schedule(tensors(P=(400,), V=(400,), B=(30_000,)), scatter)
    p, v, want = 300 * draw(400, low=0), draw(400), np.full(30_000, 77, np.int32)
    for place, value in zip(p, v, strict=True):
        want[place] = value + 1
    report = simulate(s, gemmini(1024), [p, v], want)
    assert len(named(report, "B.scatter")) == 1
    assert (report["dram"]["read_bytes"], report["dram"]["write_bytes"]) == (3200, 1600)


@pytest.mark.parametrize("bins", [16, 30_000])
def test_a_histogram_counts_every_duplicate(bins):
    def histogram(P, B):
        with hcl.for_(0, 400) as i:
            B[P[i]] += 1

    s, p = hcl.create_schedule(tensors(P=(400,), B=(bins,)), histogram), draw(400, low=0, high=16)
    p *= bins // 16
    simulate(s, gemmini(1024), [p], 77 + np.bincount(p, minlength=bins).astype(np.int32))


def test_a_few_updates_leave_a_large_table_in_dram():
    def bump(P, B):
        with hcl.for_(0, 5) as i:
            B[P[i]] += 1

    s, p = hcl.create_schedule(tensors(P=(5,), B=(30_000,)), bump), np.int32([7, 29_999, 7, 0, 5])
    want = 77 + np.bincount(p).astype(np.int32)
    assert simulate(s, gemmini(), [p], want)["dram"]["write_bytes"] == 5 * 4


def test_a_sparse_product_with_rows_of_any_length():
    def product(starts, columns, values, x, y):
        with hcl.for_(0, 30) as row:
            total = hcl.scalar(0)
            with hcl.for_(starts[row], starts[row + 1]) as at:
                total.v += values[at] * x[columns[at]]
            y[row] = total.v

    shapes = tensors(starts=(31,), columns=(900,), values=(900,), x=(9000,), y=(30,))
    starts = np.sort(draw(31, low=0, high=900))
    columns, values, x = draw(900, low=0, high=9000), draw(900), draw(9000)
    want = np.diff(np.cumsum([0, *(values * x[columns])])[starts]).astype(np.int32)
    s = hcl.create_schedule(shapes, product)
    report = simulate(s, gemmini(512), [starts, columns, values, x], want)
    assert named(report, "x.gather")[0]["writes"] == starts[-1] - starts[0]
