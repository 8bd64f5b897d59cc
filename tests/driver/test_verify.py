"""`hcl.verify` fails on a wrong build, and accepts every right one."""

import os
import shutil
import subprocess
from contextlib import suppress

import numpy as np
import pytest

import hcl
from benchmarks.polybench import KERNELS
from hcl.cli.main import main
from hcl.driver.reference import Reference
from hcl.ir.stmt import Hint
from hcl.passes.schedule.hints import add_hint
from tests.fuzz.programs import trace

F32 = hcl.Float(32)


@pytest.fixture
def verify_as(monkeypatch):
    """Verifies one schedule while a faulty compiler builds another."""

    def verify(right, wrong, **options):
        monkeypatch.setattr("hcl.driver.verify.build", lambda _, target: hcl.build(wrong, target))
        return hcl.verify(right, "cpu", **options)

    return verify


def mapped(formula, dtype, size=64, result=None):
    A = hcl.placeholder((size,), "A", dtype)
    B = hcl.compute(A.shape, lambda i: formula(A[i]), "B", result or dtype)
    return hcl.create_schedule([A, B])


def row_sums(shape, term=lambda x, row, k: x, then=lambda total: total, dtype=F32):
    A, k = hcl.placeholder(shape, "A", F32), hcl.reduce_axis(0, shape[1])
    S = hcl.compute(shape[:1], lambda i: hcl.sum(term(A[i, k], i, k), k), "S", F32)
    s = hcl.create_schedule([A, hcl.compute(S.shape, lambda i: then(S[i]), "B", dtype)])
    s[S].vectorize(k)
    return s


@pytest.mark.parametrize("size", [1, 64])
@pytest.mark.parametrize("name", ["uint8", "int13", "int32", "uint64", "int100", "fixed16_8"])
def test_random_inputs_reach_both_ends_of_a_type(name, size):
    reference = Reference(s := mapped(lambda x: x, name, size))
    first, dtype = reference.example({}), s.module.params[0].dtype
    examples = first, *reference.further_examples(first, 0)
    seen = {x * 2**dtype.fracs for each in examples for x in each.inputs[0].asnumpy().tolist()}
    assert (min(seen), max(seen)) == (dtype.lowest, dtype.highest)


@pytest.mark.parametrize(
    ("dtype", "wrong"),
    [
        ("uint8", lambda x: x & 127),
        ("int32", lambda x: hcl.select(x == -(2**31), 0, x)),
        ("int64", lambda x: hcl.select(x == 3, 4, x)),
        ("float32", lambda x: hcl.minimum(x, 1e30)),
        ("float32", lambda x: hcl.select(x == x, x, 0.0)),
        ("float32", lambda x: hcl.select(hcl.abs(x) < 1e-40, 0.0, x)),
        ("float64", lambda x: hcl.cast("float32", x)),
    ],
)
def test_a_fault_at_an_edge_is_caught(dtype, wrong, verify_as):
    with pytest.raises(hcl.ScheduleError, match="the unscheduled program gives"):
        verify_as(mapped(lambda x: x, dtype), mapped(wrong, dtype))


def words_as_floats(formula, size):
    return mapped(lambda x: formula(hcl.bitcast(x, F32)), "uint32", size, F32)


@pytest.mark.parametrize("size", [4096, 1 << 23])
def test_avoiding_nan_does_not_hide_a_wrong_top_bit(size, verify_as):
    with pytest.raises(hcl.ScheduleError, match="the unscheduled program gives"):
        verify_as(words_as_floats(lambda x: x, size), words_as_floats(hcl.abs, size))
    wrong = mapped(lambda x: hcl.sqrt(x & 0xFFFFFF), "int32", size, F32)
    with pytest.raises(hcl.ScheduleError, match="the unscheduled program gives"):
        verify_as(mapped(hcl.sqrt, "int32", size, F32), wrong)


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_words_that_hold_floats_are_drawn_as_floats(target):
    A, k = hcl.placeholder((4, 512), "A", "uint32"), hcl.reduce_axis(0, 512)
    S = hcl.compute((4,), lambda i: hcl.sum(hcl.bitcast(A[i, k], F32), k), "S", F32)
    B = hcl.compute((4,), lambda i: hcl.bitcast(S[i], hcl.UInt(32)), "B", "uint32")
    s = hcl.create_schedule([A, B])
    assert np.abs(Reference(s).example({}).inputs[0].cells.view(np.float32)).max() <= 1
    hcl.verify(hcl.autoschedule(s), target)


