"""A design or a memory that the named device cannot hold is never passed over in silence."""

from pathlib import Path

import pytest

import hcl
from hcl.cli.main import main

SCRIPT = """import hcl
A = hcl.placeholder((1 << 18,), "A")
B = hcl.compute(A.shape, lambda i: A[i] + 1, "B")
s = hcl.create_schedule([A, hcl.compute(A.shape, lambda i: B[i] + B[(1 << 18) - 1 - i], "C")])
"""
MESSAGE = "does not fit xc7z020: it needs 512 bram_18k"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(SCRIPT)


@pytest.mark.parametrize("line", ["run k.py", "run k.py --json", "build k.py -o out"])
@pytest.mark.parametrize(
    ("device", "status"), [("xc7z020", 1), ("xc7z020clg484-1", 1), ("xcvu9p", 0), (None, 0)]
)
def test_a_command_fails_if_the_named_device_is_too_small(line, device, status, capsys):
    assert main(line.split() + ["--device", device] * bool(device)) == status
    assert (MESSAGE in capsys.readouterr().err) == bool(status)


def test_a_search_that_finds_nothing_that_fits(capsys):
    pytest.importorskip("optuna")
    Path("k.py").write_text(f"{SCRIPT}def design(n): return s.copy()")
    options = "--knob n=1 --device xc7z020 --workers 1 -o best.json"
    assert main(["tune", "k.py:design", *options.split()]) == 1
    assert "no trial is acceptable" in capsys.readouterr().err and not Path("best.json").exists()


def test_a_platform_says_so_too(capsys):
    exec(SCRIPT, names := {})
    board = hcl.Platform.custom({"host": hcl.dev.CPU("arm"), "xcel": hcl.dev.FPGA("x", "xc7z020")})
    assert MESSAGE in hcl.build(names["s"], board).notes[-1]
    assert MESSAGE in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "memory", "channel", "message"),
    [
        ("xc7z045", "HBM", 99, "xc7z045 has no HBM"),
        ("xcvu9p", "HBM", 0, "xcvu9p has no HBM"),
        ("xc7z020clg484-1", "URAM", 0, "has no URAM"),
        ("xcu280", "HBM", 32, r"no HBM\[32\].* 0 to 31"),
        ("xc7z045", "DRAM", 1, r"no DRAM\[1\]"),
    ],
)
def test_a_memory_that_the_board_lacks_is_refused(model, memory, channel, message):
    with pytest.raises(hcl.HCLError, match=message):
        getattr(hcl.dev.FPGA("xilinx", model), memory)[channel]


@pytest.mark.parametrize("model", ["xcu280", "a part with no device file"])
def test_a_memory_that_the_board_may_have(model):
    assert hcl.dev.FPGA("xilinx", model).HBM[31].memory == "HBM"
