"""Random loop bodies in vector lanes, by request and unasked, against the interpreter.

HCL_RANDOM_PROGRAMS=3000 runs more of them.
"""

import contextlib
import math
import os
import random

import numpy as np

import hcl
from tests.support import draw, run

PROGRAMS = int(os.environ.get("HCL_RANDOM_PROGRAMS", 60))
ROWS, COLUMNS = 6, 64
TYPES = ("int8", "uint8", "int16", "int32", "int32", "int5", "int40")


class Body:
    """Writes what one iteration of the lanes' loop does."""

    def __init__(self, rng, inputs, output, lane, row):
        self.rng, self.inputs, self.output, self.lane = rng, inputs, output, lane
        self.loops, self.private = [row], []

    def small(self, extent):
        choices = [self.rng.randrange(extent), *(loop % extent for loop in self.loops)]
        return self.rng.choice(
            [*choices, self.loops[-1] % extent, self.lane % extent][: self.rng.choice([3, 9])]
        )

    def read(self):
        rng, x = self.rng, self.lane
        if self.private and rng.random() < 0.4:
            return rng.choice(self.private)[self.small(4)]
        source, inner, shift = rng.choice(self.inputs), self.loops[-1], rng.randint(-3, 3)
        offset = self.inputs[0][0, 0] % 8
        column = rng.choice(
            [
                x,
                x,
                x + shift,
                x + inner,
                2 * x + inner,
                inner,
                40 - x,
                (x + shift) // 2,
                x + offset,
                source[0, x],
            ]
        )
        row = self.small(ROWS)
        if rng.random() < 0.3:
            return source[row, hcl.clamp(column, 0, COLUMNS - 1)]
        return hcl.select(hcl.and_(column >= 0, column < COLUMNS), source[row, column], 3)

    def value(self):
        a, b = self.read(), self.read()
        return self.rng.choice([a, a * b, a * b, a - b, hcl.abs(a) / 7, hcl.maximum(a, b)])

    def block(self, depth):
        known = len(self.private)
        for _ in range(self.rng.randint(1, 3 - min(depth, 1))):
            self.statement(depth)
        del self.private[known:]

    def statement(self, depth):
        rng, x, output = self.rng, self.lane, self.output
        match rng.choice(["store", "add", "add", "private"] + ["for", "for", "if"] * (depth < 2)):
            case "store" if rng.random() < 0.3:
                for k in range(2):
                    output[0, 2 * (x % 32) + k] = self.value()
            case "store" if self.private:
                rng.choice(self.private)[self.small(4)] = self.value()
            case "store":
                output[self.small(ROWS), x] = self.value()
            case "add":
                output[rng.choice([0, self.loops[0]]), rng.choice([x, x, x, 0])] += self.value()
            case "private":
                source = rng.choice(self.inputs)
                self.private.append(hcl.compute((4,), lambda k: source[k, x], dtype=source.dtype))
            case "for":
                with hcl.for_(rng.choice([0, 0, 1]), rng.choice([2, 4, 5])) as k:
                    self.loops.append(k)
                    self.block(depth + 1)
                    self.loops.pop()
            case "if":
                tests = [
                    x > rng.randint(0, 5),
                    x + self.loops[-1] < 30,
                    self.loops[-1] > 0,
                    self.read() > 0,
                ]
                with hcl.if_(hcl.and_(*rng.sample(tests, rng.randint(1, 2)))):
                    self.block(depth + 1)


def schedule(seed):
    rng = random.Random(seed)

    def kernel(*tensors):
        with (
            hcl.for_(0, ROWS, tag="nest") as y,
            hcl.for_(rng.choice([0, 0, 2]), rng.choice([4, 19, 32, 61])) as x,
        ):
            Body(rng, tensors[:2], tensors[2], x, y).block(0)

    dtypes = [rng.choice(TYPES), rng.choice(TYPES), rng.choice(["int32", "int32", "int16"])]
    s = hcl.create_schedule(
        [hcl.placeholder((ROWS, COLUMNS), dtype=each) for each in dtypes], kernel
    )
    with contextlib.suppress(hcl.ScheduleError):
        if lanes := rng.choice([0, 0, 2, 8, COLUMNS]):
            s[kernel.nest].vectorize(s[kernel.nest].split(1, lanes)[1])
    return s


def test_vector_code_computes_what_the_interpreter_does(monkeypatch):
    monkeypatch.setattr("hcl.passes.analysis.work._LEAST_HOT_REPETITIONS", 0)
    vectorized = 0
    for seed in range(PROGRAMS):
        least = math.inf if seed % 5 else 0
        monkeypatch.setattr("hcl.codegen.cpu.kernel._LEAST_OPTIMIZED_REPETITIONS", least)
        s, inputs = schedule(seed), [draw(ROWS, COLUMNS, seed=seed + n) for n in range(3)]
        built = hcl.build(s)
        arrays = [hcl.asarray(a, p.dtype) for a, p in zip(inputs, built.module.params, strict=True)]
        built(*arrays)
        want = run(s.unscheduled, "interpreter", *inputs)[2]
        assert np.array_equal(arrays[2].asnumpy(), want), f"seed {seed}:\n{built.module}"
        vectorized += any(loop.hint("vectorize") for loop in built.module.loops.values())
    assert vectorized > PROGRAMS // 4
