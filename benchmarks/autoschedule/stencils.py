"""Image kernels with no schedule. Each gives its schedule and a reference in NumPy."""

import numpy as np

import hcl

GAUSS = np.array([[1, 2, 1], [2, 4, 2], [1, 2, 1]])
SLOPE = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
CROSS = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])


def correlated(image, taps):
    windows = np.lib.stride_tricks.sliding_window_view(image.astype(np.int64), taps.shape)
    return np.einsum("yxij,ij->yx", windows, taps)


def filtered(image, taps, name):
    (rows, columns), weights = taps.shape, hcl.const_tensor(taps, f"{name}_taps")
    i, j = hcl.reduce_axis(0, rows, "i"), hcl.reduce_axis(0, columns, "j")
    shape = image.shape[0] - rows + 1, image.shape[1] - columns + 1
    return hcl.compute(
        shape, lambda y, x: hcl.sum(image[y + i, x + j] * weights[i, j], axis=[i, j]), name
    )


def blur(height, width):
    def program(A):
        rows = hcl.compute(
            (height, width - 2), lambda y, x: A[y, x] + 2 * A[y, x + 1] + A[y, x + 2], "rows"
        )
        return hcl.compute(
            (height - 2, width - 2),
            lambda y, x: (rows[y, x] + 2 * rows[y + 1, x] + rows[y + 2, x]) >> 4,
            "blurred",
        )

    schedule = hcl.create_schedule([hcl.placeholder((height, width), "A")], program)
    return schedule, lambda image: correlated(image, GAUSS) >> 4


def sobel(height, width):
    def program(A):
        across, down = filtered(A, SLOPE, "across"), filtered(A, SLOPE.T, "down")
        return hcl.compute(
            across.shape, lambda y, x: hcl.abs(across[y, x]) + hcl.abs(down[y, x]), "edges"
        )

    def reference(image):
        return abs(correlated(image, SLOPE)) + abs(correlated(image, SLOPE.T))

    return hcl.create_schedule([hcl.placeholder((height, width), "A")], program), reference


def five_point(height, width):
    def program(A):
        def point(y, x):
            around = A[y, x + 1] + A[y + 1, x] + A[y + 1, x + 2] + A[y + 2, x + 1]
            return around - 4 * A[y + 1, x + 1]

        return hcl.compute((height - 2, width - 2), point, "laplacian")

    schedule = hcl.create_schedule([hcl.placeholder((height, width), "A")], program)
    return schedule, lambda image: correlated(image, CROSS)


def convolution(height, width):
    """Four filters of 3x3, with a padding of 1 and a stride of 2."""
    A, W = hcl.placeholder((1, 1, height, width), "A"), hcl.placeholder((4, 1, 3, 3), "W")

    def reference(image, filters):
        padded = np.pad(image[0, 0], 1)
        return np.array([[correlated(padded, taps[0])[::2, ::2] for taps in filters]])

    def program(A, W):
        return hcl.ops.conv2d(A, W, stride=2, padding=1, name="features")

    return hcl.create_schedule([A, W], program), reference


def three_stages(height, width):
    """Smooths, finds edges, and widens them."""

    def program(A):
        edges = filtered(filtered(A, GAUSS, "smooth"), CROSS, "edges")
        i, j = hcl.reduce_axis(0, 3, "i"), hcl.reduce_axis(0, 3, "j")
        shape = height - 6, width - 6
        return hcl.compute(shape, lambda y, x: hcl.max(edges[y + i, x + j], axis=[i, j]), "wide")

    def reference(image):
        edges = correlated(correlated(image, GAUSS), CROSS)
        return np.lib.stride_tricks.sliding_window_view(edges, (3, 3)).max(axis=(2, 3))

    return hcl.create_schedule([hcl.placeholder((height, width), "A")], program), reference


STENCILS = {
    "blur": blur,
    "Sobel": sobel,
    "five-point stencil": five_point,
    "padded, strided convolution": convolution,
    "three-stage pipeline": three_stages,
}
