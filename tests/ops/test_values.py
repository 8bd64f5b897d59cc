"""Each operation against NumPy on every target, and what PyTorch has no counterpart for."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import hcl
from hcl import ops
from tests.ops.calling import apply, floats, schedule_of
from tests.support import draw, reads, run


def close(got, want):
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def windows(x, size, stride, padding, value=0):
    padded = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(padding, padding)] * 2, constant_values=value)
    return sliding_window_view(padded, (size, size), (-2, -1))[..., ::stride, ::stride, :, :]


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    "mode, numpys",
    [("constant",) * 2, ("reflect",) * 2, ("replicate", "edge"), ("circular", "wrap")],
)
def test_pad(target, mode, numpys):
    x = draw(2, 5, 3)
    close(
        apply(target, ops.pad, x, (2, 1, 0, 4), mode), np.pad(x, [(0, 0), (0, 4), (2, 1)], numpys)
    )


def test_convolution_and_pooling_of_integers(target):
    x, w, b = draw(1, 2, 7, 5), draw(3, 2, 3, 3), draw(3)
    want = np.einsum("ncyxij,fcij->nfyx", windows(x, 3, 2, 1), w) + b[:, None, None]
    close(apply(target, ops.conv2d, x, w, b, 2, 1), want)
    close(
        apply(target, ops.max_pool2d, x, 3, np.int64(2), 1), windows(x, 3, 2, 1, -999).max((-2, -1))
    )
    close(apply(target, ops.avg_pool2d, x, 3, 2, 1), np.trunc(windows(x, 3, 2, 1).mean((-2, -1))))


def test_products_wrap_only_in_a_type_that_is_named(target):
    a, b = draw(3, 5).astype(np.int8), draw(5, 7).astype(np.int8)
    exact = a.astype(np.int32) @ b
    close(apply(target, ops.matmul, a, b), exact)
    close(apply(target, ops.matmul, a, b, out_dtype="int8"), exact.astype(np.int8))
    close(apply(target, ops.matmul, a, b, out_dtype=hcl.Int(32)), exact)
    close(apply(target, ops.linear, a, b.T.copy(), out_dtype="int32"), exact)
    wide = a.astype(np.int64) << 40
    np.testing.assert_array_equal(apply(target, ops.matmul, wide, b), wide @ b)


def test_the_mean_of_narrow_integers_does_not_overflow(target):
    x = np.full((1, 1, 3, 3), 250, np.uint8)
    assert apply(target, ops.avg_pool2d, x, 3).item() == 250
    x[0, 0, 1] = 255, 0, 255
    grown = apply(target, ops.interpolate, x, 7, mode="bicubic")
    exact = apply("cpu", ops.interpolate, x.astype(np.float32), 7, mode="bicubic")
    assert exact.max() > 256
    np.testing.assert_array_equal(grown, np.floor(exact + 0.5).clip(0, 255))


def test_fixed_point_is_rounded_once(target):
    a, b = draw(3, 9, low=-20, high=20) / 16, draw(9, 2, low=-20, high=20) / 16
    A, B = (hcl.placeholder(x.shape, dtype=hcl.Fixed(10, 4)) for x in (a, b))
    for dtype, want in ((None, a @ b), (A.dtype, np.floor(a @ b * 16) / 16)):
        product = hcl.create_schedule([A, B], lambda A, B: ops.matmul(A, B, out_dtype=dtype))
        np.testing.assert_array_equal(run(product, target, a, b)[2], want)
    shares = run(hcl.create_schedule([A], ops.softmax), target, a)[1]
    np.testing.assert_array_equal(shares, np.floor(softmax(a) * 16) / 16)
    C = hcl.placeholder((1, 3, 9), dtype=hcl.Fixed(10, 4))
    pooled = run(hcl.create_schedule([C], lambda C: ops.max_pool2d(C, 3, 2, 1)), target, a[None])[1]
    np.testing.assert_array_equal(pooled, windows(a[None], 3, 2, 1, -9).max((-2, -1)))


def test_normalisations_and_attention(target):
    x, k, v = floats(3, 5, 7), floats(3, 4, 7), floats(3, 4, 2)
    close(apply(target, ops.softmax, x), softmax(x))
    centred = x - x.mean(-1, keepdims=True)
    close(apply(target, ops.layer_norm, x, 7), centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5))
    close(apply(target, ops.attention, x, k, v), softmax(x @ k.transpose(0, 2, 1) / 7**0.5) @ v)


def test_training_updates_the_running_statistics(target):
    x, mean, variance = floats(3, 5, 7), floats(5), np.ones(5, np.float32)
    s, arrays = schedule_of(ops.batch_norm, x, mean, variance, training=True, momentum=0.25)
    _, new_mean, new_variance, out = run(s, target, *arrays)
    close(new_mean, 0.75 * mean + 0.25 * x.mean((0, 2)))
    close(new_variance, 0.75 + 0.25 * x.var((0, 2), ddof=1))
    spread = np.sqrt(x.var((0, 2), keepdims=True) + 1e-5)
    close(out, (x - x.mean((0, 2), keepdims=True)) / spread)


def test_gathers_and_scatters(target):
    x, p, v = draw(5, 3), draw(7, 3, low=0, high=5), draw(7, 3, seed=1)
    close(apply(target, ops.gather, x, 0, p), np.take_along_axis(x, p, 0))
    close(apply(target, ops.index_select, x, 0, p[:, 0].copy()), x[p[:, 0]])
    want, total = x.copy(), x.copy()
    for i, j in np.ndindex(p.shape):
        want[p[i, j], j] = v[i, j]
        total[p[i, j], j] += v[i, j]
    close(apply(target, ops.scatter, x, 0, p, v), want)
    close(apply(target, ops.scatter, x, 0, p, v, reduce="add"), total)


@pytest.mark.parametrize("bad", [-1, 5])
def test_an_index_out_of_range_raises(target, bad):
    x, p = draw(5), np.array([0, bad], np.int32)
    for call in ((ops.gather, x, 0, p), (ops.scatter, x, 0, p, 1)):
        with pytest.raises(hcl.BoundsError, match=f"index {bad} is out of range"):
            apply(target, *call)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_of_run_time_length_keeps_its_order(target, exclusive, reverse):
    def combine(total, element):
        return 2 * total - element

    X, N = hcl.placeholder((7, 2), "X"), hcl.placeholder((), "N")
    options = {"init": 3, "exclusive": exclusive, "reverse": reverse}
    s = hcl.create_schedule([X, N], lambda X, N: ops.scan(X, 0, combine, length=N, **options))
    f, x, order = hcl.build(s, target), draw(7, 2), -1 if reverse else 1
    for length in (0, 1, 4, 7):
        totals = list(itertools.accumulate(x[:length][::order], combine, initial=np.array([3, 3])))
        want, got = np.zeros_like(x), np.ones_like(x)
        want[:length] = np.reshape(totals[:-1] if exclusive else totals[1:], (-1, 2))[::order]
        f(x, length, got)
        np.testing.assert_array_equal(got, want)
    for length in (-1, 8):
        with pytest.raises(hcl.BoundsError, match="scan's length"):
            f(x, length, got)


def test_scans_without_a_start_value(target):
    def larger(total, element):
        with hcl.if_(element > total):
            hcl.return_(element)
        hcl.return_(total)

    x = draw(3, 9)
    close(apply(target, ops.scan, x, 1, larger), np.maximum.accumulate(x, 1))
    close(apply(target, ops.scan, x, exclusive=True), x.cumsum(1) - x)
    close(apply(target, ops.cumsum, x.astype(np.int8), 0, dtype="int32"), x.cumsum(0))


@pytest.mark.parametrize("size", [2, 3, 8, 33])
def test_sort_and_topk_are_stable(target, size):
    x = draw(2, size, low=0, high=6)
    order = np.argsort(-x, kind="stable")
    for call, count in (((ops.sort, x, -1, True), size), ((ops.topk, x, size // 2), size // 2)):
        values, indices = apply(target, *call)
        close(indices, order[:, :count])
        close(values, np.take_along_axis(x, indices, 1))


def test_linear_resampling_against_fractions(target):
    x = draw(1, 1, 5).astype(np.float64)
    places = [float((i + Fraction(1, 2)) * 5 / 13 - Fraction(1, 2)) for i in range(13)]
    close(
        apply(target, ops.interpolate, x, 13, mode="linear")[0, 0],
        np.interp(places, range(5), x[0, 0]),
    )


def test_an_operation_is_scheduled_like_any_stage():
    X, W = hcl.placeholder((1, 1, 9, 11), "X"), hcl.placeholder((1, 1, 3, 3), "W")
    Y = ops.conv2d(X, W, padding=1, name="Y")
    s = hcl.create_schedule([X, W, Y])
    s.reuse_at(s.reuse_at(X, s[Y], Y.y), s[Y], Y.x)
    s[Y].pipeline(Y.x)
    assert reads(hcl.verify(s), "X") == 9 * 11


def test_resampling_has_a_region_that_compute_at_can_infer():
    X = hcl.placeholder((1, 1, 9, 11), "X", hcl.Float())
    T = hcl.compute(X.shape, lambda *at: X[at] * 2, "T", hcl.Float())
    Y = ops.interpolate(T, scale_factor=2, mode="bilinear")
    s = hcl.create_schedule([X, Y])
    s[T].compute_at(s[Y], Y.y)
    assert [b.shape for b in hcl.verify(s).module.buffers.values() if b.name == "T"] == [
        (1, 1, 2, 11)
    ]


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda X, P: ops.pad(np.ones(3), (1, 1)), "input is an hcl tensor, not numpy.ndarray"),
        (lambda X, P: ops.pad(X, (1, 1, 1)), "two amounts"),
        (lambda X, P: ops.pad(X, (5, 0), "reflect"), "cannot pad dimension 3, of size 5"),
        (lambda X, P: ops.pad(X, (-3, -3)), "cannot pad"),
        (lambda X, P: ops.pad(X, (1, 1), "edge"), "mode is one of"),
        (lambda X, P: ops.pad(X, (1, 1), "reflect", 2), "value is for"),
        (lambda X, P: ops.conv2d(X, X, groups=2), "does not suit 2 input channels"),
        (lambda X, P: ops.conv2d(X, X, P), "bias has shape"),
        (lambda X, P: ops.conv2d(X, X, dilation=2), "a window of 5 does not fit 3"),
        (lambda X, P: ops.conv2d(X, X, stride=0), "stride must be at least 1"),
        (lambda X, P: ops.conv2d(X, X, stride=2, padding="same"), "stride of 1"),
        (lambda X, P: ops.conv2d(P, X), "needs 3 to 4 dimensions"),
        (lambda X, P: ops.max_pool2d(X, 2, padding=2), "more than half"),
        (lambda X, P: ops.matmul(X, X), "cannot multiply"),
        (lambda X, P: ops.softmax(P, 0), "make it Float or Fixed"),
        (lambda X, P: ops.softmax(X, 4), "dim must be from -4 to 3"),
        (lambda X, P: ops.layer_norm(X, 3), "not the end of shape"),
        (lambda X, P: ops.batch_norm(X, None, None), "needs running_mean"),
        (lambda X, P: ops.attention(X, X, X, dropout_p=0.5), "dropout"),
        (lambda X, P: ops.attention(X, X, X, P), "do not broadcast"),
        (lambda X, P: ops.interpolate(X), "either size or scale_factor"),
        (lambda X, P: ops.interpolate(X, scale_factor=0.1), "cannot interpolate"),
        (lambda X, P: ops.interpolate(X, 4, align_corners=True), "align_corners is for"),
        (lambda X, P: ops.gather(X, 0, X), "must be an integer tensor"),
        (lambda X, P: ops.gather(X, 0, P), "needs 4 dimensions"),
        (lambda X, P: ops.scatter(P, 0, P), "either src or value"),
        (lambda X, P: ops.scatter_reduce(P, 0, P, P, "max"), "reduce is one of"),
        (lambda X, P: ops.scan(P, 0, hcl.maximum, exclusive=True), "needs init"),
        (lambda X, P: ops.scan(P, length=5), "length must be from 0 to 4"),
        (lambda X, P: ops.scan(P, 0, lambda a, b: None), "must return a value"),
        (lambda X, P: ops.topk(P, 5), "k must be from 0 to 4"),
    ],
)
def test_a_bad_argument_is_named_at_the_users_line(call, cause):
    X, P = hcl.placeholder((1, 2, 3, 5), "X", hcl.Float()), hcl.placeholder((4,), "P")
    with pytest.raises(hcl.HCLError, match=cause) as refusal:
        call(X, P)
    assert refusal.value.loc.file == __file__
