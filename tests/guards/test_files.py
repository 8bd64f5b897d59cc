"""Files as people save them give the clean file's result, or an error at their line."""

import io
import json
import pickle
import py_compile
import re
import zipfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import hcl
from hcl.cli.loading import load_program
from hcl.cli.main import main
from hcl.devices.fpga import load_fpga
from hcl.devices.npu import load_npu
from tests.guards import mutations
from tests.schedule.test_saved_schedules import fresh

TESTS = Path(__file__).parents[1]
SCRIPT = """import hcl
A, P = hcl.placeholder((3,), "A"), hcl.placeholder((1,), "P")
def kernel(A, P):
    hcl.print(A[2] * P[0])
s = hcl.create_schedule([A, P], kernel)
"""
# For each stored format: its frozen file, its reader, and the line of its version.
FORMATS = {
    "ir": ("ir/version1.hcl", lambda path: load_program(str(path)), 1),
    "schedule": ("schedule/schedule_v1.json", lambda path: fresh()[0].replay(path).module, 3),
    "fpga": ("guards/stored/fpga_v1.toml", lambda path: asdict(load_fpga(str(path))), 2),
    "npu": ("guards/stored/npu_v1.toml", lambda path: asdict(load_npu(str(path))), 2),
}
SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "tabs": lambda text: re.sub(r"(?m)^ +| (?==)", "\t", text).encode(),
    "comments": lambda text: ("# größe\n\n" + text.replace("\n", "  # a, b\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


def written(tmp_path, name, contents):
    (folder := tmp_path / "my désigns=2").mkdir(exist_ok=True)
    (path := folder / Path(name).name).write_bytes(contents)
    return path


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("kind", FORMATS)
def test_however_a_file_is_saved(kind, saved, tmp_path):
    name, read, _ = FORMATS[kind]
    assert read(written(tmp_path, name, saved((TESTS / name).read_text()))) == read(TESTS / name)


@pytest.mark.parametrize(("version", "message"), [(9, "version 9.*upgrade hcl"), (0, "from 1")])
@pytest.mark.parametrize("kind", FORMATS)
def test_another_version_is_refused_at_its_line(kind, version, message, tmp_path):
    name, read, line = FORMATS[kind]
    text = re.sub(
        r'(?m)(^hcl |^version = |"version": )1', rf"\g<1>{version}", (TESTS / name).read_text()
    )
    with pytest.raises(hcl.HCLError, match=message) as error:
        read(path := written(tmp_path, name, text.encode()))
    assert (error.value.loc.file, error.value.loc.line) == (str(path), line)


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("ir", "while", "WHILE", "lower case"),
        ("schedule", '"fuse"', '"Fuse"', "'Fuse' is not a primitive"),
        ("schedule", '"dim": 2', '"dim": 7', "call 4"),
        ("fpga", "latency = 64", "latency = -1", "dram.latency: Expected `int` >= 0"),
        ("fpga", "latency = [2, 4, 7]", "latency = [2, 7, 4]", "must rise"),
        ("fpga", "uram = 0", "urm = 0", "did you mean uram"),
        ("npu", "bytes_per_cycle = 16", "bytes_per_cycle = 1,5", "not valid TOML"),
        ("npu", "[vector]", "[vectors]", "did you mean vector"),
    ],
)
def test_a_slip_is_shown_at_its_line(kind, old, new, message, tmp_path):
    name, read, _ = FORMATS[kind]
    text = (TESTS / name).read_text()
    with pytest.raises(hcl.HCLError, match=message) as error:
        read(written(tmp_path, name, text.replace(old, new).encode()))
    assert error.value.loc.line == text[: text.index(old)].count("\n") + 1
    assert new in str(error.value)


@pytest.mark.parametrize(("kind", "target"), [("fpga", "fpga-sim"), ("npu", "npu-sim")])
def test_a_version_1_device_means_what_it_says_in_any_letter_case(kind, target, tmp_path):
    name, read, _ = FORMATS[kind]
    text = re.sub(r"\bTRUE|FALSE\b", lambda m: m[0].lower(), (TESTS / name).read_text().upper())
    device = read(path := written(tmp_path, name, text.encode()))
    assert device == read(TESTS / name)
    assert device["dram"]["latency"] == 64
    report = hcl.verify(fresh()[0], target, device=path).report().to_dict()
    if kind == "fpga":
        assert report["resources"]["total"]["bram_18k"] == 280
    else:
        assert report["scratchpad"]["capacity_bytes"] == 262_144


def test_a_schedule_as_other_tools_write_it(tmp_path):
    name, read, _ = FORMATS["schedule"]
    text = json.dumps(json.loads((TESTS / name).read_text(), parse_int=float), indent=1)
    text = "/* mine */" + text.replace("\n ]\n}", ", // the last\n ]\n}")
    assert read(written(tmp_path, name, text.encode())) == read(TESTS / name)
    with pytest.raises(hcl.APIError, match="'factor' twice"):
        read(written(tmp_path, name, text.replace('"factor"', '"factor": 4, "factor"').encode()))