@pytest.mark.parametrize("shape", [(16, 64), (1080, 4096)])
def test_a_fault_in_large_floats_is_caught_in_a_reordered_sum(shape, verify_as):
    with pytest.raises(hcl.ScheduleError, match="the unscheduled program gives"):
        verify_as(row_sums(shape), row_sums(shape, lambda x, *_: hcl.minimum(x, 255.0)))


def test_a_solver_is_checked_on_a_matrix_that_it_can_solve(verify_as):
    def cholesky(last):
        def kernel(A):
            with hcl.for_(0, 24) as i:
                with hcl.for_(0, i) as j:
                    r = hcl.reduce_axis(0, hcl.minimum(j, last))
                    A[i, j] = (A[i, j] - hcl.sum(A[i, r] * A[j, r], r)) / A[j, j]
                k = hcl.reduce_axis(0, i)
                A[i, i] = hcl.sqrt(A[i, i] - hcl.sum(A[i, k] * A[i, k], k))

        return hcl.create_schedule([hcl.placeholder((24, 24), "A", F32)], kernel)

    with pytest.raises(hcl.ScheduleError, match="the unscheduled program gives"):
        verify_as(cholesky(24), cholesky(21))


@pytest.mark.parametrize("then", [hcl.sqrt, hcl.log, lambda x: 1 / x])
def test_rounding_may_decide_whether_a_result_is_a_number(then):
    a = np.random.default_rng(0).normal(size=(400, 64))
    a[::2] -= a[::2].mean(axis=1, keepdims=True)
    hcl.verify(row_sums(a.shape, then=then), "cpu", inputs={"A": a})


@pytest.mark.parametrize(
    ("combine", "pair"), [(lambda x, y: x + y, [3e38, -3e38]), (lambda x, y: x * y, [1e30, 1e-30])]
)
def test_the_order_may_decide_whether_a_reduction_overflows(combine, pair):
    A, k = hcl.placeholder((2, 256), "A", F32), hcl.reduce_axis(0, 256)
    B = hcl.compute((2,), lambda i: hcl.reducer(1.0, combine, F32)(A[i, k], k), "B", F32)
    (s := hcl.create_schedule([A, B]))[B].vectorize(k)
    hcl.verify(s, "cpu", inputs={"A": [pair * 128, [1.01] * 256]})


def test_a_sum_too_long_for_a_useful_bound_is_checked_on_whole_numbers():
    hcl.verify(row_sums((1, 9_000_000), lambda x, *_: x * x, then=hcl.log), "cpu")


