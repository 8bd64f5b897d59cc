"""The peer's seven kernels in hcl, unscheduled. Each takes the arrays of a call."""

from functools import partial

import hcl


def inputs(*arrays):
    hcl.init(arrays[-1].dtype.name)
    named = zip("ABC", arrays[:-1], strict=False)
    return [hcl.placeholder(array.shape, name, array.dtype.name) for name, array in named]


def blur(image, result, *, wraps=False):
    def mean(a, b, c):
        return (hcl.cast("uint16", a + b + c) if wraps else a + b + c) / 3

    (A,), (height, width) = inputs(image, result), result.shape
    rows = hcl.compute(
        (height + 2, width), lambda y, x: mean(A[y, x], A[y, x + 1], A[y, x + 2]), "rows"
    )
    out = hcl.compute(
        result.shape, lambda y, x: mean(rows[y, x], rows[y + 1, x], rows[y + 2, x]), "out"
    )
    return hcl.create_schedule([A, out])


def sobel(image, result):
    (A,) = inputs(image, result)

    def magnitude(y, x):
        smooth = [A[y + k, x] + 2 * A[y + k, x + 1] + A[y + k, x + 2] for k in range(3)]
        slope = [A[y + k, x + 2] - A[y + k, x] for k in range(3)]
        gradients = slope[0] + 2 * slope[1] + slope[2], smooth[2] - smooth[0]
        return sum(hcl.abs(hcl.cast("int32", each)) for each in gradients)

    return hcl.create_schedule([A, hcl.compute(result.shape, magnitude, "out")])


def conv(image, weights, bias, result):
    A, B, C = inputs(image, weights, bias, result)
    named = zip(weights.shape, ("ry", "rx", "rc"), strict=False)
    taps = ry, rx, rc = [hcl.reduce_axis(0, extent, name) for extent, name in named]

    def element(y, x, c):
        total = hcl.sum(A[y + ry, x + rx, rc] * B[ry, rx, rc, c], taps)
        return hcl.maximum(total + C[c], 0.0)

    return hcl.create_schedule([A, B, C, hcl.compute(result.shape, element, "out")])


def gemm(a, b, result):
    (A, B), k = inputs(a, b, result), hcl.reduce_axis(0, len(b), "k")
    out = hcl.compute(result.shape, lambda i, j: hcl.sum(A[i, k] * B[k, j], k), "out")
    return hcl.create_schedule([A, B, out])


def upsample(image, result):
    (A,), (channels, height, width) = inputs(image, result), image.shape

    def other(position, extent):
        return hcl.clamp(position // 2 + 2 * (position % 2) - 1, 0, extent - 1)

    def between_rows(c, y, x):
        return 0.75 * A[c, y // 2, x] + 0.25 * A[c, other(y, height), x]

    def between_columns(c, y, x):
        return 0.75 * tall[c, y, x // 2] + 0.25 * tall[c, y, other(x, width)]

    tall = hcl.compute((channels, 2 * height, width), between_rows, "tall")
    return hcl.create_schedule([A, hcl.compute(result.shape, between_columns, "out")])


PROGRAMS = {
    "blur": blur,
    "blur_wrapping": partial(blur, wraps=True),
    "sobel": sobel,
    "conv": conv,
    "gemm_f32": gemm,
    "gemm_i8": gemm,
    "upsample": upsample,
}
