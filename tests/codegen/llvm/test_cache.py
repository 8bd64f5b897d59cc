"""Compiled code on disk: when it is used, and that nothing in the folder can do harm."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hcl
from hcl.codegen.llvm import cache, jit
from hcl.codegen.llvm.processor import Processor
from hcl.passes import pipeline
from tests.support import draw


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HCL_CACHE_DIR", str(tmp_path / "cache größe"))
    return tmp_path / "cache größe"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def lookup(step=1):
    def kernel(P):
        table = hcl.const_tensor(np.arange(6).reshape(2, 3) * step, "table")
        hcl.print(P[0], "first %d\n")
        return hcl.compute((500, 100), lambda y, x: table[y % 2, P[100 * y + x]], "out")

    s = hcl.create_schedule([hcl.placeholder((50_000,), "P")], kernel)
    s.reshape(kernel.out, (50_000,))
    return hcl.build(s)


def check(built, step=1):
    p, got = draw(50_000, low=0, high=3), np.empty(50_000, np.int32)
    built(p, got)
    np.testing.assert_array_equal(got, (np.arange(50_000) // 100 % 2 * 3 + p) * step)


def test_a_hit_neither_lowers_nor_compiles_and_still_explains_a_fault(monkeypatch, capsys):
    first = lookup()
    with monkeypatch.context() as broken:
        broken.setattr(jit, "_compiled", None)
        broken.setitem(pipeline.PASSES, "simplify", None)
        second = lookup()
    check(second)
    assert capsys.readouterr().out == "first 2\n"
    assert second.module == first.module
    with pytest.raises(hcl.BoundsError, match="index 3 is out of range") as fault:
        second(np.full(50_000, 3, np.int32), np.empty(50_000, np.int32))
    assert "table[y % 2" in fault.value.loc.text()


def test_the_key_holds_the_constants_options_compiler_and_processor(
    folder, monkeypatch, set_options
):
    def grows(step=1):
        before = len(entries(folder))
        check(lookup(step), step)
        return len(entries(folder)) > before

    assert [grows(), grows(), grows(2)] == [True, False, True]
    set_options(least_parallel_work=1)
    assert [grows(), grows()] == [True, False]
    monkeypatch.setattr(cache, "_compiler", lambda: b"a later release")
    assert grows()
    monkeypatch.setattr(jit, "chosen_processor", lambda: replace(jit.host(), features=()))
    monkeypatch.setattr(Processor, "runs_here", lambda _: True)
    assert grows()


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"\x48", b"\xcc")),
        lambda path: path.chmod(0o666),
    ],
)
def test_a_damaged_entry_is_made_again(folder, damage):
    lookup()
    whole = {path: (path.read_bytes(), path.stat().st_mode) for path in entries(folder)}
    for path in whole:
        damage(path)
    check(lookup())
    assert {path: (path.read_bytes(), path.stat().st_mode) for path in entries(folder)} == whole


def test_it_keeps_to_its_size_and_drops_only_its_own_oldest_files(folder, monkeypatch):
    monkeypatch.setenv("HCL_CACHE_MB", "0.25")
    cache.write(favourite := cache.key("favourite"), bytes(3000))
    (note := folder / favourite[0] / "notes.txt").write_text("mine")
    for number in range(400):
        cache.write(cache.key(str(number)), bytes(3000))
        os.utime(folder / favourite[0] / favourite, (2**31, 2**31))
    assert 2**17 < sum(path.stat().st_size for path in entries(folder)) <= 2**18
    assert cache.read(favourite) and note.exists()
    monkeypatch.setenv("HCL_CACHE_MB", "lots")
    with pytest.raises(hcl.APIError, match="HCL_CACHE_MB"):
        lookup()


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("a file")
    check(lookup())


def test_several_processes_share_a_folder(folder):
    code = "from tests.codegen.llvm.test_cache import *; [check(lookup(n), n) for n in (1, 2, 1)]"
    root = Path(__file__).parents[3]
    processes = [subprocess.Popen([sys.executable, "-c", code], cwd=root) for _ in range(3)]
    assert [process.wait(120) for process in processes] == [0] * 3
    assert len(entries(folder)) == 3


def test_a_move_that_was_proven_before_still_resolves_its_axes(monkeypatch):
    def schedule():
        hcl.init()
        B = hcl.compute((40, 50), lambda i, j: i + j, "B")
        s = hcl.create_schedule([C := hcl.compute(B.shape, lambda y, x: B[y, x], "C")])
        s[B].compute_at(s[C], 1)
        s[B].split(1, 5)
        return s.module

    first = schedule()
    monkeypatch.setattr("hcl.passes.lower.attach.move.move_stages", None)
    assert schedule() == first
    assert "x.outer" in str(first)
