"""Padding fused into its consumer, beside the same program with a padded copy.

    python -m benchmarks.padding

Both outputs are checked against NumPy. The two take turns, and each keeps its shortest call and
its shortest build. One thread runs them, with no schedule.
"""

import os
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import hcl
from benchmarks.speed.timing import shortest

TAPS = [(dy, dx) for dy in range(3) for dx in range(3)]


def stencil(padded, weights):
    def element(y, x):
        return sum(padded[y + dy, x + dx] * weights[dy, dx] for dy, dx in TAPS)

    return hcl.compute((padded.shape[0] - 2, padded.shape[1] - 2), element, "out")


def depthwise(padded, weights):
    return hcl.ops.conv2d(padded, weights, groups=len(weights))


PROGRAMS = {
    "3x3 stencil, 1080x1920": (stencil, (1080, 1920), (3, 3), "yxij,ij->yx"),
    "depthwise 3x3, 96x112x112": (depthwise, (1, 96, 112, 112), (96, 1, 3, 3), "ncyxij,cnij->ncyx"),
}


def build(consumer, arrays, *, keep_copy):
    hcl.init(hcl.Float())

    def kernel(image, weights):
        return consumer(hcl.ops.pad(image, (1, 1, 1, 1), name="padded"), weights)

    s = hcl.create_schedule([hcl.placeholder(array.shape) for array in arrays], kernel)
    if keep_copy:
        s[kernel.padded].compute_root()
    return hcl.build(s)


def main():
    os.environ["HCL_CACHE_DIR"] = ""
    generator = np.random.default_rng(0)
    for name, (consumer, *shapes, formula) in PROGRAMS.items():
        image, weights = arrays = [generator.random(shape, np.float32) for shape in shapes]
        padded = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(1, 1)] * 2)
        expected = np.einsum(formula, sliding_window_view(padded, (3, 3), (-2, -1)), weights)
        builds = [partial(build, consumer, arrays, keep_copy=keep) for keep in (False, True)]
        out = np.empty_like(image)
        calls = [partial(each(), image, weights, out) for each in builds]
        for call in calls:
            out.fill(np.nan)
            call()
            np.testing.assert_allclose(out, expected, rtol=1e-5)
        print(name)
        for what, (fused, copied) in (
            ("run", shortest(calls, turns=30)),
            ("build", shortest(builds, burst=1)),
        ):
            print(
                f"  {what}: fused {fused:.2f} ms, copy {copied:.2f} ms, ratio {fused / copied:.2f}"
            )


if __name__ == "__main__":
    main()
