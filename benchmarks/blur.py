"""A single-stage 3x3 box blur, vectorized and parallel, beside Halide with the same schedule.

    python -m benchmarks.blur [--threads N]        needs pip install -e ".[bench]"

Both outputs are checked against NumPy. The two take turns, and each keeps its shortest call.
"""

import argparse
import os

import numpy as np

import hcl
from benchmarks.speed.timing import shortest

HEIGHT, WIDTH = 1920, 2560
ROWS_PER_TASK, LANES = 32, 32
TAPS = [(dy, dx) for dy in range(3) for dx in range(3)]


def hcl_blur(image, out):
    source = hcl.placeholder(image.shape, "source", hcl.UInt(16))

    def blur(source):
        def mean(y, x):
            return sum(source[y + dy, x + dx] for dy, dx in TAPS) / 9

        return hcl.compute(out.shape, mean, "out", hcl.UInt(16))

    s = hcl.create_schedule([source], blur)
    stage = s[blur.out]
    strip, _ = stage.split(blur.out.axis[0], ROWS_PER_TASK)
    _, lane = stage.split(blur.out.axis[1], LANES)
    stage.parallel(strip)
    stage.vectorize(lane)
    built = hcl.build(s)
    return lambda: built(image, out)


def halide_blur(image, out):
    import halide as hl

    x, y, strip, row = map(hl.Var, ("x", "y", "strip", "row"))
    source, blur = hl.ImageParam(hl.UInt(16), 2, "source"), hl.Func("blur")
    taps = [hl.u32(source[x + dx, y + dy]) for dy, dx in TAPS]
    blur[x, y] = hl.u16(sum(taps[1:], taps[0]) / 9)
    blur.split(y, strip, row, ROWS_PER_TASK).parallel(strip).vectorize(x, LANES)
    # hcl knows its shapes when it compiles, so Halide is told them too.
    for param, array in ((source, image), (blur.output_buffer(), out)):
        param.dim(0).set_bounds(0, array.shape[1])
        param.dim(1).set_bounds(0, array.shape[0]).set_stride(array.shape[1])
    compiled = blur.compile_to_callable([source], hl.get_jit_target_from_environment())
    buffers = hl.Buffer(image), hl.Buffer(out)
    return lambda: compiled(*buffers)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    threads = parser.parse_args().threads
    os.environ["HCL_NUM_THREADS"] = os.environ["HL_NUM_THREADS"] = str(threads)

    image = np.random.default_rng(0).integers(0, 1 << 16, (HEIGHT + 2, WIDTH + 2), np.uint16)
    wide = image.astype(np.uint32)
    expected = sum(wide[dy : dy + HEIGHT, dx : dx + WIDTH] for dy, dx in TAPS) // 9
    out = np.empty((HEIGHT, WIDTH), np.uint16)
    calls = [make(image, out) for make in (hcl_blur, halide_blur)]
    for call in calls:
        out.fill(0)
        call()
        np.testing.assert_array_equal(out, expected)

    ours, theirs = shortest(calls, turns=30)
    print(
        f"{WIDTH}x{HEIGHT} uint16, {threads} thread(s): hcl {ours:.3f} ms, "
        f"Halide {theirs:.3f} ms, ratio {ours / theirs:.2f}"
    )


if __name__ == "__main__":
    main()
