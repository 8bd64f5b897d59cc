"""Large, deep and shared expressions: lazy as written, and quick to build."""

import random
import time

import numpy as np
import pytest

import hcl
from tests.lang.kernels import result, trace
from tests.support import draw, reads

SECONDS_TO_BUILD = 15


def run_promptly(kernel, target, *arrays):
    """Processor time is measured, so that a busy machine does not fail the test."""
    arrays, start = [np.array(each, np.int32) for each in arrays], time.process_time()
    built = hcl.build(trace(kernel, *(each.shape for each in arrays)), target)
    assert time.process_time() - start < SECONDS_TO_BUILD
    built(*arrays)
    return arrays[-1].tolist()


def shared(A, x):
    quotient = 100 / A[x]
    return quotient + quotient


def deep(A, x):
    value = 100 / A[x]
    for _ in range(70):
        value = hcl.cast("int32", value + 1)
    return value * 2 - 140


def reduction(A, x):
    r = hcl.reduce_axis(0, 2)
    return hcl.sum(100 / A[x], axis=r)


def call(A, x):
    @hcl.def_()
    def checked(divisor):
        hcl.assert_(divisor != 0)
        return 100 / divisor * 2

    return checked(A[x])


def argument(A, x):
    return hcl.def_()(lambda quotient: quotient * 2)(100 / A[x])


@pytest.mark.parametrize("faulty", [shared, deep, reduction, call, argument])
def test_an_arm_that_is_not_taken_does_not_run(target, faulty):
    def kernel(A):
        def body(x):
            picked = hcl.select(A[x] != 0, faulty(A, x), -1)
            nested = hcl.select(A[x] == 0, 7, hcl.select(faulty(A, x) > 30, faulty(A, x), 0))
            both, either = hcl.and_(A[x], faulty(A, x) > 30), hcl.or_(A[x] == 0, faulty(A, x) < 30)
            return picked * 10_000 + nested * 100 + both * 10 + either

        return hcl.compute(A.shape, body)

    assert result(kernel, target, [0, 5, 10]) == [-10_000 + 701, 404_010, 200_001]


def test_a_node_shared_by_two_guards_runs_under_either(target):
    def kernel(A):
        def body(x):
            beside = A[x + 1] * 2
            return hcl.select(x < 1, beside, 0) + hcl.select(x < 2, beside + beside, 0)

        return hcl.compute(A.shape, body)

    assert result(kernel, target, [1, 2, 3]) == [12, 12, 0]


def test_a_shared_node_is_read_once_in_a_statement():
    def kernel(A):
        def body(x):
            value = A[x]
            return value * value + hcl.select(value > 0, value, 0)

        return hcl.compute(A.shape, body)

    built = hcl.build(trace(kernel, 8), "fpga-sim")
    built(draw(8), draw(8))
    assert reads(built, "A") == 8


class Undefined:
    """Stands for a division by zero in the model below."""


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_are_lazy(target, seed):
    """Each node is built beside its value, which is Undefined where evaluating it would fail."""
    rng, data, expected = random.Random(seed), [0, 3, -7, 12], []

    def kernel(A):
        r = hcl.reduce_axis(0, 2)
        nodes = [(A[at], value) for at, value in enumerate(data)]
        nodes.append((A[1] / A[0], Undefined))
        for _ in range(60):
            (a, x), (b, y), (c, z) = (rng.choice(nodes[-8:] + nodes[:5]) for _ in range(3))
            is_defined = Undefined not in (x, y)
            made, value = rng.choice(
                [
                    (hcl.select(a, b, c), x if x is Undefined else y if x else z),
                    (hcl.select(a, c, b), x if x is Undefined else z if x else y),
                    (hcl.and_(a, b), x if x in (Undefined, 0) else y if y is Undefined else y != 0),
                    (a - b, x - y if is_defined else Undefined),
                    (hcl.max(a + r, axis=r) + b, x + 1 + y if is_defined else Undefined),
                ]
            )
            nodes.append((hcl.cast("int32", made), value))
        defined = [pair for pair in nodes if pair[1] is not Undefined][-4:]
        out = hcl.compute((4,), lambda x: 0)
        for at, (node, value) in enumerate(defined):
            out[at] = node
            expected.append(value)
        return out

    assert result(kernel, target, data) == expected


def test_a_sum_of_5000_terms(target):
    def kernel(A, B):
        B[0] = sum(A[at % 100] for at in range(5000))

    assert run_promptly(kernel, target, draw(100), [0]) == [draw(100).sum() * 50]


def test_a_chain_of_1000_selects(target):
    def kernel(A):
        def lookup(x):
            value = -1
            for key in range(1000):
                value = hcl.select(A[x] == key, key * 3, value)
            return value

        hcl.update(A, lookup)

    assert run_promptly(kernel, target, [0, 517, 999, 1000]) == [0, 1551, 2997, -1]


def test_a_chain_of_300_branches(target):
    def kernel(A):
        with hcl.for_(0, 4) as x:
            for bound in range(300):
                with (hcl.elif_ if bound else hcl.if_)(A[x] <= bound):
                    A[x] = bound + 1
            with hcl.else_():
                A[x] = -1

    assert run_promptly(kernel, target, [-5, 150, 299, 300]) == [1, 151, 300, -1]


def test_40_rounds_of_doubling(target):
    def kernel(A):
        with hcl.for_(0, 2) as i:
            value, index = A[i], i
            for _ in range(40):
                value, index = value + value, index + index
            A[i] = (value >> 39) + (index >> 40)

    assert run_promptly(kernel, target, [3, -5]) == [6, -9]


def test_40_rounds_of_guarded_sharing(target):
    def kernel(A):
        value = A[0] / A[1]
        for _ in range(40):
            value = hcl.cast("int32", hcl.select(A[1], value, 1) + hcl.select(A[2], value, 1))
        A[0] = value

    assert run_promptly(kernel, target, [6, 2, 0]) == [43, 2, 0]
    assert run_promptly(kernel, target, [6, 0, 0]) == [2, 0, 0]


def test_a_stage_with_3000_scalars():
    def kernel(A):
        with hcl.for_(0, 1, tag="S"):
            value = A[0]
            for _ in range(3000):
                value = hcl.scalar(value + 1)
            A[0] = value

    assert run_promptly(kernel, "interpreter", [0]) == [3000]