def test_an_accent_may_be_a_character_of_its_own(tmp_path):
    A = hcl.placeholder((4,), "entr\u00e9e")
    s = hcl.create_schedule([A, B := hcl.copy(A, "caf\u00e9")])
    plain = s.copy()
    s.cache_read(A, s[B], 0, "r\u00e9serve")
    s.save(path := tmp_path / "s.json")
    path.write_text(path.read_text().replace("\\u00e9", "e\u0301"), encoding="utf-8")
    assert plain.replay(path).module == s.module


@pytest.fixture
def command(tmp_path, capsys):
    def run(*inputs, program=None):
        program = program or written(tmp_path, "kernel.PY", SCRIPT.encode())
        status = main(["run", str(program), "-t", "cpu", "--input", *map(str, inputs)])
        printed = capsys.readouterr()
        return status, printed.err or printed.out.partition("\n")[0].strip()

    return run


def saved_by(save, *arrays, **named):
    save(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


def test_inputs_from_npy_and_npz(command, tmp_path):
    a, p = np.array([0, 0, 6], ">i2"), np.array(7.0)
    both = written(tmp_path, "both.NPZ", saved_by(np.savez_compressed, A=a, P=p))
    lone = written(tmp_path, "lone.npz", saved_by(np.savez, a))
    plain = written(tmp_path, "p.npy", saved_by(np.save, p))
    for inputs in ([both], [f"A={both}", f"P={both}"], [f"A={lone}", f"P={plain}"]):
        assert command(*inputs) == (0, "42")
    short = written(tmp_path, "short.npz", both.read_bytes()[:-40])
    for inputs, message in [
        ([f"B={both}"], "has no array B; it has A, P"),
        ([lone], "no parameters are named 'arr_0'"),
        ([both, f"P={plain}"], "gives P twice"),
        ([plain], "takes NAME=FILE.npy"),
        ([short], "is not a .npy file of numbers, or an .npz"),
    ]:
        status, printed = command(*inputs)
        assert status == 2 and message in printed


@pytest.mark.parametrize("saved", ["byte-order mark", "crlf", "tabs", "comments"])
@pytest.mark.parametrize("name", ["kernel.py", "kernel.txt"])
def test_a_script_and_its_ir_however_they_are_saved(saved, name, command, tmp_path):
    data = written(tmp_path, "data.npz", saved_by(np.savez, A=[0, 0, 6], P=7))
    script = written(tmp_path, name, SAVED[saved](SCRIPT))
    text = written(tmp_path, "ir.txt", SAVED[saved](str(load_program(str(script)).module)))
    assert command(data, program=script) == command(data, program=text) == (0, "42")


@pytest.mark.parametrize(
    "addition",
    [
        "import os; os.mkdir('data'); os.chdir('data')",
        "import sys; del sys.path[0]",
        "def s(schedule=s):\n from dataclasses import dataclass\n @dataclass\n class C: n: 'int'\n"
        " return schedule",
    ],
)
def test_a_script_may_do_what_python_lets_it(addition, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(SCRIPT + addition)
    assert main(["build", "k.py:s", "-t", "ir", "-o", "out"]) == 0
    assert (tmp_path / "out" / "kernel.hcl").is_file()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune k.py:s -o ./k.py", "would overwrite k.py (an input"),
        ("tune k.py:f --knob n=1,2 n=4", "names a knob twice"),
        ("build k.py:f", "Executable, not a schedule"),
        (f"build {'x' * 300}", "cannot read"),
        (f"report {'x' * 300}", "there is no file"),
    ],
    ids=range(5),
)
def test_a_wrong_call_leaves_the_script_alone(line, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(script := SCRIPT + "f = hcl.build(s, 'interpreter')")
    assert main(line.split()) == 2 and message in capsys.readouterr().err
    assert Path("k.py").read_text() == script


def test_data_is_never_run_or_unpickled(command, tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (mark,)

    mark = tmp_path / "mark"
    code, objects = f"open({str(mark)!r}, 'w')", np.array([Toucher()] * 3)
    with zipfile.ZipFile(archive := tmp_path / "archive", "w") as packed:
        packed.writestr("__main__.py", code)
    files = [
        archive,
        py_compile.compile(written(tmp_path, "source.py", code.encode()), tmp_path / "compiled"),
        written(tmp_path, "schedule.json", code.encode()),
        written(tmp_path, "a.npy", saved_by(np.save, objects)),
        written(tmp_path, "a.npz", saved_by(np.savez, A=objects)),
        written(tmp_path, "a.pkl", pickle.dumps(objects)),
    ]
    for file in files:
        assert command(f"A={file}")[0] == main(["build", str(file)]) == 2
    assert not mark.exists()


def test_mutated_ir_is_rejected_or_built():
    outcomes = dict(mutations.campaign(range(600)))
    assert {seed: each for seed, each in outcomes.items() if each.startswith("failed")} == {}
    assert sum(each in ("built", "ran") for each in outcomes.values()) > 60


def test_an_edited_index_in_tiled_ir_is_refused():
    text = str(hcl.lower(fresh()[0], "npu-sim"))
    edited = re.sub(r"range\(0, 10\)", "range(0, 1000000)", text, count=1)
    with pytest.raises(hcl.BoundsError, match="out of range"):
        hcl.build(hcl.parse(edited), "npu-sim")
