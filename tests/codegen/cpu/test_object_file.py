"""`hcl build -t cpu`, as a C programmer uses it."""

from dataclasses import replace

import numpy as np
import pytest

import hcl
from hcl.support.files import write_folder
from hcl.targets.table import find_target
from tests.emitted.linked import C_FLAGS, Linked
from tests.emitted.runner import need, succeed
from tests.support import draw


def export(s, folder, name="top"):
    write_folder(folder, find_target("cpu").files(replace(hcl.lower(s, "cpu"), name=name)))
    return (folder / "kernel.h").read_text()


@pytest.mark.parametrize("compiler", [["gcc", *C_FLAGS], ["g++", "-Wall", "-Werror", "-x", "c++"]])
def test_a_plain_program_calls_it_with_its_own_arrays(tmp_path, compiler):
    A, W = hcl.placeholder((3,), "double", "fixed12_4"), hcl.placeholder((1,), "a b", "int70")
    B = hcl.compute((2, 3), lambda y, x: A[x] * (W[0] >> 64) + y, "*/", "float32")
    header = export(hcl.create_schedule([A, W, B]), tmp_path, "kernel")
    assert (
        "int kernel(const int16_t double_[3], const uint64_t a_b[1][2], float v[2][3]);" in header
    )
    assert "double_ holds fixed12_4: the value times 2^4" in header
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "kernel.h"
        int main(void) {
          const int16_t a[3] = {8, -24, 32};
          const uint64_t w[1][2] = {{0, 3}};
          float b[2][3];
          if (kernel(a, w, b) != HCL_OK) return 1;
          printf("%g %g %g", b[0][0], b[0][1], b[1][2]);
          return 0;
        }
    """)
    need(compiler[0])
    succeed([*compiler, "main.c", "-x", "none", "kernel.o"], cwd=tmp_path)
    assert succeed([tmp_path / "a.out"]) == b"1.5 -4.5 7"


@pytest.mark.parametrize(("name", "symbol"), [("exp", "exp_0"), ("3rd-pass", "v3rd_pass")])
def test_it_exports_one_symbol_and_none_that_it_calls(tmp_path, name, symbol):
    A = hcl.placeholder((4,), "A", "float64")
    export(hcl.create_schedule([A, hcl.compute((4,), lambda i: hcl.tanh(A[i]))]), tmp_path, name)
    listing = succeed([need("nm"), "--extern-only", "--defined-only", tmp_path / "kernel.o"])
    assert listing.decode().split()[1:] == ["T", symbol]


@pytest.fixture(scope="module")
def threaded():
    """Each row needs scratch memory of its own, beside a tensor and a table that all share."""
    hcl.init()
    A, P = hcl.placeholder((64, 3000), "A"), hcl.placeholder((64,), "P")
    table = hcl.const_tensor(np.arange(3000), "table")
    shared = hcl.compute(A.shape, lambda y, x: A[63 - y, x] + table[x], "shared")
    row = hcl.compute(A.shape, lambda y, x: shared[y, x] * 3, "row")
    out = hcl.compute(A.shape, lambda y, x: row[y, 2999 - x] - row[y, x] + table[P[y]], "out")
    s = hcl.create_schedule([A, P, out])
    s[row].compute_at(s[out], 0)
    s[out].parallel(0)
    return Linked([s])


@pytest.mark.parametrize("threads", ["", "1", "7", "100000", "many"])
def test_parallel_loops(threaded, monkeypatch, threads):
    monkeypatch.setenv("HCL_NUM_THREADS", threads)
    a, p = draw(64, 3000), draw(64, low=0)
    rows = 3 * (a[::-1] + np.arange(3000))
    np.testing.assert_array_equal(
        threaded.run(0, a, p).arrays[2], rows[:, ::-1] - rows + p[:, None]
    )
    assert b"pthread_create" in (threaded.folder / "0" / "kernel.o").read_bytes()


def test_a_fault_on_a_thread_is_returned(threaded):
    result = threaded.run(0, draw(64, 3000), np.arange(64) // 63 * 3000, may_fail=True)
    assert result.status == 2
    assert result.stderr == "index 3000 is out of range for table, whose size is 3000\n"


def test_too_little_memory_is_returned():
    A = hcl.placeholder((2,), "A", "int64")
    vast = hcl.compute((1 << 45,), lambda i: A[i % 2], "vast", "int64")
    B = hcl.compute((1,), lambda _: vast[A[0]], "B")
    result = Linked([hcl.create_schedule([A, B])]).run(0, may_fail=True)
    assert (result.status, result.stderr) == (4, "there is not enough memory\n")


def test_code_that_the_optimiser_would_never_finish():
    def kernel(A):
        value = A[0] / A[1]
        for _ in range(40):
            value = hcl.cast("int32", hcl.select(A[1], value, 1) + hcl.select(A[2], value, 1))
        A[0] = value

    built = Linked([hcl.create_schedule([hcl.placeholder((3,))], kernel)])
    assert built.run(0, [6, 2, 0]).raw == [[43, 2, 0]]
