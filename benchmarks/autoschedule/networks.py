"""Layers of neural networks, with no schedule."""

from functools import partial

import hcl
from benchmarks.npu.kernels import attention, conv, gemm


def rectified(X):
    return hcl.compute(X.shape, lambda *at: hcl.maximum(X[at], 0))


def perceptron(batch=256, width=384):
    def program(X, U, V):
        return rectified(hcl.ops.matmul(rectified(hcl.ops.matmul(X, U)), V))

    hcl.init("float32")
    shapes = {"X": (batch, width), "U": (width, width), "V": (width, width)}
    return hcl.create_schedule([hcl.placeholder(x, name) for name, x in shapes.items()], program)


def residual_block(channels=32, side=28):
    def program(X, U, V):
        Y = hcl.ops.conv2d(rectified(hcl.ops.conv2d(X, U, padding=1)), V, padding=1)
        return rectified(hcl.compute(X.shape, lambda *at: X[at] + Y[at]))

    hcl.init("float32")
    filters = [hcl.placeholder((channels, channels, 3, 3), name) for name in "UV"]
    return hcl.create_schedule([hcl.placeholder((1, channels, side, side), "X"), *filters], program)


NETWORKS = {
    "product 512x512x512": partial(gemm, 512, 512, 512),
    "convolution 64x56x56": partial(conv, 1, 56, 56, 64, 64, 3, 1, 1),
    "attention 2x256x64": partial(attention, 2, 256, 64),
    "two-layer perceptron": perceptron,
    "residual block": residual_block,
}
