"""Searches that once chose a wrong design, crashed, or trusted an outdated measurement."""

import json

import numpy as np
import pytest

import hcl
from tests.tuning.programs import squares


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    pytest.importorskip("optuna", reason='tuning needs pip install "hcl-dsl[tune]"')
    monkeypatch.chdir(tmp_path)


def test_tune_runs_past_its_first_few_trials():
    hcl.init(hcl.Int(16))
    A, B = hcl.placeholder((16, 80), "A"), hcl.placeholder((80, 16), "B")
    s = hcl.create_schedule([A, B], lambda A, B: hcl.ops.matmul(A, B, name="C"))
    assert len(hcl.tune(s, "fpga-sim", trials=25).trials) == 25


@pytest.mark.parametrize("target", ["fpga-sim", "npu-sim", "cpu"])
def test_a_long_search_over_knobs_tries_nothing_twice(target):
    knobs = {"lanes": range(1, 9), "banks": [1, 2, 4, 8], "unused": ["a", None, 2.5]}
    result = hcl.tune(
        lambda lanes, banks, unused: squares(lanes, banks), target, knobs=knobs, trials=30
    )
    assert len({str(trial.choices) for trial in result.trials}) == 30
    assert {trial.status for trial in result.trials} <= {"ok", "repeat"}


def window_sum(bits, taps=2):
    A = hcl.placeholder((256,), "A", "uint8")
    M = hcl.compute((240,), lambda i: sum(A[i + k] for k in range(taps)), "M", hcl.UInt(bits))
    return hcl.create_schedule([A, hcl.compute((240,), lambda i: M[i] * M[i], "B", "uint32")])


def test_tune_sees_the_whole_range_of_its_inputs():
    assert hcl.tune(window_sum, knobs={"bits": [8, 9, 32]}, max_error=0).knobs() == {"bits": 9}
    # Random bytes almost never add up to more than 2047, but nine of 255 do.
    result = hcl.tune(lambda bits: window_sum(bits, 9), knobs={"bits": [11, 12]}, max_error=0)
    assert [trial.status for trial in result.trials] == ["too inexact", "ok"]


@pytest.mark.parametrize("bits", [[32, 1], [1, 32]])
def test_knobs_that_change_results_need_max_error(bits):
    result = hcl.tune(window_sum, knobs={"bits": bits})
    assert result.knobs() == {"bits": 32} and "allow that with max_error" in str(result)
    assert hcl.tune(window_sum, knobs={"bits": bits}, max_error=2**32).knobs() == {"bits": 1}


