"""Random imperative programs, rich in overwritten values, copies and borders, keep their results.

HCL_RANDOM_PROGRAMS=5000 runs more of them.
"""

import os
import random

import numpy as np
import pytest

import hcl
from hcl.ir.interp.interpreter import Interpreter
from hcl.passes import pipeline

SIZE = 9
PROGRAMS = int(os.environ.get("HCL_RANDOM_PROGRAMS", 60))
PASSES = (
    "fuse-padding",
    "dead-stores",
    "in-place",
    "auto-vectorize",
    "split-borders",
    "plan-memory",
)


class Writer:
    def __init__(self, seed, tensors):
        self.rng, self.tensors, self.loops = random.Random(seed), list(tensors), []

    def index(self):
        rng = self.rng
        if not self.loops or rng.random() < 0.15:
            return rng.randrange(SIZE)
        i, step = rng.choice(self.loops), rng.randint(-2, 2)
        gathered = hcl.abs(rng.choice(self.tensors)[i]) % SIZE
        return rng.choice(
            [i, i, i, i, SIZE - 1 - i, i // 2, hcl.clamp(i + step, 0, SIZE - 1), gathered]
        )

    def value(self):
        rng = self.rng
        terms = [rng.choice(self.tensors[-3:])[self.index()] for _ in range(rng.randint(0, 2))]
        return sum(terms, rng.randint(0, 5))

    def condition(self):
        if self.loops and self.rng.random() < 0.6:
            return self.rng.choice(self.loops) < self.rng.randint(1, SIZE)
        return self.rng.choice(self.tensors)[self.index()] % 2 == 0

    def element(self, i):
        self.loops.append(i)
        value = self.value()
        self.loops.pop()
        return value

    def block(self, count, depth):
        known = len(self.tensors)
        for _ in range(count):
            self.statement(depth)
        if depth:
            del self.tensors[known:]

    def statement(self, depth):
        rng, tensor = self.rng, self.rng.choice(self.tensors[-3:])
        kinds = ["store"] * 3 + ["compute", "copy", "update", "pad"]
        match rng.choice(kinds + ["for", "for", "if"] * (depth < 3) + ["break"] * bool(self.loops)):
            case "store":
                tensor[self.index()] = self.value()
            case "compute":
                self.tensors.append(hcl.compute((SIZE,), self.element))
            case "copy":
                source = rng.choice([tensor, hcl.compute((SIZE,), self.element)])
                self.tensors.append(hcl.copy(source))
                self.tensors[-1][self.index()] = self.value()
            case "update":
                hcl.update(tensor, self.element)
            case "pad":
                padded = hcl.ops.pad(tensor, (2, 1), rng.choice(["constant", "reflect"]))
                self.block(rng.randint(0, 1), depth + 1)
                hcl.update(rng.choice(self.tensors), lambda i: padded[i] + padded[i + 3])
            case "for":
                with hcl.for_(rng.choice([0, 0, 1]), rng.choice([SIZE, SIZE, 5])) as i:
                    self.loops.append(i)
                    self.block(rng.randint(1, 3), depth + 1)
                    self.loops.pop()
            case "if":
                with hcl.if_(self.condition()):
                    self.block(rng.randint(1, 2), depth + 1)
            case "break":
                with hcl.if_(self.condition()):
                    hcl.break_()


def program(seed):
    def kernel(*inputs):
        writer = Writer(seed, inputs)
        writer.block(writer.rng.randint(3, 9), 0)
        return writer.tensors[2:][-1:]

    return hcl.create_schedule([hcl.placeholder((SIZE,), name) for name in "AB"], kernel).module


def results(module, seed, run=None):
    generator = np.random.default_rng(seed)
    arrays = [generator.integers(-9, 10, SIZE, np.int32) for _ in module.params]
    (run or Interpreter(module).run)(arrays)
    return np.array(arrays)


def test_each_pass_keeps_the_results_and_has_work_to_do(set_options):
    set_options(least_hot_repetitions=0)
    changed = dict.fromkeys(PASSES, 0)
    for seed in range(PROGRAMS):
        module = program(seed)
        want = results(module, seed)
        module = pipeline.run_passes(module, ("simplify", "dead-code", "bounds"))
        for name in PASSES:
            before, module = module, pipeline.PASSES[name](module)
            if module != before:
                changed[name] += 1
                if not np.array_equal(results(module, seed), want):
                    pytest.fail(f"seed {seed}: {name} turned\n{before}\ninto\n{module}")
        built = hcl.build(program(seed))
        got = results(module, seed, lambda arrays: built(*arrays))
        assert np.array_equal(got, want), f"seed {seed} on the CPU:\n{built.module}"
    assert min(changed.values()) >= 3, changed
