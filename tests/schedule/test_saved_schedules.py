"""A schedule is data: it prints, saves and replays. Users can add primitives."""

import json
from pathlib import Path

import numpy as np
import pytest

import hcl
from tests.support import draw, run

VERSION_1 = Path(__file__).parent / "schedule_v1.json"


def fresh():
    def kernel(A):
        R = hcl.compute((10, 8), lambda y, x: A[y, x] + A[y, x + 2], "R")
        r = hcl.reduce_axis(0, 3, "r")
        S = hcl.compute((8, 8), lambda y, x: hcl.sum(R[y + r, x], axis=r), "R")
        kernel.r = r
        return hcl.compute((8, 8), lambda y, x: S[y, x] + 1, "3rd pass")

    return hcl.create_schedule([hcl.placeholder((10, 10), "A")], kernel), kernel


def scheduled():
    s, kernel = fresh()
    rows, sums, last = s.stage("R"), s[kernel.R], s.stage("3rd pass")
    _, inner = sums.split(kernel.r, factor=2)
    sums.unroll(inner)
    window = s.reuse_at(s.tensor("A"), rows, rows.axis[1], name="window")
    s.partition(window, hcl.Partition.Cyclic, dim=2, factor=3)
    last.pipeline(last.fuse(0, 1), 2)
    s.to(s.tensor("A"), hcl.dev.FPGA("xilinx", "xcu280").HBM)
    s.to(kernel.R, last, fifo_depth=4)
    s[s.outline(rows)].unroll(0, 2)
    return s


def check(s):
    a = draw(10, 10)
    r = a[:, :-2] + a[:, 2:]
    np.testing.assert_array_equal(run(s, "fpga-sim", a)[1], r[:-2] + r[1:-1] + r[2:] + 1)
    assert s.module == scheduled().module


def test_it_prints_as_calls_that_run():
    text = str(scheduled())
    assert text.splitlines()[0] == (
        "r_outer, r_inner = s.stage('R', 1).split(s.stage('R', 1).axis[2], factor=2)"
    )
    s, _ = fresh()
    exec(text, {"s": s, "hcl": hcl})
    check(s)
    assert str(s) == text


def test_it_saves_and_replays(tmp_path):
    scheduled().save(tmp_path / "s.json")
    check(fresh()[0].replay(tmp_path / "s.json"))
    check(fresh()[0].replay(scheduled()))


def test_version_1_still_opens(tmp_path):
    check(fresh()[0].replay(VERSION_1))
    windows = tmp_path / "saved on windows.json"
    windows.write_bytes(VERSION_1.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    check(fresh()[0].replay(windows))


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda file: file.update(version=2), "version 2.*upgrade hcl"),
        (lambda file: file.update(format="other"), "not a schedule"),
        (
            lambda file: file["calls"].append({"call": "save", "arguments": ["x"]}),
            "not a primitive",
        ),
        (lambda file: file["calls"].append({"call": "to"}), "not a well-formed call"),
        (lambda file: file["calls"][1].update(arguments=[{"result": "x"}]), "call 2 of"),
        (lambda file: file["calls"][0]["on"].update(stage="Z"), "no stages named 'Z'"),
        (lambda file: file["calls"][0].update(keywords={"size": 1}), "size"),
    ],
)
def test_a_damaged_file_changes_nothing(damage, message, tmp_path):
    contents = json.loads(VERSION_1.read_text())
    damage(contents)
    (tmp_path / "s.json").write_text(json.dumps(contents))
    s, _ = fresh()
    with pytest.raises(hcl.HCLError, match=message):
        s.replay(tmp_path / "s.json")
    assert (s.module, str(s)) == (s.unscheduled, "")


def test_bad_json_is_located(tmp_path):
    (tmp_path / "s.json").write_text('{\n  "format": ,\n}')
    with pytest.raises(hcl.APIError, match=r"s.json:2:13: this is not valid JSON"):
        fresh()[0].replay(tmp_path / "s.json")


def test_a_registered_primitive_is_recorded_as_its_parts_and_is_all_or_nothing(monkeypatch):
    monkeypatch.setattr("hcl.schedule.custom.REGISTERED", registry := {})
    monkeypatch.setattr("hcl.schedule.schedule.REGISTERED", registry)

    @hcl.register_primitive()
    class StripMine(hcl.Primitive):
        name = "strip_mine"

        @staticmethod
        def apply(sch, stage, size, ii):
            _, inner = sch[stage].split(0, size)
            sch[stage].pipeline(inner, ii)
            return inner

    s, kernel = fresh()
    with pytest.raises(hcl.APIError):
        s.strip_mine(kernel.R, 4, ii=0)
    assert s.module == s.unscheduled
    assert s.strip_mine(kernel.R, 4, ii=1).name == "y.inner"
    assert fresh()[0].replay(s).module == s.module
    with pytest.raises(AttributeError, match="no primitive 'mine'"):
        s.mine()


def test_outlined_stages_must_be_neighbours():
    s, _ = fresh()
    with pytest.raises(hcl.ScheduleError, match="follow each other"):
        s.outline([s.stage("R"), s.stage("3rd pass")])
    assert s.outline([s.stage("R"), s.stage("R", 1)]).name == "Stage_R_R"
    assert "void Stage_R_R(" in hcl.build(s, target="vhls")


def test_verify_catches_a_wrong_result(monkeypatch):
    s, kernel = fresh()
    s[kernel.R].split(kernel.r, 2)
    assert hcl.verify(s).report().to_dict()["cycles"] > 0
    monkeypatch.setattr(s._state, "module", hcl.parse(str(s.module).replace("< 3", "< 2")))
    with pytest.raises(hcl.ScheduleError, match=r"3rd pass\[0, 0\] is -?\d+, and the unscheduled"):
        hcl.verify(s)
