"""One schedule for each report, by its id.

What the original keeps from call to call is a parameter here, as hcl has no static variables.
"""

import warnings
from functools import partial

import numpy as np

import hcl

F32, I8, I16 = hcl.Float(32), hcl.Int(8), hcl.Int(16)
BOARD = hcl.Platform.aws_f1


def line_buffered(s, tensor, stage, rows, row_dim, window_dims=(0,)):
    lines = s.reuse_at(tensor, s[stage], stage.axis[rows], "lines")
    window = s.reuse_at(lines, s[stage], stage.axis[rows + 1], "window")
    s.partition(lines, dim=row_dim)
    for dim in window_dims:
        s.partition(window, dim=dim)


def conv3x3(A, F, name):
    r, c = hcl.reduce_axis(0, 3, "r"), hcl.reduce_axis(0, 3, "c")
    shape = (A.shape[0] - 2, A.shape[1] - 2)
    return hcl.compute(
        shape, lambda y, x: hcl.sum(A[y + r, x + c] * F[r, c], [r, c], dtype="int32"), name, A.dtype
    )


def conv_6x6():
    A, F = hcl.placeholder((6, 6), "A"), hcl.placeholder((3, 3), "F")
    B = conv3x3(A, F, "B")
    s = hcl.create_schedule([A, F, B])
    line_buffered(s, A, B, 0, 1)
    s.partition(F)
    s[B].pipeline(1)
    return s


def sobel():
    image = hcl.placeholder((400, 400, 3), "image", F32)
    Gx, Gy = (hcl.placeholder((3, 3), name, F32) for name in ("Gx", "Gy"))
    B = hcl.compute(
        (400, 400), lambda x, y: image[x, y, 0] + image[x, y, 1] + image[x, y, 2], "B", F32
    )
    E, D = conv3x3(B, Gy, "E"), conv3x3(B, Gx, "D")
    out = hcl.compute(
        D.shape,
        lambda x, y: hcl.sqrt(D[x, y] * D[x, y] + E[x, y] * E[x, y]) * 0.05891867,
        "out",
        F32,
    )
    s = hcl.create_schedule([image, Gx, Gy, out])
    line_buffered(s, B, E, 0, 1)
    s[E].pipeline(1)
    return s


def five_point(reuse):
    A, plus = hcl.placeholder((32, 32), "A"), [(0, 1), (1, 0), (1, 1), (1, 2), (2, 1)]
    B = hcl.compute((30, 30), lambda i, j: sum(A[i + y, j + x] for y, x in plus), "B")
    s = hcl.create_schedule([A, B])
    s[B].pipeline(1)
    if reuse:
        line_buffered(s, A, B, 0, 1)
        s.partition(A, dim=2)
    return s


def conv_nchw(reuse):
    A, F = hcl.placeholder((4, 6, 8, 8), "A", F32), hcl.placeholder((16, 6, 3, 3), "F", F32)
    k, r, c = (hcl.reduce_axis(0, n, name) for n, name in ((6, "k"), (3, "r"), (3, "c")))
    B = hcl.compute(
        (4, 16, 6, 6),
        lambda n, o, h, w: hcl.sum(A[n, k, h + r, w + c] * F[o, k, r, c], [k, r, c]),
        "B",
        F32,
    )
    s = hcl.create_schedule([A, F, B])
    s[B].pipeline(3)
    if reuse:
        # hcl's buffers keep the channel dimension apart, so that is partitioned too.
        lines = s.reuse_at(A, s[B], B.axis[2], "lines")
        s.partition(s.reuse_at(lines, s[B], B.axis[3], "window"))
        for tensor, dims in ((lines, (2, 3)), (F, (2, 3, 4)), (A, (2,))):
            for dim in dims:
                s.partition(tensor, dim=dim)
    return s


def gemm():
    shapes = {"A": (1024, 512), "B": (512, 1024), "C": (1024, 1024)}
    A, B, C = (hcl.placeholder(shape, name, F32) for name, shape in shapes.items())

    def step(i, j, k):
        C[i, j] += A[i, k] * B[k, j]

    hcl.mutate((1024, 1024, 512), step, "gemm")
    return hcl.create_schedule([A, B, C])


def by_rows(outer, inner, width, term, store):
    """For each `outer` point: zero a row, add `term` to it over `inner`, and `store` it."""

    def row(*at):
        T = hcl.compute((width,), lambda j: 0, "zero", F32)

        def add(*step):
            T[step[-1]] += term(*at, *step)

        hcl.mutate((*inner, width), add, "add")
        hcl.mutate((width,), lambda j: store(*at, j, T[j]), "back")

    hcl.mutate(outer, row, "rows")


def pipeline_innermost(s, *stages):
    for name in stages:
        s.stage(name).pipeline(-1)
    return s


