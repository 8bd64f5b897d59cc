import json
import subprocess
import sys

import numpy as np
import pytest

from hcl.cli import main

SCRIPT = """\
import hcl

print("the script's own output")


def make():
    A, P = hcl.placeholder((10,), "A"), hcl.placeholder((8,), "P")
    B = hcl.compute((8,), lambda i: (A[i] + A[i + 2] + A[P[i]]) / P[i], "B")
    s = hcl.create_schedule([A, P, B])
    s.reuse_at(A, s[B], B.axis[0])
    return s


s = make()
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my größe.py").write_text(SCRIPT)
    return "my größe.py"


def test_build_prints_hls_and_nothing_else(script, capsys):
    assert main(["build", script]) == 0
    out, err = capsys.readouterr()
    assert "void top(" in out
    assert "own output" in err and "own output" not in out


def test_ir_text_is_a_program_too(script, tmp_path, capsys):
    assert main(["build", f"{script}:make", "-t", "ir", "-o", "out/dir"]) == 0
    assert main(["run", "out/dir/kernel.hcl", "--json", "--report", "r.html"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [row["reads"] for row in report["buffers"] if row["name"] == "A"] == [10 + 8]
    assert "<table>" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("target", ["cpu", "fpga-sim", "interpreter"])
def test_run_draws_valid_indices_and_divisors(script, target, capsys):
    assert main(["run", script, "-t", target]) == 0
    assert capsys.readouterr().out.endswith("The results match the unscheduled program.\n")


def test_given_inputs_are_used(script, capsys):
    np.save("p.npy", np.arange(8))
    assert main(["run", script, "--input", "P=p.npy"]) == 1
    assert f"{script}:8: division by zero" in capsys.readouterr().err
    np.save("p.npy", np.arange(1, 9))
    assert main(["run", script, "--input", "P=p.npy"]) == 0


@pytest.mark.parametrize(
    "line, message",
    [
        ("s.reuse_at(s.tensor('P'), s.stage('B'), 0)", "cannot reuse P: nothing to reuse"),
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("def", "SyntaxError"),
    ],
)
def test_an_error_in_the_program_shows_its_line(script, tmp_path, line, message):
    (tmp_path / script).write_text(SCRIPT + line + "\n")
    command = [sys.executable, "-m", "hcl", "run", script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert f"{script}:15: {message}" in done.stderr
    assert done.stderr.endswith(f"\n    {line}\n")
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["run", "missing.py"], "cannot read missing.py"),
        (["run", "{}:nothing"], "defines no 'nothing'"),
        (["run", "{}:hcl"], "not a schedule"),
        (["run", "{}", "--device", "xc9"], "unknown device"),
        (["run", "{}", "--clock-ns", "0"], "--clock-ns"),
        (["run", "{}", "--input", "p.npy"], "NAME=FILE.npy"),
        (["run", "{}", "--input", "P={}"], "not a .npy file"),
        (["run", "{}", "--input", "Z=p.npy"], "no parameters are named 'Z'"),
        (["run", "{}", "--input", "A=p.npy"], "A has shape (10,)"),
        (["run", "{}", "--report", "r.txt"], ".html or .json"),
        (["build", "{}", "-o", "p.npy"], "cannot write"),
        (["build", "two.py"], "several schedules (s, t)"),
    ],
)
def test_a_wrong_call_exits_with_2(script, tmp_path, arguments, message, capsys):
    np.save("p.npy", np.arange(8))
    (tmp_path / "two.py").write_text(SCRIPT + "t = make()\n")
    assert main([argument.format(script) for argument in arguments]) == 2
    assert message in capsys.readouterr().err
