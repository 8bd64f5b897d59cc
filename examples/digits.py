"""Recognises noisy 7x7 digits, each one 49-bit word, by their nearest neighbours in each class."""

import numpy as np

import hcl

CLASSES, SAMPLES, IMAGES, NEIGHBOURS = 10, 60, 100, 3
SIDE = 7
BITMAP, DISTANCE = hcl.UInt(SIDE * SIDE), hcl.UInt(8)


def insert(distance, closest):
    """Keep `closest` sorted, by shifting each greater distance up one place."""
    for k in reversed(range(1, NEIGHBOURS)):
        closest[k] = hcl.clamp(distance, closest[k - 1], closest[k])
    closest[0] = hcl.minimum(distance, closest[0])


def recognise(images, training):
    far = hcl.const_tensor([BITMAP.bits] * NEIGHBOURS, "far", DISTANCE)
    smallest = hcl.reducer(far, insert, DISTANCE, "closest")
    sample = hcl.reduce_axis(0, SAMPLES, "sample")

    def nearest_class(image):
        label, least = hcl.scalar(0, "label", hcl.UInt(4)), hcl.scalar(255, "least", DISTANCE)
        with hcl.for_(0, CLASSES, name="digit") as digit:
            closest = smallest(hcl.popcount(images[image] ^ training[digit, sample]), axis=sample)
            total = sum(closest)
            with hcl.if_(total < least.v):
                label.v, least.v = digit, total
        return label.v

    return hcl.compute((IMAGES,), nearest_class, "labels", hcl.UInt(4))


images = hcl.placeholder((IMAGES,), "images", BITMAP)
training = hcl.placeholder((CLASSES, SAMPLES), "training", BITMAP)
schedule = hcl.create_schedule([images, training], recognise)
schedule[recognise.labels].parallel(recognise.labels.image)
schedule[recognise.labels].pipeline(recognise.labels.sample)
schedule.partition(recognise.closest)


def scribble(digits, rng):
    """Seven-segment digits, moved sideways at random, with one pixel in 30 flipped."""
    segments = np.s_[0, :5], np.s_[:4, 4], np.s_[3:, 4], np.s_[6, :5], np.s_[3:, 0], np.s_[:4, 0]
    strokes = dict(zip("abcdefg", [*segments, np.s_[3, :5]], strict=True))
    lit = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]
    pixels = np.zeros((len(digits), SIDE, SIDE), bool)
    for picture, digit in zip(pixels, digits, strict=True):
        for segment in lit[digit]:
            picture[strokes[segment]] = True
        picture[:] = np.roll(picture, rng.integers(3), axis=1)
    pixels ^= rng.random(pixels.shape) < 1 / 30
    return (pixels.reshape(len(digits), -1) @ (1 << np.arange(SIDE * SIDE))).astype(np.uint64)


def main():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, CLASSES, IMAGES)
    known = np.array([scribble([digit] * SAMPLES, rng) for digit in range(CLASSES)])
    unknown, labels = scribble(truth, rng), np.empty(IMAGES, np.uint8)
    hcl.build(schedule)(unknown, known, labels)

    distances = np.sort(np.bitwise_count(unknown[:, None, None] ^ known))
    np.testing.assert_array_equal(labels, distances[..., :NEIGHBOURS].sum(axis=2).argmin(axis=1))
    print(
        f"The labels equal NumPy's, and {np.sum(labels == truth)} of {IMAGES} are the true digit."
    )


if __name__ == "__main__":
    main()