def test_a_difference_may_be_a_divisor():
    A, B = (hcl.placeholder((2000,), name) for name in "AB")
    C = hcl.compute(A.shape, lambda i: 1000 // (A[i] - B[i]))
    hcl.verify(hcl.create_schedule([A, B, C]), "cpu")


def gather(T, at, n, out):
    hcl.update(out, lambda i: T[at[i]])


def quotient(T, at, n, out):
    hcl.update(out, lambda i: T[i] // at[i])


def prefix(T, at, n, out):
    with hcl.for_(0, n[0]) as i:
        out[i] = T[i]


def countdown(T, at, n, out):
    with hcl.while_(n[0] != 0):
        n[0] -= 1
        out[0] += T[0]


def asserted(T, at, n, out):
    hcl.assert_(hcl.and_(n[0] >= 0, n[0] < 4), "too many")
    hcl.update(out, lambda i: T[i] + n[0])


@pytest.mark.parametrize("kernel", [gather, quotient, prefix, countdown, asserted])
def test_only_the_inputs_that_control_a_program_are_narrowed(kernel, capsys):
    sizes = {"T": 300, "at": 200, "n": 1, "out": 200}
    s = hcl.create_schedule([hcl.placeholder((n,), name) for name, n in sizes.items()], kernel)
    example = Reference(s).example({})
    T, at, _, out = (each.asnumpy() for each in example.inputs)
    assert T.min() == -(2**31) and (example.outputs[3].asnumpy() != out).any()
    assert at.max() >= 299
    hcl.verify(s, "interpreter")
    assert capsys.readouterr().out == ""


def test_a_run_that_stopped_verifies_nothing():
    def kernel(A):
        hcl.assert_(A[0] == 12345, "not the password")
        A[1] = 1

    s = hcl.create_schedule([hcl.placeholder((2,), "A")], kernel)
    with pytest.raises(hcl.AssertError, match="not the password; no random input avoids this"):
        hcl.verify(s)
    with pytest.raises(hcl.AssertError, match="not the password"):
        hcl.verify(s, inputs={"A": [0, 0]})
    hcl.verify(s, inputs={"A": [12345, 0]})


def test_a_program_prints_once(capsys):
    hcl.verify(hcl.create_schedule([hcl.placeholder((2,))], lambda A: hcl.print(A[0], "x%d\n")))
    assert capsys.readouterr().out.count("x") == 1


def test_a_small_wrong_element_beside_a_large_one_is_caught(verify_as):
    a = np.random.default_rng(0).random((2, 100)) * [[1e6], [1e-3]]
    wrong = row_sums(a.shape, lambda x, row, k: hcl.select(row == 1, x * 1.001, x))
    with pytest.raises(hcl.ScheduleError, match=r"B\[1\] is"):
        verify_as(row_sums(a.shape), wrong, inputs={"A": a})


@pytest.mark.parametrize("length", [1 << 12, 1 << 20])
def test_one_term_that_a_long_sum_lacks_is_caught(length, verify_as):
    wrong = row_sums((4, length), lambda x, row, k: hcl.select(k == 77, 0.0, x))
    with pytest.raises(hcl.ScheduleError, match="the unscheduled program gives"):
        verify_as(row_sums((4, length)), wrong)


def test_a_long_reassociated_sum_is_accepted():
    s = row_sums((1, 1 << 20), lambda x, row, k: x * x)
    hcl.verify(s, "cpu")
    hcl.verify(s, "cpu", inputs={"A": np.full((1, 1 << 20), 0.1)})


def branching(total):
    result = hcl.scalar(0.0, dtype=F32)
    with hcl.if_(total > 0):
        result.v = 1.0
    return result.v


AFTER_A_SUM = {
    "cancelled": (lambda x: (x + 1000) - 1000, F32),
    "functions": (lambda x: hcl.log(hcl.exp(x) + 1) / hcl.sqrt(x * x + 1), F32),
    "relu": (lambda x: hcl.select(x > 0, x, 0.0), F32),
    "quantised": (lambda x: x * 1000, hcl.Int(32)),
    "fixed": (lambda x: hcl.floor(x * 4096) / 4096, hcl.Fixed(24, 12)),
    "sign": (lambda x: hcl.select(x > 0, 1, -1), hcl.Int(8)),
    "branch": (branching, F32),
}


@pytest.mark.parametrize("name", AFTER_A_SUM)
def test_a_bound_follows_a_sum_through_later_stages(name, verify_as):
    a = np.random.default_rng(0).normal(size=(4000, 64))
    # In half of the rows the terms cancel, so that rounding decides the sign.
    a[::2] -= a[::2].mean(axis=1, keepdims=True)
    then, dtype = AFTER_A_SUM[name]
    s = row_sums(a.shape, then=then, dtype=dtype)
    verify_as(s, s, inputs={"A": a})
    with pytest.raises(hcl.ScheduleError, match="the unscheduled program gives"):
        verify_as(s, row_sums(a.shape, lambda x, *_: x + 1e-3, then, dtype), inputs={"A": a})


@pytest.mark.parametrize("name", ["3mm", "correlation", "durbin", "gramschmidt", "lu"])
def test_bounds_hold_with_every_sum_reordered(name):
    module = (problem := KERNELS[name](24)).schedule().module
    for loop in reversed(list(module.loops)):
        with suppress(hcl.ScheduleError):
            module = add_hint(module, loop, Hint("vectorize"))
    hcl.verify(module, "cpu")
    inputs = {param.name: x for param, x in zip(module.params, problem.inputs, strict=False)}
    hcl.verify(module, "cpu", inputs=inputs)


@pytest.mark.parametrize(
    ("value", "wrong"), [(np.inf, -np.inf), (np.inf, 3e38), (np.nan, 0.0), (1.0, np.nan)]
)
def test_nan_and_infinity_agree_only_with_their_like(value, wrong, verify_as):
    a = np.ones((2, 16)) * [[value], [0.1]]
    verify_as(s := row_sums(a.shape), s, inputs={"A": a})
    faulty = row_sums(a.shape, then=lambda x: hcl.select(x < 2, x, hcl.cast(F32, wrong)))
    with pytest.raises(hcl.ScheduleError, match=r"B\[0\] is"):
        verify_as(s, faulty, inputs={"A": a})


def test_results_that_are_all_nan_prove_nothing():
    assert not np.isnan(Reference(mapped(hcl.sqrt, F32)).example({}).outputs[1].cells).any()
    with pytest.raises(hcl.HCLError, match="is NaN on these inputs"):
        hcl.verify(mapped(hcl.sqrt, F32), inputs={"A": -np.ones(64)})
    with pytest.raises(hcl.HCLError, match="is NaN on these inputs"):
        hcl.verify(mapped(lambda x: hcl.sqrt(-1 - x * x), F32))


@pytest.mark.parametrize("function", [hcl.exp, hcl.log, hcl.sin, hcl.tan, hcl.tanh, hcl.erf])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_math_libraries_may_differ_in_their_last_bits(function, dtype):
    hcl.verify(mapped(lambda x: function(x) - 1, dtype, 500), "interpreter")


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_test_bench_has_a_tolerance_for_each_element(tmp_path):
    A, k = hcl.placeholder((2, 256), "A", F32), hcl.reduce_axis(0, 256)
    scale = hcl.const_tensor([1e6, 1e-3], dtype=F32)
    S = hcl.compute((2,), lambda i: hcl.sum(A[i, k] * scale[i], k), "S", F32)
    s = hcl.create_schedule([A, S])
    s[S].rfactor(s[S].split(k, 8)[1])
    (board := hcl.Platform.xilinx_zc706).config(compiler="vitis_hls", project=tmp_path / "p")
    hcl.build(s, board)
    assert subprocess.run(["make"], cwd=tmp_path / "p").returncode == 0
    (np.fromfile(file := tmp_path / "p/expected.bin", np.float32) * np.float32([1, 1.01])).tofile(
        file
    )
    done = subprocess.run(["./testbench"], cwd=tmp_path / "p", capture_output=True, text=True)
    assert "S[1] is" in done.stdout and "FAIL: 1 of 2" in done.stdout


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_test_bench_accepts_a_nan_that_rounding_explains(tmp_path):
    a = np.random.default_rng(0).normal(size=(64, 64))
    a[::2] -= a[::2].mean(axis=1, keepdims=True)
    np.save(tmp_path / "a.npy", a.astype(np.float32))
    (tmp_path / "k.py").write_text(
        "import hcl\n"
        "A, k = hcl.placeholder((64, 64), 'A', 'float32'), hcl.reduce_axis(0, 64)\n"
        "S = hcl.compute((64,), lambda i: hcl.sqrt(hcl.sum(A[i, k], k)), 'S', 'float32')\n"
        "s = hcl.create_schedule([A, S])\n"
        "s[S].rfactor(s[S].split(k, 8)[1])\n"
    )
    command = ["build", tmp_path / "k.py", "-o", tmp_path / "p", "--input", f"A={tmp_path}/a.npy"]
    assert main(list(map(str, command))) == 0
    assert subprocess.run(["make"], cwd=tmp_path / "p").returncode == 0


@pytest.mark.parametrize("seed", range(int(os.environ.get("HCL_RANDOM_PROGRAMS", 8))))
def test_a_random_program_verifies_and_gets_bounds(seed):
    s = trace(seed)
    with suppress(hcl.AssertError):
        hcl.verify(s, "cpu")
        for reference in (Reference(s), Reference(hcl.lower(s))):
            reference.reorders = True
            example = reference.example({})
            shapes = [bound.shape for bound in reference.bounds(example)]
            assert shapes == [param.shape for param in reference.params]