def conv_interleaved():
    shapes = {"X": (3, 32, 32), "W": (6, 3, 3, 3), "Y": (6, 30, 30)}
    X, W, Y = (hcl.placeholder(shape, name, F32) for name, shape in shapes.items())

    def store(o, i, j, value):
        Y[o, i, j] = value

    def term(o, i, k, r, c, j):
        return X[k, i + r, j + c] * W[o, k, r, c]

    by_rows((6, 30), (3, 3, 3), 30, term, store)
    return pipeline_innermost(hcl.create_schedule([X, W, Y]), "zero", "add", "back")


def classifier():
    """The 64-bit stream is split into one array of words for each thing that it carries."""
    word = hcl.UInt(64)
    shapes = {"bias": (1, 10), "W": (10, 256), "X": (8, 256)}
    inputs = [
        hcl.placeholder((n, m // 2), f"{name}_words", word) for name, (n, m) in shapes.items()
    ]
    out = hcl.placeholder((8, 5), "out", word)

    def kernel(*streams):
        local = []
        for words, (name, shape) in zip(streams, shapes.items(), strict=False):
            local.append(tensor := hcl.placeholder(shape, name, F32))

            def unpack(i, j):
                tensor[i, 2 * j] = hcl.bitcast(words[i, j][0:32], F32)
                tensor[i, 2 * j + 1] = hcl.bitcast(words[i, j][32:64], F32)

            hcl.mutate(words.shape, unpack, f"load_{name}")
        bias, W, X = local

        def score(i, j):
            total = hcl.scalar(bias[0, j], "total", F32)
            with hcl.for_(0, 256, name="k") as k:
                total.v += X[i, k] * W[j, k]
            return total.v

        Y = hcl.compute((8, 10), score, "Y", F32)

        def pack(i, j):
            low, high = (hcl.cast(word, hcl.bitcast(Y[i, 2 * j + n], "uint32")) for n in (0, 1))
            out[i, j] = low | high << 32

        hcl.mutate(out.shape, pack, "store")

    return hcl.create_schedule([*inputs, out], kernel)


def vadd():
    a, b = hcl.placeholder((8,), "a", F32), hcl.placeholder((8,), "b", F32)
    c = hcl.compute((8,), lambda i: a[i] + b[i], "c", F32)
    s = hcl.create_schedule([a, b, c])
    s[c].unroll(0)
    for tensor in (a, b, c):
        s.partition(tensor, hcl.Partition.Block, factor=8)
    return s


def mm3(pipelined=None, partitioned=False):
    a, b = hcl.placeholder((3, 3), "a", I8), hcl.placeholder((3, 3), "b", I8)
    res = hcl.placeholder((3, 3), "res", I16)

    def element(i, j):
        res[i, j] = 0
        with hcl.for_(0, 3, name="k") as k:
            res[i, j] += a[i, k] * b[k, j]

    hcl.mutate((3, 3), element, "mm")
    s = hcl.create_schedule([a, b, res])
    if pipelined is not None:
        s.stage("mm").pipeline(pipelined)
    for tensor in (a, b) if partitioned else ():
        s.partition(tensor, dim=2)
    return s


def fir(split=False, unrolled=False):
    x, y = hcl.placeholder((), "x"), hcl.placeholder((), "y")
    c, line = hcl.placeholder((11,), "c"), hcl.placeholder((11,), "line")
    total = hcl.scalar(0, "total")
    if split:
        with hcl.for_(10, 0, -1, tag="shift") as i:
            line[i] = line[i - 1]
        line[0] = x.v
        with hcl.for_(10, -1, -1, tag="mac") as i:
            total.v += line[i] * c[i]
    else:
        with hcl.for_(10, -1, -1, tag="mac") as i:
            tap = hcl.scalar(x.v, "tap")
            with hcl.if_(i == 0):
                line[0] = tap.v
            with hcl.else_():
                tap.v = line[i - 1]
                line[i] = tap.v
            total.v += tap.v * c[i]
    y.v = total.v
    s = hcl.create_schedule([x, c, line, y])
    if unrolled:
        s.partition(line)
        s.stage("shift").unroll(0)
        s.stage("mac").unroll(0)
    return s


def accum8(unrolled):
    source, out = hcl.placeholder((32,), "in", I16), hcl.placeholder((32,), "out", I16)
    acc = hcl.placeholder((8,), "acc")
    with hcl.for_(0, 32, tag="sum") as i:
        acc[i % 8] += source[i]
        out[i] = acc[i % 8]
    s = hcl.create_schedule([source, acc, out])
    if unrolled:
        s.stage("sum").unroll(0)
        s.partition(source, hcl.Partition.Block, factor=2)
        s.partition(out, hcl.Partition.Block, factor=4)
        # The original's is a local array, which unrolling turns into registers.
        s.partition(acc)
    return s


def dct(pipelined=False, dataflow=False):
    k, n = np.mgrid[:8, :8]
    cosines = np.where(k, np.sqrt(2) * np.cos((2 * n + 1) * k * np.pi / 16), 1)
    source, out = hcl.placeholder((64,), "in", I16), hcl.placeholder((64,), "out", I16)

    def kernel(source, out):
        table = hcl.const_tensor(np.round(8192 * cosines).astype(int), "table", I16)

        def transform(T, name):
            n = hcl.reduce_axis(0, 8, "n")
            return hcl.compute(
                (8, 8), lambda i, k: (hcl.sum(T[i, n] * table[k, n], n) + 4096) >> 13, name, I16
            )

        def transposed(T, name):
            return hcl.compute((8, 8), lambda j, i: T[i, j], name, I16)

        with warnings.catch_warnings(action="ignore"), hcl.Stage("dct"):
            P = hcl.compute((8, 8), lambda r, c: source[8 * r + c], "read", I16)
            turned = transposed(transform(P, "rows"), "turn")
            result = transposed(transform(turned, "columns"), "turn_back")
            hcl.mutate((8, 8), lambda r, c: out.__setitem__(8 * r + c, result[r, c]), "write")

    s = hcl.create_schedule([source, out], kernel)
    for name in ("rows", "columns"):
        s.stage(name).outline(1)
    for name in ("read", "rows", "turn", "columns", "turn_back", "write") if pipelined else ():
        s.stage(name).pipeline(1)
    if dataflow:
        s.partition(s.tensor("read"), dim=1)
        s.stage("dct").dataflow()
    return s


def through_axi(s, *tensors):
    s.to(list(tensors[:-1]), BOARD.xcel).to(tensors[-1], BOARD.host)
    return s


def gemm32_axi():
    A, B, C = (hcl.placeholder((32, 32), name, F32) for name in "ABC")
    rows = hcl.placeholder((), "rows")
    local = hcl.compute(C.shape, lambda i, j: 0, "clear", F32)

    def store(i, j, value):
        # Without a condition, hcl would see that the original's clearing is dead, and drop it.
        with hcl.if_(i < rows.v):
            local[i, j] = value

    a, b = (hcl.compute(T.shape, lambda i, j: T[i, j], f"load_{T.name}", F32) for T in (A, B))
    by_rows((32,), (32,), 32, lambda i, k, j: a[i, k] * b[k, j], store)
    hcl.update(C, lambda i, j: local[i, j], "store")
    s = through_axi(hcl.create_schedule([rows, A, B, C]), A, B, C)
    s.to(rows, BOARD.xcel.LUTRAM)
    return pipeline_innermost(s, "clear", "load_A", "load_B", "zero", "add", "back", "store")


def mm32_axi():
    A, B, C = (hcl.placeholder((32, 32), name) for name in "ABC")
    a, b = (hcl.compute(T.shape, lambda i, j: T[i, j], f"load_{T.name}") for T in (A, B))
    c, T = hcl.compute(C.shape, lambda i, j: 0, "c"), hcl.compute((32,), lambda j: 0, "T")

    def step(i, k, j):
        T[j] = hcl.select(k == 0, 0, T[j]) + a[i, k] * b[k, j]
        with hcl.if_(k == 31):
            c[i, j] = T[j]

    hcl.mutate((32, 32, 32), step, "product")
    hcl.update(C, lambda i, j: c[i, j], "store")
    s = through_axi(hcl.create_schedule([A, B, C]), A, B, C)
    s.partition(b, dim=2)
    s.partition(c, dim=2)
    s.partition(T)
    s.stage("product").pipeline(1)
    return pipeline_innermost(s, "load_A", "load_B", "store")


KERNELS = {
    "hcl_conv3x3_6x6_reuse": conv_6x6,
    "hcl_sobel_400_partial": sobel,
    "hcl_5point_32": partial(five_point, reuse=False),
    "hcl_5point_32_reuse": partial(five_point, reuse=True),
    "hcl_conv_nchw": partial(conv_nchw, reuse=False),
    "hcl_conv_nchw_reuse": partial(conv_nchw, reuse=True),
    "gemm_f32_plain": gemm,
    "conv_f32_interleaved": conv_interleaved,
    "classifier_f32_stream": classifier,
    "vadd_f32_8_unrolled": vadd,
    "mm3_plain_z020": mm3,
    "mm3_plain_a35t_fast": mm3,
    "mm3_pipeline_j": partial(mm3, pipelined=1),
    "mm3_pipeline_i_partitioned": partial(mm3, pipelined=0, partitioned=True),
    "fir11_10ns": fir,
    "fir11_5ns": fir,
    "fir11_split": partial(fir, split=True),
    "fir11_split_unrolled": partial(fir, split=True, unrolled=True),
    "accum8_plain": partial(accum8, unrolled=False),
    "accum8_unrolled_block": partial(accum8, unrolled=True),
    "dct8_plain": dct,
    "dct8_pipeline_outer": partial(dct, pipelined=True),
    "dct8_dataflow_6": partial(dct, pipelined=True, dataflow=True),
    "allo_gemm32_axi": gemm32_axi,
    "mm32_axi_ikj": mm32_axi,
}
