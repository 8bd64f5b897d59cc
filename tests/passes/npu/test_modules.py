"""Device files, lowered modules on every target, the verifier, and the command line."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hcl
from hcl.cli.main import main
from hcl.devices.npu import load_npu
from hcl.runtime.npu_simulator import NpuSimulator
from tests.passes.npu.running import gemmini, lowered
from tests.support import draw, run

BY_HAND = (Path(__file__).parents[1] / "text/npu/two_gathers.hcl").read_text()
LEAST = '[systolic]\nrows = 4\ncolumns = 8\ndataflow = "os"\n[scratchpad]\nbytes = 1024\n'


def pipeline():
    """A stencil, a gather and a product, with the values that they should give."""

    def kernel(A, P):
        S = hcl.compute((10, 12), lambda y, x: A[y, x] - A[y + 2, x], "S")
        G = hcl.compute((12, 6), lambda y, x: A[P[y], x], "G")
        return hcl.ops.matmul(S, G, name="C")

    s = hcl.create_schedule([hcl.placeholder((12, 12), "A"), hcl.placeholder((12,), "P")], kernel)
    a, p = draw(12, 12), draw(12, low=0, high=12)
    return s, (a, p), (a[:-2] - a[2:]) @ a[p, :6]


@pytest.mark.parametrize("target", ["interpreter", "cpu", "fpga-sim", "npu-sim"])
def test_a_lowered_module_parses_back_and_runs_anywhere(target):
    s, inputs, want = pipeline()
    module = lowered(s, gemmini(400))
    parsed = hcl.parse(str(module))
    assert parsed == module == hcl.lower(parsed, "npu-sim")
    np.testing.assert_array_equal(run(parsed, target, *inputs)[-1], want)


@pytest.mark.parametrize(("target", "loop"), [("vhls", "for ("), ("mlir", ".for ")])
def test_other_back_ends_print_its_loops(target, loop):
    module = lowered(pipeline()[0], gemmini(400))
    assert hcl.build(module, target).count(loop) >= len(module.loops) > 20


def test_a_module_lowered_for_an_fpga_runs_on_the_npu():
    s, inputs, want = pipeline()
    board = hcl.Platform.aws_f1
    s.to([s.tensor("A"), s.tensor("P")], board.xcel).to(s.tensor("C"), board.host)
    s.partition(s.tensor("A"), dim=2)
    s.reuse_at(s.tensor("A"), s.stage("S"), 0)
    s.reuse_at(s.tensor("S"), s.stage("C"), 1)
    s.to(s.tensor("S"), s.stage("C"))
    for program in (hcl.lower(s), s):
        np.testing.assert_array_equal(run(program, "npu-sim", *inputs)[-1], want)


def test_an_illegal_fifo_is_refused_and_a_legal_one_noted():
    def program(step):
        A = hcl.placeholder((8,), "A")
        T = hcl.compute((8,), lambda i: A[i] + 1, "T")
        B = hcl.compute((8,), lambda i: T[i if step > 0 else 7 - i], "B")
        s = hcl.create_schedule([A, B])
        return s.to(T, s[B])

    assert hcl.lower(program(1), "npu-sim").notes == ("the stream of T has no effect on an NPU",)
    with pytest.raises(hcl.ScheduleError, match="order"):
        hcl.lower(program(-1), "npu-sim")


def test_a_module_tiled_for_a_larger_scratchpad_is_refused(tmp_path):
    (path := tmp_path / "tiny.toml").write_text(LEAST.replace("1024", "64"))
    with pytest.raises(hcl.HCLError, match="bytes of scratchpad, and tiny has 64"):
        hcl.build(hcl.lower(pipeline()[0], "npu-sim"), "npu-sim", device=path)


def test_host_stages_take_no_cycles():
    s, inputs, want = pipeline()
    s.to([s.tensor("S"), s.tensor("G")], hcl.Platform.aws_f1.xcel)
    built, got = hcl.build(s, "npu-sim"), np.zeros_like(want)
    built(*inputs, got)
    report = built.report().to_dict()
    np.testing.assert_array_equal(got, want)
    assert [stage["name"] for stage in report["stages"]] == ["C"]
    assert report["dram"]["least_bytes"] == 4 * (120 + 72 + 60)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("at 48", "at 40", r"first \(bytes 32 to 47\) and second \(bytes 40 to 55\) are live"),
        ("at 48", "at 52", "second must start at a multiple of 8"),
        ("at 32", "depth 2 at 32", "are live together and overlap"),
        ("at 32", "depth 3 at 32", "one slot or two"),
        ("in scratchpad at 32", "in dram at 32", "has an address outside a scratchpad"),
        ("- second@6[i@15]", "- X@1[i@15]", "only a dma stage reaches X in dram"),
        ("= first@5[i@17]", "= first@5[i@17] + 1:int32", "loops around one copy"),
        ("= first@5[i@17]", "= X@1[i@17]", "one end of a dma stage lies in the scratchpad"),
        ("at@4[1, i@13]", "P@2[1, i@13]", "takes its indices from the scratchpad"),
        ("i@9 in range(0, 4)", "i@9 in range(0, r@8)", "known when it starts"),
        ("t@14 vector", "t@14 array vector", "runs on one unit"),
        ("placed", 'placed npu "n" { scratchpad(bytes=56) }', "systolic is missing"),
        (
            "placed",
            'placed npu "n" { systolic(rows=1, columns=1, dataflow=os) scratchpad(bytes=56) }',
            "ends past the scratchpad's 56 bytes",
        ),
    ],
)
def test_the_verifier_rejects(old, new, problem):
    with pytest.raises(hcl.IRError, match=problem):
        hcl.parse(BY_HAND.replace(old, new, 1))


def test_the_scratchpad_is_real_memory():
    """Past the verifier, two tiles at one address give PyTorchSim's zeros."""
    x, p, got = np.arange(1000, dtype=np.int32), draw(2, 4, low=0), np.ones(4, np.int32)
    NpuSimulator(module := hcl.parse(BY_HAND)).run([x, p, got])
    np.testing.assert_array_equal(got, p[0] - p[1])
    shared = module.with_buffers(lambda b: replace(b, address=32) if b.name == "second" else b)
    NpuSimulator(shared).run([x, p, got])
    assert not got.any()


