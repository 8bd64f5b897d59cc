"""Each file in `text/` is a module, with `# RUN: hcl opt …` lines and filecheck's `# CHECK` lines.

Besides the text, the values are checked: the passes may not change what the module computes.
A `# RUN: not hcl opt …` line expects a refusal, and checks its message.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options

import hcl
from hcl.cli.main import main
from hcl.ir.interp.interpreter import Interpreter
from hcl.passes.pipeline import PASSES

CASES = Path(__file__).parent / "text"
RUNS = [
    pytest.param(path, *run, id=f"{path.relative_to(CASES)}:{number}")
    for path in sorted(CASES.rglob("*.hcl"))
    for number, run in enumerate(
        re.findall(r"^# RUN: (not )?hcl (opt .*?) \| filecheck (.*)$", path.read_text(), re.M)
    )
]


def words(command, path):
    return [str(path) if word == "%s" else word for word in shlex.split(command)]


def results(module):
    """Inputs are small, so that they can serve as indices. Layouts keep the order of elements."""
    generator = np.random.default_rng(0)
    arrays = [
        hcl.asarray(generator.integers(0, 4, param.size).reshape(param.shape), param.dtype)
        for param in module.params
    ]
    Interpreter(module).run([array.cells for array in arrays])
    return [array.asnumpy().ravel().tolist() for array in arrays]


@pytest.mark.parametrize("path, is_refused, command, check", RUNS)
def test_text_case(path, is_refused, command, check, capsys, tmp_path):
    status = main(words(command, path))
    printed = capsys.readouterr()
    assert status == bool(is_refused), printed.err
    (output := tmp_path / "output").write_text(printed.err if is_refused else printed.out)
    options = parse_argv_options(["filecheck", *words(check, path), "--input-file", str(output)])
    assert Matcher.from_opts(options).run() == 0
    if not is_refused:
        assert results(hcl.parse(printed.out)) == results(hcl.parse(path.read_text()))


def test_every_pass_has_a_case():
    named = {name for run in RUNS for name in re.search(r"-p (\S+)", run.values[2])[1].split(",")}
    assert named >= PASSES.keys()


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_runs_alone_on_any_module(name):
    """Out of its usual order it may refuse, but it neither crashes nor changes a value."""
    for path in sorted({run.values[0] for run in RUNS if not run.values[1]}):
        module = hcl.parse(path.read_text())
        try:
            result = PASSES[name](module)
        except hcl.HCLError as error:
            assert not isinstance(error, hcl.IRError) or "precedes placement" in error.message
            continue
        assert result == module or results(result) == results(module), path.name


def test_opt_lists_the_passes_and_prints_after_each(capsys):
    assert main(["opt", "--list"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(PASSES)
    case = str(CASES / "inline.hcl")
    assert main(["opt", case, "-p", "simplify,inline", "--print-after-all"]) == 0
    _, first, second = re.split(
        r"^# after (?:simplify|inline)\n", capsys.readouterr().out, flags=re.M
    )
    assert [len(hcl.parse(text).buffers) for text in (first, second)] == [3, 2]


@pytest.mark.parametrize(
    "arguments", [[], [str(CASES / "inline.hcl"), "-p", "inlin"], ["none.hcl"]]
)
def test_a_wrong_call_of_opt_exits_with_2(arguments, capsys):
    assert main(["opt", *arguments]) == 2
    assert capsys.readouterr().err.startswith("hcl: ")
