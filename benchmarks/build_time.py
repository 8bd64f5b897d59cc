"""How long it takes to trace, build and first call a program, beside Halide's JIT.

    python benchmarks/build_time.py [--modules N] [--halide-modules N]

Needs pip install -e ".[bench]", unless --halide-modules is 0. Every output is checked against
NumPy, outside the timed part. Halide takes turns with hcl on a sample of the same modules.
"""

import argparse
import functools
import operator
import os
import time
from dataclasses import dataclass

import numpy as np

import hcl

TARGET_MS = 30
TERMS, DOUBLINGS = 5000, 40
KINDS = ("elementwise", "stencil", "matmul", "two stages")
DTYPES = ("int16", "int32", "int64", "uint16", "uint32")


@dataclass(frozen=True)
class SmallModule:
    """A function of two square matrices. `scale` is its number, so no two are the same."""

    kind: str
    dtype: str
    side: int
    scale: int

    @classmethod
    def numbered(cls, number):
        return cls(
            KINDS[number % len(KINDS)], DTYPES[number % len(DTYPES)], 4 + number % 13, number
        )

    @property
    def out_shape(self):
        return (self.side, self.side - 2 * (self.kind == "stencil"))

    def inputs(self):
        shape = (2, self.side, self.side)
        return np.random.default_rng(self.scale).integers(0, 100, shape, self.dtype)

    def expected(self, a, b):
        a, b = a.astype(np.int64), b.astype(np.int64)
        match self.kind:
            case "elementwise":
                exact = np.where(a > b, a * self.scale, a + b)
            case "stencil":
                exact = a[:, :-2] + a[:, 1:-1] * self.scale + b[:, 2:]
            case "matmul":
                exact = a @ b + self.scale
            case _:
                exact = (a * self.scale + b).T + b
        return exact.astype(self.dtype)


def run_hcl(module, first, second, out):
    scale, square = module.scale, first.shape

    def program(a, b):
        match module.kind:
            case "elementwise":

                def body(y, x):
                    return hcl.select(a[y, x] > b[y, x], a[y, x] * scale, a[y, x] + b[y, x])

            case "stencil":

                def body(y, x):
                    return a[y, x] + a[y, x + 1] * scale + b[y, x + 2]

            case "matmul":
                k = hcl.reduce_axis(0, module.side)

                def body(y, x):
                    return hcl.sum(a[y, k] * b[k, x], axis=k) + scale

            case _:
                scaled = hcl.compute(square, lambda y, x: a[y, x] * scale + b[y, x])

                def body(y, x):
                    return scaled[x, y] + b[y, x]

        return hcl.compute(out.shape, body)

    hcl.init(module.dtype)
    inputs = [hcl.placeholder(square), hcl.placeholder(square)]
    hcl.build(hcl.create_schedule(inputs, program))(first, second, out)


def run_halide(module, first, second, out):
    import halide as hl

    buffers = [hl.Buffer(array) for array in (first, second, out)]
    a, b = (hl.ImageParam(buffers[0].type(), 2, name) for name in "ab")
    x, y, result, scale = hl.Var("x"), hl.Var("y"), hl.Func("result"), module.scale
    match module.kind:
        case "elementwise":
            result[x, y] = hl.select(a[x, y] > b[x, y], a[x, y] * scale, a[x, y] + b[x, y])
        case "stencil":
            result[x, y] = a[x, y] + a[x + 1, y] * scale + b[x + 2, y]
        case "matmul":
            k = hl.RDom([(0, module.side)])
            result[x, y] = hl.sum(a[k.x, y] * b[x, k.x]) + scale
        case _:
            scaled = hl.Func("scaled")
            scaled[x, y] = a[x, y] * scale + b[x, y]
            scaled.compute_root()
            result[x, y] = scaled[y, x] + b[x, y]
    # hcl knows its shapes when it compiles, so Halide is told them too.
    for param, array in ((a, first), (b, second), (result.output_buffer(), out)):
        param.dim(0).set_bounds(0, array.shape[1])
        param.dim(1).set_bounds(0, array.shape[0]).set_stride(array.shape[1])
    result.compile_to_callable([a, b], hl.get_jit_target_from_environment())(*buffers)


def milliseconds(run, number):
    module = SmallModule.numbered(number)
    inputs, out = module.inputs(), np.zeros(module.out_shape, module.dtype)
    start = time.perf_counter()
    run(module, *inputs, out)
    elapsed = time.perf_counter() - start
    np.testing.assert_array_equal(out, module.expected(*inputs), err_msg=str(module))
    return elapsed * 1e3


def small_modules(count, halide_count):
    sampled = np.sort(np.random.default_rng(0).choice(count, halide_count, replace=False))
    # The first build of each loads its compiler, which a process pays for once.
    first = milliseconds(run_hcl, count)
    if halide_count:
        milliseconds(run_halide, count)
    ours, theirs = np.empty(count), []
    for number in range(count):
        ours[number] = milliseconds(run_hcl, number)
        if number in sampled:
            theirs.append(milliseconds(run_halide, number))
    print(
        f"{count:,} small modules: mean {ours.mean():.1f} ms, median {np.median(ours):.1f} ms, "
        f"slowest {ours.max():.1f} ms, {np.sum(ours > TARGET_MS)} over the target of "
        f"{TARGET_MS} ms; {first:.0f} ms for the first build of the process"
    )
    if halide_count:
        mean, peer = ours[sampled].mean(), np.mean(theirs)
        print(
            f"{halide_count:,} of them: hcl {mean:.1f} ms, Halide {peer:.1f} ms, "
            f"ratio {mean / peer:.2f}"
        )


def long_sum(element):
    """Each term has its own element and weight, so that none can be merged with another."""
    return functools.reduce(operator.add, (element(k) * (k + 1) for k in range(TERMS)))


def doubled(element):
    """A tree of 2^40 leaves, unless shared nodes are visited once."""
    x = element(0)
    for _ in range(DOUBLINGS):
        x = x + x
    return x


def large_expression(title, expression, columns):
    data = np.random.default_rng(0).integers(-1000, 1000, (8, columns), np.int32)
    out = np.zeros(len(data), np.int64)

    def program(table):
        return hcl.compute(out.shape, lambda i: expression(lambda k: table[i, k]), dtype="int64")

    start = time.perf_counter()
    schedule = hcl.create_schedule([hcl.placeholder(data.shape, dtype="int32")], program)
    traced = time.perf_counter()
    hcl.build(schedule)(data, out)
    end = time.perf_counter()
    np.testing.assert_array_equal(out, expression(lambda k: data[:, k].astype(np.int64)))
    print(f"{title}: {end - start:.2f} s, of which tracing {traced - start:.2f} s")


def main():
    os.environ["HCL_CACHE_DIR"] = ""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--modules", type=int, default=1000, metavar="N")
    parser.add_argument("--halide-modules", type=int, default=50, metavar="N")
    options = parser.parse_args()
    # A module's number is one of its constants, and must fit the narrowest type.
    if not 1 <= options.modules < 2**15 or options.halide_modules < 0:
        parser.error("--modules is from 1 to 32767, and --halide-modules from 0 up")
    small_modules(options.modules, min(options.halide_modules, options.modules))
    large_expression(f"A sum of {TERMS:,} terms", long_sum, TERMS)
    large_expression(f"{DOUBLINGS} rounds of x = x + x", doubled, 1)


if __name__ == "__main__":
    main()
