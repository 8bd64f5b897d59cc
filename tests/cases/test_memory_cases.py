"""The C++ binds each buffer to the memory that the simulator's report counts."""

import re

import numpy as np
import pytest

import hcl
from tests.support import rows

BOARD = hcl.Platform.aws_f1


def memories(s, name):
    """What the report gives for a buffer, and the type and memory in its pragma."""
    (row,) = rows(hcl.verify(s, device="xcvu9p"), "buffers", name=name)
    pragma = re.search(rf"variable={name} type=(\w+) impl=(\w+)", hcl.build(s, "vhls"))
    return row["space"], *(pragma.groups() if pragma else ())


def through(fill, shape=(16,)):
    A = hcl.placeholder((16,), "A")
    T = hcl.compute(shape, lambda *at: A[at[0]], "T")
    fill(A, T)
    out = hcl.compute(shape, lambda *at: T[(15 - at[0], *at[1:])], "out")
    return hcl.create_schedule([A, out])


def test_writes_in_different_cycles_need_one_write_port():
    s = through(lambda A, T: hcl.update(T, lambda i: T[i] + A[15 - i], "add"))
    s.stage("add").pipeline(0)
    assert memories(s, "T") == ("lutram", "ram_2p", "lutram")


@pytest.mark.parametrize(
    "dim, expected", [(1, ("bram", "ram_t2p", "bram")), (2, ("lutram", "ram_2p", "lutram"))]
)
def test_unrolled_writes_need_two_ports_only_in_one_bank(dim, expected):
    s = through(lambda A, T: None, (16, 2))
    s.stage("T").pipeline(0)
    s.partition(s.tensor("T"), hcl.Partition.Cyclic, dim=dim, factor=2)
    assert memories(s, "T") == expected


@pytest.mark.parametrize(
    "most, asked, space", [(3, None, "lutram"), (3, "BRAM", "bram"), (1 << 20, None, "bram")]
)
def test_a_rom_is_as_wide_as_its_values(most, asked, space):
    A = hcl.placeholder((64,), "A")
    table = hcl.const_tensor(np.arange(64) % 2 * most, "table", "int32")
    s = hcl.create_schedule([A, hcl.compute((64,), lambda i: A[i] ^ table[i], "out")])
    if asked:
        s.to(table, getattr(BOARD.xcel, asked))
    assert memories(s, "table") == (space, "rom_2p", space)


@pytest.mark.parametrize(
    "depth, asked, expected",
    [
        (4, None, ("lutram",)),
        (64, None, ("bram", "fifo", "bram")),
        (4, "URAM", ("uram", "fifo", "uram")),
        (64, "LUTRAM", ("lutram", "fifo", "lutram")),
    ],
)
def test_a_fifo_is_in_the_memory_that_the_report_counts(depth, asked, expected):
    A = hcl.placeholder((64,), "A")
    B = hcl.compute((64,), lambda i: A[i] + 1, "B")
    s = hcl.create_schedule([A, C := hcl.compute((64,), lambda i: B[i] * 2, "C")])
    s.to(B, s[C], fifo_depth=depth)
    if asked:
        s.to(B, getattr(BOARD.xcel, asked))
    assert memories(s, "B") == expected


@pytest.mark.parametrize("target", ["fpga-sim", "vhls"])
def test_lut_ram_is_not_given_a_second_write_port(target):
    A = hcl.placeholder((256,), "A")
    T = hcl.compute((256, 2), lambda i, j: A[i] + j, "T")
    s = hcl.create_schedule([A, hcl.compute((256,), lambda i: T[255 - i, 0] * T[i, 1], "B")])
    s[T].pipeline(0)
    s.to(T, hcl.Platform.xilinx_zc706.xcel.LUTRAM)
    with pytest.raises(hcl.ScheduleError, match="T is written twice in one cycle"):
        hcl.build(s, target)
    s.partition(T, dim=2)
    assert hcl.verify(s).report().to_dict()["resources"]["bram_18k"] == 0
