"""A stencil scheduled for an FPGA, with reuse buffers, beside its plain loops on the CPU."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import hcl
from benchmarks.speed.timing import shortest

# The image, its type, the window, the stride, and the axes with a reuse buffer.
STENCILS = {
    "3 taps in a row, window": ((540, 960), "int32", (1, 3), 1, [1]),
    "3 taps in a column, lines": ((540, 960), "int32", (3, 1), 1, [0]),
    "3x3, lines and window": ((1080, 1920), "int32", (3, 3), 1, [0, 1]),
    "3x3 float, lines and window": ((270, 480), "float32", (3, 3), 1, [0, 1]),
    "3x3 with stride 2": ((1081, 1921), "int32", (3, 3), 2, [0, 1]),
    "7x7, lines and window": ((540, 960), "int32", (7, 7), 1, [0, 1]),
}


def build(image, weights, shape, stride, axes):
    hcl.init(image.dtype.name)
    A, W = hcl.placeholder(image.shape), hcl.placeholder(weights.shape)
    r, c = (hcl.reduce_axis(0, extent) for extent in weights.shape)
    B = hcl.compute(
        shape, lambda y, x: hcl.sum(A[stride * y + r, stride * x + c] * W[r, c], [r, c])
    )
    s, source = hcl.create_schedule([A, W, B]), A
    for axis in axes:
        source = s.reuse_at(source, s[B], axis)
    return hcl.build(s)


def report():
    generator = np.random.default_rng(0)
    print("reuse_at beside the plain loop; the target is 1.2 at most")
    for name, (size, dtype, window, stride, axes) in STENCILS.items():
        image, weights = (generator.integers(0, 99, each).astype(dtype) for each in (size, window))
        want = np.einsum(
            "yxij,ij->yx", sliding_window_view(image, window)[::stride, ::stride], weights
        )
        got = np.empty(want.shape, dtype)
        builds = (build(image, weights, want.shape, stride, each) for each in (axes, []))
        calls = [partial(built, image, weights, got) for built in builds]
        for call in calls:
            got.fill(0)
            call()
            np.testing.assert_array_equal(got, want)
        ours, plain = shortest(calls)
        print(f"  {name:28} {ours:7.3f} ms {plain:7.3f} ms {ours / plain:5.2f}")
