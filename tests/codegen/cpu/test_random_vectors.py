"""Random loop bodies in vector lanes, by request and unasked, against the interpreter.

HCL_RANDOM_PROGRAMS=3000 runs more of them.
"""

import contextlib
import os
import random

import numpy as np

import hcl
from hcl.support.options import changed_options
from tests.fuzz.lanes import Body
from tests.support import draw, run

PROGRAMS = int(os.environ.get("HCL_RANDOM_PROGRAMS", 60))
ROWS, COLUMNS = 6, 64
TYPES = ("int8", "uint8", "int16", "int32", "int32", "int5", "int40")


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


def test_vector_code_computes_what_the_interpreter_does(set_options):
    set_options(least_hot_repetitions=0)
    vectorized = 0
    for seed in range(PROGRAMS):
        s, inputs = schedule(seed), [draw(ROWS, COLUMNS, seed=seed + n) for n in range(3)]
        with changed_options(optimize=seed % 5 == 0):
            built = hcl.build(s)
        arrays = [hcl.asarray(a, p.dtype) for a, p in zip(inputs, built.module.params, strict=True)]
        built(*arrays)
        want = run(s.unscheduled, "interpreter", *inputs)[2]
        assert np.array_equal(arrays[2].asnumpy(), want), f"seed {seed}:\n{built.module}"
        vectorized += any(loop.hint("vectorize") for loop in built.module.loops.values())
    assert vectorized > PROGRAMS // 4