def test_a_device_file_needs_four_keys_or_a_base(tmp_path):
    (path := tmp_path / "mine.toml").write_text(LEAST)
    npu = load_npu(str(path))
    assert (npu.name, npu.systolic.columns, npu.systolic.dataflow) == ("mine", 8, "os")
    assert npu.dram == load_npu("gemmini").dram
    path.write_text('base = "tpuv3"\n[scratchpad]\nbytes = 4096\n')
    npu = load_npu(str(path))
    assert (npu.scratchpad.bytes, npu.systolic) == (4096, load_npu("tpuv3").systolic)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (LEAST.replace('"os"', '"is"'), "systolic.dataflow must be one of 'ws', 'os'"),
        (LEAST.replace("rows = 4", "rows = 0"), "systolic.rows: Expected `int` >= 1"),
        (LEAST.replace("rows = 4\n", ""), "systolic.rows is missing"),
        (LEAST.replace("bytes", "byte"), "did you mean bytes"),
        (f"version = 2\n{LEAST}", "upgrade hcl"),
        ('base = "xc7z020"', "describes an FPGA"),
    ],
)
def test_a_bad_device_file_is_refused(text, problem, tmp_path):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(hcl.DeviceError, match=problem):
        hcl.build(pipeline()[0], "npu-sim", device=path)


def test_a_clock_is_refused():
    with pytest.raises(hcl.APIError, match="leave out clock_ns"):
        hcl.build(pipeline()[0], "npu-sim", clock_ns=2)


def test_hcl_run_checks_and_reports(tmp_path, capsys):
    (program := tmp_path / "kernel.hcl").write_text(str(pipeline()[0].module))
    (device := tmp_path / "mine.toml").write_text(LEAST)
    command = ["run", str(program), "-t", "npu-sim", "--device", str(device)]
    assert main([*command, "--json", "--report", str(tmp_path / "report.html")]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["device"], report["scratchpad"]["capacity_bytes"]) == ("mine", 1024)
    assert report["cycles"] == sum(stage["cycles"] for stage in report["stages"])
    assert "<td>A.gather</td>" in (tmp_path / "report.html").read_text()
    assert main(command) == 0
    assert "least possible" in capsys.readouterr().out
