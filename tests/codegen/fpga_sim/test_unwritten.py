"""A value that nothing wrote may be moved and computed with, but may decide nothing."""

import re

import numpy as np
import pytest

import hcl

BOARD = hcl.Platform.aws_f1


def without_clearing(schedule):
    """Tracing clears a tensor whose stage may not run. This is its IR text without that step."""
    clearing = r"for clear0@\d+ in range\(0, \d+\) \{[^}]*\}"
    text, removed = re.subn(clearing, "", str(schedule.module))
    assert removed == 1
    return text


def simulated(schedule):
    return hcl.build(hcl.parse(without_clearing(schedule)), "fpga-sim")


def program(use):
    """T is written only if flag is set."""

    def kernel(flag, A, out):
        with hcl.if_(flag.v):
            T = hcl.compute((8,), lambda i: A[i] % 4 + 1, "T")
        use(T, A, out)

    shapes = {"flag": (), "A": (8,), "out": (8,)}
    return hcl.create_schedule([hcl.placeholder(shape, n) for n, shape in shapes.items()], kernel)


def call(built, flag):
    built(flag, np.arange(8, dtype=np.int32), out := np.zeros(8, np.int32))
    return out.tolist()


def through_a_stage(T, A, out):
    U = hcl.compute((8,), lambda i: T[i] * T[i] + A[i], "U")
    hcl.update(out, lambda i: hcl.select(i > 2, U[i], 0), "last")


def branch(T, A, out):
    with hcl.if_(T[1] > 0):
        out[0] = 1


def loop(T, A, out):
    with hcl.for_(0, T[1]):
        out[0] += 1


@pytest.mark.parametrize(
    "use, reaches",
    [
        (through_a_stage, r"the output out\[3\]"),
        (lambda T, A, out: hcl.update(out, lambda i: A[T[i]]), "an index"),
        (lambda T, A, out: hcl.update(out, lambda i: A[i] / T[i]), "a divisor"),
        (lambda T, A, out: hcl.update(out, lambda i: hcl.select(T[i] > 1, 1, 2)), "a condition"),
        (branch, "a condition"),
        (loop, "the bounds of a loop"),
        (lambda T, A, out: hcl.print(T[2]), "a print"),
        (lambda T, A, out: hcl.assert_(T[2] > 0, "low"), "an assertion"),
    ],
)
def test_each_use_is_an_error_only_in_a_run_that_skips_the_write(use, reaches):
    built, native = simulated(s := program(use)), hcl.build(s)
    for _ in range(2):
        assert call(built, 1) == call(native, 1)
        with pytest.raises(hcl.TensorError, match=f"of T is used before .* reaches {reaches}") as e:
            call(built, 0)
    assert "T@" in without_clearing(s).splitlines()[e.value.loc.line - 1]


@pytest.mark.parametrize(
    "schedule",
    [
        lambda s: s.to(s.tensor("U"), s.stage("last")),
        lambda s: s.to(s.tensor("T"), BOARD.xcel).to(s.tensor("out"), BOARD.host),
        lambda s: [s.partition(s.tensor(n), hcl.Partition.Cyclic, 1, 3) for n in ("T", "U", "out")],
        lambda s: s.cache_read(s.tensor("U"), s.stage("last"), 0),
    ],
)
def test_it_is_followed_through_fifos_transfers_banks_and_caches(schedule):
    schedule(s := program(through_a_stage))
    built = simulated(s)
    assert call(built, 1) == [0, 0, 0, 19, 5, 9, 15, 23]
    with pytest.raises(hcl.TensorError, match=r"of T is used .* the output out\[3\]"):
        call(built, 0)


def test_a_shift_register_may_move_unwritten_values_while_it_fills():
    def shifting(T, A, out):
        with hcl.for_(0, 8) as i:
            T[0], T[1], T[2] = T[1], T[2], A[i]
            out[i] = T[0] + T[2]
            with hcl.if_(i < A[2]):
                out[i] = -1

    assert call(simulated(program(shifting)), 0) == [-1, -1, 2, 4, 6, 8, 10, 12]


def test_a_tensor_declared_in_a_loop_forgets_its_last_iteration():
    def kernel(A, out):
        with hcl.for_(0, 2) as i:
            with hcl.if_(A[i] > 0):
                T = hcl.compute((1,), lambda _: 7, "T")
            out[i] = T[0]

    s = hcl.create_schedule([hcl.placeholder((2,), "A"), hcl.placeholder((2,), "out")], kernel)
    built = simulated(s)
    with pytest.raises(hcl.TensorError, match=r"out\[1\]"):
        built(np.array([1, 0], np.int32), np.zeros(2, np.int32))
