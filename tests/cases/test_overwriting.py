"""No command or platform overwrites its input, a stranger's file or an edit, unless forced."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import hcl
from hcl.cli.main import main
from hcl.support.outputs import MANIFEST, Outputs

SCRIPT = "import hcl\ns = hcl.create_schedule([hcl.compute((4,), lambda i: i + 1)])\n"
# Each command line, and one of the files that it writes.
COMMANDS = {
    "build k.py -o .": "Makefile",
    "build k.py -o out": "out/host.cpp",
    "build k.py -t cpu -o out": "out/kernel.h",
    "build k.py -t mlir -o out": "out/kernel.mlir",
    "run k.py -t interpreter --report r.html": "r.html",
    "report saved.json -o out/r.html --trace t.json": "t.json",
    "report saved.json saved.json -o r.html": "r.html",
    "tune k.py --trials 1 --workers 1 -o best.json": "best.json",
    "tune k.py --trials 1 --workers 1 -o best.json --plot p.svg": "p.svg",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(SCRIPT)
    Path("saved.json").write_text(saved_report())


@cache
def saved_report():
    return hcl.verify(stages()).report().to_json()


def contents():
    return {str(p): p.is_file() and p.read_bytes() for p in Path().rglob("*")}


def change_the_program():
    Path("k.py").write_text(Path("k.py").read_text().replace("i + 1", "i + 1 + 1"))


def stages():
    A = hcl.placeholder((4,), "A")
    B = hcl.compute((4,), lambda i: A[i] * 2, "B")
    return hcl.create_schedule([A, hcl.compute((4,), lambda i: B[i] + 1, "C")])


@pytest.mark.parametrize(("line", "file"), COMMANDS.items())
def test_a_command_replaces_only_its_own_unedited_files(line, file, capsys):
    if line.startswith("tune"):
        pytest.importorskip("optuna")
    (path := Path(file)).parent.mkdir(exist_ok=True)
    for cause in ("not recorded as written by hcl", "edited since hcl wrote it"):
        path.write_text("mine")
        before = contents()
        assert main(line.split()) == 2 and contents() == before
        message = capsys.readouterr().err
        assert f"{file} ({cause})" in message and "--force" in message
        assert main([*line.split(), "--force"]) == 0 and path.read_bytes() != b"mine"
        change_the_program()
        assert main(line.split()) == 0


@pytest.mark.parametrize("name", ["out/kernel.hcl", "link.hcl", "hard.hcl"])
def test_an_input_is_kept_even_if_hcl_wrote_it(name, capsys):
    assert main(["build", "k.py", "-t", "ir", "-o", "out"]) == 0
    os.symlink("out/kernel.hcl", "link.hcl")
    os.link("out/kernel.hcl", "hard.hcl")
    assert main(["build", name, "-t", "ir", "-o", "out", "--name", "other"]) == 2
    assert "kernel.hcl (an input of this command)" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line", ["report saved.json -o t.json --trace ./t.json", "tune k.py --store t.json -o t.json"]
)
def test_two_outputs_cannot_be_one_file(line):
    assert main([*line.split(), "--force"]) == 2 and not Path("t.json").exists()


def test_a_folder_with_no_manifest_is_adopted_only_if_nothing_would_change():
    """The first release wrote no manifest."""
    build = ["build", "k.py", "-o", "out"]
    assert main(build) == 0
    Path("out", MANIFEST).unlink()
    assert main(build) == 0
    Path("out", MANIFEST).unlink()
    change_the_program()
    assert main(build) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"version": 2}', "upgrade hcl"), ("[", "JSON"), ('{"version": 1}', "null")],
)
def test_a_manifest_that_cannot_be_read(text, message, capsys):
    Path(MANIFEST).write_text(text)
    assert main(["build", "k.py", "-t", "ir", "-o", "."]) == 2
    assert message in capsys.readouterr().err and not Path("kernel.hcl").exists()
    assert main(["build", "k.py", "-t", "ir", "-o", ".", "--force"]) == 0


def test_a_version_1_manifest():
    digest = "2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881"
    Path(MANIFEST).write_text(f'{{"version": 1, "files": {{"kernel.hcl": ["{digest}"]}}}}')
    Path("kernel.hcl").write_text("x")
    assert main(["build", "k.py", "-t", "ir", "-o", "."]) == 0


def test_a_platform_keeps_an_edit_unless_forced():
    board = hcl.Platform.custom({"host": hcl.dev.CPU("a"), "xcel": [hcl.dev.FPGA("a")]})
    top = (s := stages()).outline(s.stage("B"), s.stage("C"))
    hcl.build(s, board, top=top)
    Path("project/Stage_B.prj/kernel.cpp").unlink()
    (edited := Path("project/Stage_C.prj/kernel.cpp")).write_text("mine")
    before = contents()
    with pytest.raises(hcl.APIError, match=r"kernel.cpp \(edited.*force=True"):
        hcl.build(s, board, top=top)
    assert contents() == before
    board.config("vitis_hls", force=True)
    hcl.build(s, board, top=top)
    assert edited.read_text() != "mine"


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_saving_writes_through_a_link_and_keeps_the_mode(link):
    Path("real.json").write_text("old")
    os.chmod("real.json", 0o640)
    link("real.json", "link.json")
    stages().save("link.json")
    assert os.path.samefile("link.json", "real.json") and "calls" in Path("real.json").read_text()
    assert os.stat("real.json").st_mode & 0o777 == 0o640


def test_saving_to_a_pipe_leaves_it_a_pipe():
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(Path("pipe").read_text)
        stages().save("pipe")
    assert "calls" in read.result() and Path("pipe").is_fifo()


KILLED = """
import os, pathlib, sys
from hcl.support.outputs import Outputs
real, count = pathlib.Path.replace, iter(range(9))
pathlib.Path.replace = lambda *paths: os.kill(os.getpid(), 9) if next(count) == {} else real(*paths)
Outputs(False, "").write({{pathlib.Path("out", name): "second" for name in "ab"}})
"""


@pytest.mark.parametrize("step", range(4))
def test_the_next_build_clears_up_after_one_that_was_killed(step):
    Outputs(False, "").write({Path("out", name): "first" for name in "ab"})
    Path("out/.hcl-mine").mkdir()
    Path("out/.hcl-mine/notes").touch()
    assert subprocess.run([sys.executable, "-c", KILLED.format(step)]).returncode == -signal.SIGKILL
    assert len(os.listdir("out")) > 4
    Outputs(False, "").write({Path("out", name): "third" for name in "ab"})
    assert sorted(os.listdir("out")) == [".hcl-mine", MANIFEST, "a", "b"]


def test_writers_in_one_folder_keep_each_others_records():
    for text in ("first", "second"):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: Outputs(False, "").write({Path(f"{n}.txt"): text}), range(16)))
    assert {Path(f"{n}.txt").read_text() for n in range(16)} == {"second"}


def test_an_input_array_is_not_overwritten():
    with open("inputs.bin", "wb") as stream:
        np.save(stream, np.arange(4))
    Path("k.hcl").write_text(str(stages().module))
    assert main(["build", "k.hcl", "-o", ".", "--input", "A=inputs.bin"]) == 2
    assert np.load("inputs.bin").tolist() == [0, 1, 2, 3]


def test_a_file_is_hcls_own_under_its_name_and_through_a_link():
    assert main(["run", "k.py", "--report", "out/r.json"]) == 0
    Path("latest.json").symlink_to("out/r.json")
    assert main(["run", "k.py", "-t", "interpreter", "--report", "latest.json"]) == 0
    assert main(["run", "k.py", "--report", "out/r.json"]) == 0
    assert hcl.load_report("latest.json").to_dict()["target"] == "fpga-sim"


def test_a_folder_as_the_output_is_refused_before_the_search(capsys):
    assert main(["tune", "k.py", "--trials", "1", "-o", "."]) == 2
    assert capsys.readouterr() == ("", "hcl: cannot write .: it is a directory\n")
