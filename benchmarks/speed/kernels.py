"""The peer's seven kernels in hcl. Each takes the arrays of a call, and returns a schedule."""

import hcl
from hcl.codegen.cpu.processor import host

FLOAT_LANES = host().vector_bits // 32
# Accumulators that fill most of the vector registers.
TILE_ROWS, TILE_COLUMNS = (6, 4 * FLOAT_LANES) if FLOAT_LANES >= 16 else (6, 2 * FLOAT_LANES)


def inputs(*arrays):
    hcl.init(arrays[-1].dtype.name)
    return [hcl.placeholder(each.shape, dtype=each.dtype.name) for each in arrays[:-1]]


def jam_rows(stage, image, rows, lanes):
    """Rows that are computed together share their loads."""
    strip, row, _, lane = stage.tile(image.y, image.x, rows, lanes)
    stage.unroll(row)
    stage.vectorize(lane)
    stage.parallel(strip)


def blur(image, result, *, wraps=False):
    def mean(a, b, c):
        return (hcl.cast("uint16", a + b + c) if wraps else a + b + c) / 3

    (A,), (height, width) = inputs(image, result), result.shape
    rows = hcl.compute((height + 2, width), lambda y, x: mean(A[y, x], A[y, x + 1], A[y, x + 2]))
    out = hcl.compute(result.shape, lambda y, x: mean(rows[y, x], rows[y + 1, x], rows[y + 2, x]))
    s = hcl.create_schedule([A, out])
    s[rows].compute_inline()
    jam_rows(s[out], out, 4 if wraps else 6, 2 * FLOAT_LANES)
    return s


def blur_wrapping(image, result):
    return blur(image, result, wraps=True)


def sobel(image, result):
    (A,) = inputs(image, result)

    def magnitude(y, x):
        smooth = [A[y + k, x] + 2 * A[y + k, x + 1] + A[y + k, x + 2] for k in range(3)]
        slope = [A[y + k, x + 2] - A[y + k, x] for k in range(3)]
        gradients = slope[0] + 2 * slope[1] + slope[2], smooth[2] - smooth[0]
        return sum(hcl.abs(hcl.cast("int32", each)) for each in gradients)

    out = hcl.compute(result.shape, magnitude)
    s = hcl.create_schedule([A, out])
    jam_rows(s[out], out, 4, FLOAT_LANES)
    return s


def register_tile(stage, row, column, reductions, rows=TILE_ROWS):
    """Returns the loops over tiles."""
    ro, ri = stage.split(row, rows)
    co, ci = stage.split(column, TILE_COLUMNS)
    stage.reorder(co, ro, *reductions, ri, ci)
    stage.unroll(ri)
    stage.vectorize(ci)
    return co, ro


def conv(image, weights, bias, result):
    A, W, B = inputs(image, weights, bias, result)
    taps = ry, rx, rc = [hcl.reduce_axis(0, extent) for extent in weights.shape[:3]]

    def element(y, x, c):
        total = hcl.sum(A[y + ry, x + rx, rc] * W[ry, rx, rc, c], taps)
        return hcl.maximum(total + B[c], 0.0)

    out = hcl.compute(result.shape, element)
    s = hcl.create_schedule([A, W, B, out])
    register_tile(s[out], out.x, out.c, taps)
    s[out].parallel(out.y)
    return s


def gemm_f32(a, b, result):
    (A, B), k = inputs(a, b, result), hcl.reduce_axis(0, len(b))
    C = hcl.compute(result.shape, lambda i, j: hcl.sum(A[i, k] * B[k, j], k))
    s = hcl.create_schedule([A, B, C])
    panel, _ = register_tile(s[C], C.i, C.j, [k])
    s.cache_read(B, s[C], panel)
    s[C].parallel(panel)
    return s


def gemm_i8(a, b, result):
    (A, B), pairs = inputs(a, b, result), len(b) // 2
    wide = hcl.compute(a.shape, lambda i, k: A[i, k], dtype="int16")
    packed = hcl.compute((pairs, b.shape[1], 2), lambda k, j, p: B[2 * k + p, j], dtype="int16")
    k, p = hcl.reduce_axis(0, pairs), hcl.reduce_axis(0, 2)
    C = hcl.compute(
        result.shape, lambda i, j: hcl.sum(wide[i, 2 * k + p] * packed[k, j, p], [k, p])
    )
    s = hcl.create_schedule([A, B, C])
    panel, _ = register_tile(s[C], C.i, C.j, [k], rows=4)
    s[packed].compute_at(s[C], panel)
    s[packed].vectorize(packed.j)
    s[C].parallel(panel)
    return s


def upsample(image, result):
    (A,), (channels, height, width) = inputs(image, result), image.shape

    def other(position, extent):
        return hcl.clamp(position // 2 + 2 * (position % 2) - 1, 0, extent - 1)

    def between_rows(c, y, x):
        return 0.75 * A[c, y // 2, x] + 0.25 * A[c, other(y, height), x]

    def between_columns(c, y, x):
        return 0.75 * tall[c, y, x // 2] + 0.25 * tall[c, y, other(x, width)]

    tall = hcl.compute((channels, 2 * height, width), between_rows)
    out = hcl.compute(result.shape, between_columns)
    s = hcl.create_schedule([A, out])
    s[tall].compute_at(s[out], out.y)
    s[tall].vectorize(tall.x)
    s[out].vectorize(s[out].split(out.x, 2 * FLOAT_LANES)[1])
    s[out].parallel(out.c)
    return s


KERNELS = {
    each.__name__: each for each in (blur, blur_wrapping, sobel, conv, gemm_f32, gemm_i8, upsample)
}
