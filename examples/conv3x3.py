"""A 3x3 convolution of a 1920x1080 image, with and without a line buffer and a window.

python examples/conv3x3.py        compares the two on the simulated FPGA
hcl run examples/conv3x3.py       checks and reports the one with reuse
hcl build examples/conv3x3.py     prints it as HLS C++
"""

import numpy as np

import hcl

HEIGHT, WIDTH = 1080, 1920


def convolution(reuse=True, height=HEIGHT, width=WIDTH):
    image = hcl.placeholder((height, width), "image", hcl.UInt(8))
    weights = hcl.placeholder((3, 3), "weights", hcl.Int(8))

    def conv(image, weights):
        r, c = hcl.reduce_axis(0, 3, "r"), hcl.reduce_axis(0, 3, "c")
        return hcl.compute(
            (height - 2, width - 2),
            lambda y, x: hcl.sum(image[y + r, x + c] * weights[r, c], axis=[r, c]),
            "out",
            hcl.Int(32),
        )

    s = hcl.create_schedule([image, weights], conv)
    out = conv.out
    s[out].pipeline(out.axis[1])
    s.partition(weights)
    if reuse:
        lines = s.reuse_at(image, s[out], out.axis[0], "lines")
        window = s.reuse_at(lines, s[out], out.axis[1], "window")
        s.partition(lines, dim=1)
        s.partition(window)
    return s


schedule = convolution()


def main():
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (HEIGHT, WIDTH), dtype=np.uint8)
    weights = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]], np.int8)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3))
    expected = np.einsum("yxrc,rc->yx", windows, weights, dtype=np.int32)

    for title, s in (("Without reuse", convolution(reuse=False)), ("With reuse", schedule)):
        simulate = hcl.build(s, target="fpga-sim")
        out = np.empty_like(expected)
        simulate(image, weights, out)
        np.testing.assert_array_equal(out, expected)
        print(f"== {title} ==\n{simulate.report()}\n")
    print("Both results equal NumPy's.")


if __name__ == "__main__":
    main()
