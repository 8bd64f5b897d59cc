"""`hcl.tune`: budgets, knobs, error bounds, the front, and trials that go wrong."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import hcl
from benchmarks.npu.kernels import gemm
from tests.tuning.programs import squares

ROOT = Path(__file__).parents[2]


def test_the_front_of_a_whole_space_is_the_one_that_brute_force_gives(tmp_path):
    knobs = {"lanes": [1, 2, 8], "banks": [1, 4]}
    result = hcl.tune(squares, knobs=knobs, trials=100)
    points = set()
    for values in itertools.product(*knobs.values()):
        report = hcl.verify(squares(*values)).report().to_dict()
        points.add((report["cycles"], report["resources"]["dsp"]))
    front = [p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)]
    assert len({tuple(trial.choices.items()) for trial in result.trials}) == len(result.trials) == 6
    assert [(t.figures["cycles"], t.figures["dsp"]) for t in result.front] == sorted(front)
    assert result.knobs() == {"lanes": 8, "banks": 4} and result.best.module == squares(8, 4).module
    assert "lanes=8, banks=4" in str(result)
    axes = result.plot(tmp_path / "front.svg").axes[0]
    assert axes.collections[-1].get_offsets().tolist() == [[d, c] for c, d in sorted(front)]
    assert (tmp_path / "front.svg").read_text().startswith("<?xml")


@pytest.mark.parametrize("target", ["fpga-sim", "npu-sim", "cpu"])
def test_the_first_trial_is_autoschedules_and_the_best_replays(target):
    s = gemm(*{"fpga-sim": (8, 70, 8), "npu-sim": (256, 256, 128), "cpu": (96, 96, 96)}[target])
    options = {"device": "gemmini"} if target == "npu-sim" else {}
    result = hcl.tune(s, target, trials=3, **options)
    assert result.schedule(0).module == hcl.autoschedule(s, target, **options).module
    assert len(result.trials) == 3 and str(s) == ""
    goal = "seconds" if target == "cpu" else "cycles"
    assert result.front[0].figures[goal] <= result.trials[0].figures[goal]
    exec(str(result.best), {"s": s, "hcl": hcl})
    assert s.module == result.best.module
    report = hcl.verify(s, target, **options).report().to_dict()
    assert target == "cpu" or report["cycles"] == result.front[0].figures["cycles"]


def test_timed_trials_never_overlap(tmp_path):
    def make(lanes):
        # It fails if another trial is being made.
        (tmp_path / "busy").mkdir()
        time.sleep(0.05)
        (tmp_path / "busy").rmdir()
        return squares(lanes)

    result = hcl.tune(make, "cpu", knobs={"lanes": [1, 2, 4]}, workers=3)
    assert [trial.status for trial in result.trials] == ["ok"] * 3


def test_bit_widths_go_as_low_as_the_bound_allows():
    def scaled(bits):
        dtype = hcl.Fixed(bits + 2, bits)
        A = hcl.placeholder((32,), "A", dtype)
        return hcl.create_schedule([A, hcl.compute(A.shape, lambda i: 1 - A[i], "B", dtype)])

    a = np.random.default_rng(0).random(32)
    errors = {
        n: np.abs(np.trunc(a * 2**20) / 2**20 - np.trunc(a * 2**n) / 2**n).max()
        for n in (4, 7, 8, 20)
    }
    result = hcl.tune(scaled, knobs={"bits": list(errors)}, max_error=0.01, inputs={"A": a})
    assert {result.knobs(t)["bits"]: t.figures["error"] for t in result.trials} == errors
    assert result.knobs() == {"bits": 7} and result.trials[0].status == "too inexact"

    strict = hcl.tune(
        scaled, knobs={"bits": [4]}, max_error=0, reference={"bits": 20}, inputs={"A": a}
    )
    with pytest.raises(hcl.HCLError, match="no trial is acceptable; trial 0 is too inexact"):
        print(strict.best)


def test_a_design_that_does_not_fit_is_never_the_best(tmp_path):
    (device := tmp_path / "small.toml").write_text('base = "xc7z020"\n[resources]\ndsp = 4\n')
    result = hcl.tune(lambda n: squares(n, n), knobs={"n": [8, 4]}, device=device)
    assert [t.status for t in result.trials] == ["too large", "ok"] and result.knobs() == {"n": 4}


def test_a_trial_that_goes_wrong_loses_only_itself():
    faults = {
        "abort": os.abort,
        "exit": lambda: os._exit(0),
        "hang": lambda: time.sleep(1000),
        "raise": lambda: 1 / 0,
        "refuse": lambda: squares(-1),
        "none": lambda: None,
    }
    result = hcl.tune(
        lambda fault: faults[fault]() or squares(), knobs={"fault": faults}, timeout=5
    )
    found = {trial.choices["fault"]: trial for trial in result.trials}
    statuses = ["crashed", "crashed", "timed out", "failed", "failed", "ok"]
    assert [found[name].status for name in faults] == statuses
    assert "Aborted" in found["abort"].message and "ZeroDivisionError" in found["raise"].message
    assert result.best.module == squares().module


def test_a_wrong_result_fails_its_trial(monkeypatch):
    wrong = hcl.parse(str(squares().module).replace(" * ", " + "))
    monkeypatch.setattr("hcl.driver.reference.unscheduled", lambda schedule: wrong)
    with pytest.raises(hcl.ScheduleError, match="the unscheduled program gives"):
        hcl.tune(squares, knobs={"lanes": [1]})


def test_time_ends_a_search_and_the_bar_shows_it(capsys):
    result = hcl.tune(squares, knobs={"size": range(8, 5000)}, seconds=0.5, progress=True)
    assert 1 <= len(result.trials) < 1000 and "100%" in capsys.readouterr().err


def test_a_script_needs_no_guard_and_runs_once(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import hcl\nfrom tests.tuning.programs import squares\nprint('started')\n"
        "print(hcl.tune(lambda n: print('noise') or squares(n), knobs={'n': [1, 2]}).knobs())\n"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert printed == "started\n{'n': 2}\n"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(hcl.HCLError, match=r'needs optuna.*pip install "hcl-dsl\[tune\]"'):
        hcl.tune(squares())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "vhls"}, "cannot measure trials on vhls"),
        ({"seconds": float("nan")}, "seconds is a positive number"),
        ({"trials": 1.5}, "trials is a positive integer"),
        ({"knobs": None}, "give the values to try"),
        ({"knobs": {"lanes": []}}, "must have from 1 to"),
        ({"knobs": {"lanes": 4}}, "takes a list or a range"),
        ({"knobs": {"rows": [1]}}, "cannot take these knobs"),
        ({"knobs": {"lanes": [-1, -2]}}, "no trial could be measured; the first of 2 failed"),
        ({"max_error": -1}, "max_error is a number"),
        ({"max_error": 1, "reference": {"lanes": -1}}, "cannot run the reference"),
        ({"inputs": {"Z": [1]}}, "no parameters are named 'Z'"),
        ({"device": "nonesuch"}, "nonesuch"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(hcl.HCLError, match=message):
        hcl.tune(squares, **{"knobs": {"lanes": [1]}, **options})
