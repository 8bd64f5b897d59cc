"""Imports point down the layers, and no file imports itself through others.

Imports inside functions and under TYPE_CHECKING count too.
"""

import ast
import graphlib
import os
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# From the lowest up. Folders on one line may import each other, as long as no files form a cycle.
LAYERS = """
    support
    devices
    ir
    passes
    codegen
    trace lang ops schedule
    report
    runtime
    targets
    driver
    auto tuning pytorch
    cli
"""
HEIGHTS = {
    f"hcl.{name}": height
    for height, line in enumerate(LAYERS.strip().splitlines())
    for name in line.split()
}


@cache
def imports():
    """The modules of hcl that each of its modules imports."""
    files = {
        ".".join(Path(folder, name[:-3]).relative_to(ROOT).parts).removesuffix(".__init__"): path
        for folder, _, names in os.walk(ROOT / "hcl", followlinks=True)
        for name in names
        if (path := Path(folder, name)).suffix == ".py"
    }

    def imported_by(node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            inside = (f"{node.module}.{alias.name}" for alias in node.names)
            return [name if name in files else node.module for name in inside]
        return []

    return {
        module: {
            name
            for node in ast.walk(ast.parse(path.read_text()))
            for name in imported_by(node)
            if name in files
        }
        for module, path in files.items()
    }


def height(module):
    return HEIGHTS[".".join(module.split(".")[:2])]


def test_imports_point_down_the_layers():
    assert not [
        f"{module} imports {other}"
        for module, others in imports().items()
        if module not in ("hcl", "hcl.__main__")
        for other in others
        # The top package holds every public name, so only the commands may import it.
        if height(module) < (HEIGHTS["hcl.cli"] if other == "hcl" else height(other))
    ]


def test_no_files_import_each_other_in_a_cycle():
    try:
        graphlib.TopologicalSorter(imports()).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" is imported by ".join(error.args[1]))
