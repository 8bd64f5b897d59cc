"""`hcl tune`."""

import json

import pytest

import hcl
from hcl.cli.main import main

SCRIPT = """import hcl
from tests.tuning.programs import squares

A = hcl.placeholder((16, 16), "A")
B = hcl.compute((15, 16), lambda y, x: A[y, x] + A[y + 1, x], "B")
s = hcl.create_schedule([A, B])
"""


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernel.py").write_text(SCRIPT)
    exec(SCRIPT, names := {})
    (tmp_path / "kernel.hcl").write_text(str(names["s"].module))
    return names["s"]


@pytest.mark.parametrize("file", ["kernel.py", "kernel.hcl"])
def test_it_prints_the_front_and_calls_that_can_be_pasted(file, script, capsys, tmp_path):
    assert main(["tune", file, "--trials", "2", "-o", "best.json", "--plot", "front.png"]) == 0
    table, calls = capsys.readouterr().out.split("\n# ")
    saved = script.copy().replay("best.json")
    exec(f"# {calls}", {"s": script, "hcl": hcl})
    assert script.module == saved.module and "pipeline" in calls
    assert f"the best takes {hcl.verify(script).report().to_dict()['cycles']} cycles" in table
    assert (tmp_path / "front.png").read_bytes().startswith(b"\x89PNG")


def test_it_takes_knobs(capsys):
    assert main(["tune", "kernel.py:squares", "--knob", "lanes=1..2", "banks=2", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert len(found["trials"]) == 2
    assert found["trials"][found["best"]]["choices"] == {"lanes": "2", "banks": "2"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("kernel.py --trials 0", "--trials is a positive"),
        ("kernel.py --knob lanes=1", "write FILE:NAME"),
        ("kernel.py:squares --knob lanes", "--knob takes NAME="),
        ("kernel.py:squares --knob rows=1", "cannot take these knobs"),
        ("kernel.py --plot front.txt", "end the name in .png"),
        ("kernel.py --store kernel.py", "is not a search"),
        ("kernel.py --max-error 1", "goes with knobs"),
        ("kernel.py --seed -1", "--seed is"),
        ("kernel.py -t npu-sim --device xc7z020", "xc7z020"),
    ],
)
def test_a_wrong_call_exits_with_2(arguments, message, capsys):
    assert main(["tune", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("command", ["build", "run", "tune --trials 1"])
def test_each_command_takes_strict_float(command, tmp_path, capsys):
    (tmp_path / "fused.py").write_text(
        "import hcl\nhcl.init('float32')\nA = hcl.placeholder((16, 16))\n"
        "s = hcl.create_schedule([A, C := hcl.ops.matmul(A, A)])\ns[C].vectorize(1)\n"
    )
    target = "llvm-ir" if command == "build" else "cpu"
    assert main([*command.split(), "fused.py", "-t", target, "--strict-float"]) == 0
    assert "fmuladd" not in capsys.readouterr().out
    if command == "build":
        assert main([command, "fused.py", "-t", target]) == 0
        assert "fmuladd" in capsys.readouterr().out
