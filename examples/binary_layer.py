"""A layer of a binary neural network: convolution, threshold and pooling, 32 channels to a word."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import hcl
from hcl.ops import bnn

SIDE, CHANNELS = 16, 32
WORD = hcl.UInt(CHANNELS)


def layer(image, filters, thresholds):
    sums = bnn.packed_conv2d_nhwc(image, filters, padding=[1, 1], out_dtype="int16", name="sums")
    signs = hcl.compute(
        sums.shape, lambda n, y, x, c: sums[n, y, x, c] > thresholds[c], "signs", hcl.UInt(1)
    )
    words = hcl.pack(signs, axis=3, factor=CHANNELS, name="words")
    return bnn.packed_max_pool2d_nhwc(words, pooling=[2, 2], stride=[2, 2], name="pooled")


image = hcl.placeholder((1, SIDE, SIDE, 1), "image", WORD)
filters = hcl.placeholder((CHANNELS, 3, 3, 1), "filters", WORD)
thresholds = hcl.placeholder((CHANNELS,), "thresholds", hcl.Int(16))
schedule = hcl.create_schedule([image, filters, thresholds], layer)

sums = layer.sums
lines = schedule.reuse_at(image, schedule[sums], sums.y, "lines")
window = schedule.reuse_at(lines, schedule[sums], sums.x, "window")
schedule.partition(lines, dim=2)
schedule.partition(window)
schedule.partition(filters, dim=2)
schedule.partition(filters, dim=3)
schedule.partition(layer.signs, dim=4)
for stage in (sums, layer.signs, layer.words, layer.pooled):
    schedule[stage].pipeline(stage.axis[3])


def packed(signs):
    return np.packbits(signs > 0, axis=-1, bitorder="little").view("<u4")


def main():
    rng = np.random.default_rng(0)
    pixels = rng.choice([-1, 1], (1, SIDE, SIDE, CHANNELS))
    weights = rng.choice([-1, 1], (CHANNELS, 3, 3, CHANNELS))
    levels = rng.integers(0, 30, CHANNELS, np.int16)
    out = np.empty(layer.pooled.shape, np.uint32)
    hcl.build(schedule)(packed(pixels), packed(weights), levels, out)

    windows = sliding_window_view(np.pad(pixels, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    fired = np.einsum("nyxirc,orci->nyxo", windows, weights) > levels
    expected = fired.reshape(1, SIDE // 2, 2, SIDE // 2, 2, CHANNELS).any(axis=(2, 4))
    np.testing.assert_array_equal(out, packed(expected))
    print(f"All {expected.size} activations equal NumPy's; {expected.mean():.0%} of them are +1.")


if __name__ == "__main__":
    main()
