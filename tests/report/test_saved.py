import copy
import json
import os
import random
from pathlib import Path

import pytest

import hcl
from hcl.cli.main import main
from tests.report.programs import figures, product, streamed

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        ("fpga_v1.json", "fpga-sim on xc7z020 at 10 ns: 395 cycles, 4 of 280 BRAM18K, 3 of 220"),
        ("npu_v1.json", "npu-sim on tpuv3: "),
        ("cpu_v1.json", "cpu: "),
    ],
)
def test_the_first_reports_still_open(name, summary, tmp_path):
    """These files are frozen: every later release must open them."""
    report = hcl.load_report(HERE / name)
    assert report.to_json() == (HERE / name).read_text()
    assert str(report).startswith(summary)
    hcl.compare(report, hcl.load_report(HERE / "fpga_v1.json")).save(tmp_path / "both.html")
    assert summary.split(":")[0] in (tmp_path / "both.html").read_text()


def test_a_path_may_be_an_object_that_gives_bytes(tmp_path):
    (tmp_path / "r.json").touch()
    (entry,) = os.scandir(os.fsencode(tmp_path))
    hcl.load_report(HERE / "fpga_v1.json").save(entry)
    assert hcl.load_report(entry).to_json() == (HERE / "fpga_v1.json").read_text()


@pytest.mark.parametrize("target", ["fpga-sim", "npu-sim", "cpu"])
def test_a_report_comes_back_as_it_was(target, tmp_path):
    report = hcl.verify(streamed(), target).report()
    report.save(tmp_path / "r.json")
    again = hcl.load_report(tmp_path / "r.json")
    assert (again.to_dict(), str(again)) == (report.to_dict(), str(report))
    assert again._repr_html_() == report._repr_html_()
    (tmp_path / "windows.json").write_text(report.to_json(), "utf-8-sig", newline="\r\n")
    assert hcl.load_report(tmp_path / "windows.json").to_dict() == report.to_dict()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (('"version": 1', '"version": 2'), "version 2 report.*version 1; upgrade hcl"),
        (('"version": 1', '"edition": 1'), "is not a report"),
        (('"cycles": 395', '"cycles": "395"'), r"damaged report: Expected `int`.*\.cycles"),
        (('"reads": 512', '"reads": -1'), r">= 0 .*buffers\[0\].reads"),
        (('"cycles": 395,', '"cycles" 395,'), r"r.json:6:12: this is not valid JSON"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(change, message, tmp_path):
    (tmp_path / "r.json").write_text((HERE / "fpga_v1.json").read_text().replace(*change))
    with pytest.raises(hcl.APIError, match=message):
        hcl.load_report(tmp_path / "r.json")


def places(value):
    for key in value if isinstance(value, dict) else range(min(len(value), 2)):
        yield value, key
        if isinstance(value[key], (dict, list)):
            yield from places(value[key])


@pytest.mark.parametrize("target", ["fpga-sim", "npu-sim"])
def test_a_damaged_report_is_refused_or_shown_and_its_text_stays_text(target, tmp_path):
    whole, rng = (
        figures(streamed() if target == "fpga-sim" else product(), target),
        random.Random(0),
    )
    wrong = [None, 0, 10**29, 0.5, float("nan"), '"><script>', [], {}, [[]], True]
    shown = 0
    for at in range(len(list(places(whole)))):
        owner, key = list(places(damaged := copy.deepcopy(whole)))[at]
        owner[key] = rng.choice(wrong)
        if rng.random() < 0.2:
            del owner[key]
        (tmp_path / "r.json").write_text(json.dumps(damaged))
        try:
            report = hcl.load_report(tmp_path / "r.json")
        except hcl.APIError:
            continue
        shown += 1
        assert str(report) and "<script>" not in report._repr_html_()
    assert shown > 20


def test_the_command_shows_compares_and_exports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (report := hcl.verify(streamed()).report()).save("new.json")
    assert main(["report", "new.json", "-o", "new.html", "--trace", "trace.json"]) == 0
    assert capsys.readouterr().out == f"{report}\n"
    assert "traceEvents" in json.loads(Path("trace.json").read_text())
    assert main(["report", str(HERE / "fpga_v1.json"), "new.json", "-o", "both.html"]) == 0
    assert capsys.readouterr().out.split()[:3] == ["fpga_v1", "new", "change"]
    assert main(["report", "none.json"]) == main(["report", "new.json", "--trace", "new.json"]) == 2
    assert main(["report", "trace.json"]) == 1
    assert hcl.load_report("new.json").to_dict() == report.to_dict()