def approximated(drop=0, stride=1, terms=4, bits=32):
    A, k = hcl.placeholder((8, 64), "A", "uint8"), hcl.reduce_axis(0, 64 // stride)

    def row(i):
        x = hcl.sum(A[i, k * stride] >> drop << drop, k, dtype="uint32")
        return sum(hcl.cast(hcl.UInt(bits), x) >> n for n in range(terms))

    return hcl.create_schedule([A, hcl.compute((8,), row, "B", "uint32")])


@pytest.mark.parametrize(
    ("knobs", "exact"),
    [
        ({"drop": [0, 4]}, [0]),
        ({"stride": [1, 2]}, [1]),
        ({"terms": [2, 4]}, [4]),
        ({"bits": [4, 32]}, [32]),
        ({"bits": [8, 12], "stride": [1, 4]}, [12, 1]),
    ],
    ids=str,
)
def test_the_largest_value_of_a_knob_need_not_be_the_exact_one(knobs, exact):
    assert list(hcl.tune(approximated, knobs=knobs).knobs().values()) == exact


def test_tune_sees_the_largest_difference_of_two_inputs():
    def design(bits):
        A, B = (hcl.placeholder((256,), name, "uint8") for name in "AB")
        k = hcl.reduce_axis(0, 256)
        total = hcl.compute((1,), lambda _: hcl.sum(hcl.abs(A[k] - B[k]), k) + 300, "S", "uint32")
        return hcl.create_schedule(
            [A, B, hcl.compute((1,), lambda _: total[0], dtype=f"uint{bits}")]
        )

    assert hcl.tune(design, knobs={"bits": [16, 17, 32]}, max_error=0).knobs() == {"bits": 17}


def test_a_smaller_problem_is_not_a_faster_design():
    assert hcl.tune(squares, knobs={"size": [8, 64]}).knobs() == {"size": 64}


def test_an_error_of_one_in_64_bits_counts():
    def design(mask):
        A = hcl.placeholder((8,), "A", "int64")
        return hcl.create_schedule([A, hcl.compute((8,), lambda i: A[i] | 1 - mask, "B", "int64")])

    result = hcl.tune(design, knobs={"mask": [0, 1]}, max_error=0, inputs={"A": [2**62] * 8})
    assert result.trials[0].figures["error"] == 1


def test_a_resumed_search_measures_an_edited_design_again():
    def design(mode):
        A = hcl.placeholder((256,), "A")
        B = hcl.compute((256,), lambda i: A[i] + 1, "B")
        s = hcl.create_schedule([A, B])
        if mode == "a" or edited:
            s[B].pipeline(0)
        if mode == "b" and edited:
            s[B].unroll(0, 2)
        assert mode != "c" or edited
        return s

    edited, options = False, {"knobs": {"mode": ["a", "b", "c"]}, "store": "trials.jsonl"}
    hcl.tune(design, **options)
    edited = True
    for _ in range(2):
        result = hcl.tune(design, **options)
        assert result.knobs() == {"mode": "b"} and "failed" not in str(result)
        with open("trials.jsonl") as file:
            modes = [json.loads(line)["wishes"].get("mode", "a") for line in list(file)[1:]]
        assert sorted(modes) == ["a", "b", "b", "c", "c"]


def test_a_resumed_search_notices_a_value_that_its_error_function_uses():
    def search(weight):
        def error(actual, exact):
            return max(weight * abs(int(x) - int(y)) for x, y in zip(actual, exact, strict=True))

        options = {"max_error": 1, "error": error, "store": "trials.jsonl"}
        return hcl.tune(window_sum, knobs={"bits": [4, 9]}, **options).trials[0]

    first = search(0)
    assert first.status == "ok" and search(0).duration == first.duration
    assert search(1).status == "too inexact"


def test_a_refused_knob_does_not_make_a_narrow_design_the_reference():
    def design(bits, lanes):
        assert lanes < 64
        return window_sum(bits)

    assert hcl.tune(design, knobs={"bits": [1, 32], "lanes": [1, 64]}).knobs()["bits"] == 32


def test_a_resumed_search_follows_an_edited_schedule():
    s = squares()
    hcl.tune(s, trials=2, store="trials.jsonl")
    result = hcl.tune(edited := squares(4, 4), trials=2, store="trials.jsonl")
    assert str(result.best).startswith(str(edited))


def test_verify_accepts_a_long_float_sum_that_autoschedule_made():
    A, r = hcl.placeholder((1 << 20,), "A", "float32"), hcl.reduce_axis(0, 1 << 20)
    B = hcl.compute((1,), lambda _: hcl.sum(A[r] * A[r], r), "B", "float32")
    assert hcl.verify(hcl.autoschedule(hcl.create_schedule([A, B])), "cpu") is not None


def test_autoschedule_and_tune_keep_the_order_of_a_float_loop_written_by_hand():
    def kernel(A, total):
        with hcl.for_(0, 4096, tag="add") as i:
            total[0] += A[i]

    s = hcl.create_schedule([hcl.placeholder((n,), dtype="float32") for n in (4096, 1)], kernel)
    for planned in (hcl.autoschedule(s), hcl.autoschedule(s, "fpga-sim"), hcl.tune(s).best):
        total = np.zeros(1, np.float32)
        hcl.build(planned)(np.tile(np.float32([3e38, -3e38]), 2048), total)
        assert total[0] == 0


def test_a_strict_search_keeps_the_order_of_a_reduction():
    A, r = hcl.placeholder((512,), "A", "float32"), hcl.reduce_axis(0, 512)
    s = hcl.create_schedule([A, hcl.compute((1,), lambda _: hcl.sum(A[r], r), "B", "float32")])
    assert "rfactor" in str(hcl.tune(s, trials=3, store="trials.jsonl").best)
    assert "rfactor" not in str(hcl.tune(s, trials=3, store="trials.jsonl", strict_float=True).best)
