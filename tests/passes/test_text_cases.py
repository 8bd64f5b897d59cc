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
from hcl.cli import main
from hcl.ir.interpreter import Interpreter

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
