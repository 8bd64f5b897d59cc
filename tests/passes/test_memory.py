"""partition, buffer_at, cache_read, reshape, reform and replace."""

import numpy as np
import pytest

import hcl
from hcl.ir.expr import Load
from hcl.ir.walk import all_expressions
from tests.support import draw, reads, rows, run

COMPLETE, BLOCK, CYCLIC = hcl.Partition.Complete, hcl.Partition.Block, hcl.Partition.Cyclic


def doubling(shape=(4, 10)):
    A = hcl.placeholder(shape, "A")
    T = hcl.compute(shape, lambda *i: A[i] + 1, "T")
    B = hcl.compute(shape, lambda *i: 2 * T[i], "B")
    return hcl.create_schedule([A, B]), A, T, B


@pytest.mark.parametrize(
    "partitions, bank_of",
    [
        ([(CYCLIC, 2, 4)], lambda y, x: x % 4),
        ([(BLOCK, 2, 4)], lambda y, x: x // 3),
        ([(COMPLETE, 1, 0)], lambda y, x: y),
        ([(BLOCK, 0, 0)], lambda y, x: 10 * y + x),
        ([(BLOCK, 1, 2), (CYCLIC, 2, 3)], lambda y, x: 3 * (y // 2) + x % 3),
    ],
)
def test_each_element_goes_through_its_bank(partitions, bank_of):
    s, *tensors = doubling()
    for tensor in tensors:
        for partition in partitions:
            s.partition(tensor, *partition)
    built, a, b = hcl.build(s, target="fpga-sim"), draw(4, 10), draw(4, 10)
    built(a, b)
    np.testing.assert_array_equal(b, 2 * (a + 1))
    want = np.bincount(bank_of(*np.indices((4, 10))).ravel()).tolist()
    (middle,) = rows(built, "buffers", name="T")
    assert (middle["banks"], middle["bank_reads"], middle["bank_writes"]) == (len(want), want, want)


def test_a_moved_argument_is_banked_on_the_chip():
    s, A, _, B = doubling()
    s.partition(A, CYCLIC, 2, 2)
    s.to(A, hcl.Platform.aws_f1.xcel).to(B, hcl.Platform.aws_f1.host)
    copies = rows(hcl.verify(s), "buffers", origin="A")
    assert [(row["space"], row["banks"]) for row in copies] == [
        ("host", 1),
        ("dram", 1),
        ("lutram", 2),
    ]


@pytest.mark.parametrize("arguments", [(7,), (BLOCK, -1), (BLOCK, 1, -2), (BLOCK, 3), ("block",)])
def test_a_bad_partition_is_both_kinds_of_error(arguments):
    s, A, _, _ = doubling()
    with pytest.raises(hcl.HCLValueError) as error:
        s.partition(A, *arguments)
    assert isinstance(error.value, hcl.APIError)


def test_a_dimension_is_partitioned_once():
    s, A, _, _ = doubling()
    s.partition(A, BLOCK, 1, 2)
    s.partition(A, BLOCK, 1, 2)
    with pytest.raises(hcl.ScheduleError, match="already has a block partition"):
        s.partition(A, CYCLIC, 0, 2)


def accumulating_matmul():
    A, B, C = (
        hcl.placeholder(shape, n) for shape, n in (((4, 5), "A"), ((5, 6), "B"), ((4, 6), "C"))
    )
    with (
        hcl.for_(0, 4, tag="mm") as i,
        hcl.for_(0, 5, name="k") as k,
        hcl.for_(0, 6, name="j") as j,
    ):
        C[i, j] += A[i, k] * B[k, j]
    s = hcl.create_schedule([A, B, C])
    return s, s.stage("mm"), B, C


def check_matmul(s):
    a, b, c = draw(4, 5), draw(5, 6, seed=1), draw(4, 6, seed=2)
    for target in ("interpreter", "cpu", "fpga-sim"):
        built, got = hcl.build(s, target=target), c.copy()
        built(a, b, got)
        np.testing.assert_array_equal(got, c + a @ b)
    return built


def test_buffer_at_writes_each_element_back_once():
    s, mm, _, C = accumulating_matmul()
    s.partition(s.buffer_at(C, mm, 0))
    built = check_matmul(s)
    tensor, local = rows(built, "buffers", origin="C")
    assert (tensor["reads"], tensor["writes"]) == (24, 24)
    assert (local["kind"], local["shape"], local["banks"]) == ("write", [1, 6], 6)


def test_buffer_at_reads_nothing_that_it_overwrites_and_keeps_what_it_skips(target):
    A, B = hcl.placeholder((3, 4), "A"), hcl.placeholder((3, 4), "B")
    C = hcl.compute((3, 4), lambda y, x: A[y, x] + 1, "C")
    with hcl.for_(0, 3, tag="some") as y, hcl.for_(0, 4) as x, hcl.if_(A[y, x] > 0):
        B[y, x] = 7
    s = hcl.create_schedule([A, B, C])
    s.buffer_at(C, s[C], 0)
    s.buffer_at(B, s.stage("some"), 0)
    a, b = draw(3, 4), draw(3, 4, seed=1)
    np.testing.assert_array_equal(run(s, target, a, b)[1:], [np.where(a > 0, 7, b), a + 1])
    assert rows(hcl.verify(s), "buffers", name="C")[0]["reads"] == 0


def test_cache_read_packs_a_panel():
    s, mm, B, _ = accumulating_matmul()
    panel, lane = mm.split(2, 4)
    mm.reorder(panel, 0, 1, lane)
    s.cache_read(B, mm, panel)
    mm.vectorize(lane)
    built = check_matmul(s)
    assert [(row["shape"], row["reads"]) for row in rows(built, "buffers", origin="B")] == [
        ([5, 6], 30),
        ([5, 4], 120),
    ]
    assert reads(built, "A") == 120


def test_a_local_copy_needs_something_to_hold():
    s, mm, B, _ = accumulating_matmul()
    with pytest.raises(hcl.ScheduleError, match="never writes it"):
        s.buffer_at(B, mm, 0)


def test_reshape_changes_what_the_caller_passes(target):
    s, A, T, _ = doubling()
    s.reshape(A, (40,))
    s.reshape(T, (2, 4, 5))
    s.partition(T, dim=3)
    a = draw(40)
    np.testing.assert_array_equal(run(s, target, a)[1], 2 * (a.reshape(4, 10) + 1))
    with pytest.raises(RuntimeError, match="sizes differ"):
        s.reshape(A, (41,))


def test_lookups_into_a_reshaped_tensor_are_each_made_once(target):
    P = hcl.placeholder((16,), "P")

    def chased(i):
        place = i + 1
        for _ in range(12):
            place = P[place]
        return hcl.select(i < 15, place, -1)

    s = hcl.create_schedule([P, hcl.compute((16,), chased)])
    s.reshape(P, (2, 2, 2, 2))
    p, want = np.random.default_rng(0).permutation(16), np.arange(1, 16)
    for _ in range(12):
        want = p[want]
    np.testing.assert_array_equal(run(s, target, p.reshape(2, 2, 2, 2))[1], [*want, -1])
    assert str(hcl.lower(s)).count(" P@") + str(hcl.lower(s)).count("(P@") == 1 + 12


@pytest.mark.parametrize("guard", ["select", "while_", "assert_"])
def test_so_are_those_under_a_condition_on_data(guard, target):
    """The chain would leave P from the starts that the condition rules out."""
    P, starts = hcl.placeholder((16,), "P"), hcl.placeholder((4,), "starts")

    def chased(i):
        place = starts[i]
        for _ in range(12):
            place = P[place]
        return place

    def element(i):
        if guard == "select":
            return hcl.select(starts[i] < 16, chased(i), 0)
        count = hcl.scalar(0)
        if guard == "assert_":
            hcl.assert_(starts[i] >= 0, "%d", chased(i))
        with hcl.while_(hcl.and_(starts[i] < 16, count.v < chased(i))):
            count.v += 1
        return count.v

    s = hcl.create_schedule([P, starts], lambda *_: hcl.compute((4,), element))
    s.reshape(P, (2, 2, 2, 2))
    p, want = np.random.default_rng(0).permutation(16), np.array([3, 7, 11])
    for _ in range(12):
        want = p[want]
    got = run(s, target, p.reshape(2, 2, 2, 2), np.array([3, 7, 11, 99]))[2]
    np.testing.assert_array_equal(got, [*want, 0])
    loads = [n for n in all_expressions(hcl.lower(s).body) if isinstance(n, Load)]
    assert sum(len(load.indices) == 4 for load in loads) == 12 * (1 + (guard == "assert_"))


def test_reform(target):
    s, A, _, B = doubling((2, 3, 4, 5))
    s.reform(A, "nhwc")
    s.to(A, hcl.Platform.aws_f1.xcel).to(B, hcl.Platform.aws_f1.host)
    a = draw(2, 3, 4, 5)
    np.testing.assert_array_equal(run(s, target, a.transpose(0, 2, 3, 1))[1], 2 * (a + 1))
    with pytest.raises(RuntimeError, match="unknown layout"):
        s.reform(A, "nchw")


def test_replace_shares_memory_where_lives_do_not_overlap(target):
    s, _, T, B = doubling()
    s.replace(T, B)
    a = draw(4, 10)
    np.testing.assert_array_equal(run(s, target, a)[1], 2 * (a + 1))
    assert [buffer.name for buffer in hcl.lower(s).buffers.values()] == ["A", "B"]


def test_replace_removes_a_copy(target):
    A = hcl.placeholder((5,), "A")
    same = hcl.copy(A, "same")
    B = hcl.compute((5,), lambda i: same[4 - i] + A[i], "B")
    s = hcl.create_schedule([A, B])
    s.replace(same, A)
    a = draw(5)
    np.testing.assert_array_equal(run(s, target, a), [a, a + a[::-1]])


def test_replace_never_loses_a_value():
    A = hcl.placeholder((5,), "A")
    T = hcl.compute((5,), lambda i: A[i] + 1, "T")
    B = hcl.compute((5,), lambda i: T[4 - i], "B")
    s = hcl.create_schedule([A, B])
    for other in (A, B):
        with pytest.raises(hcl.ScheduleError, match="cannot replace T"):
            s.replace(T, other)


def test_a_directive_goes_with_a_branch_that_is_never_taken(target):
    def kernel(A):
        with hcl.for_(0, 3, tag="rows") as y:
            with hcl.if_(y > 5), hcl.for_(0, 3) as x:
                hcl.print(A[x] + A[x + 1])
            A[y] += 1

    s = hcl.create_schedule([A := hcl.placeholder((4,), "A")], kernel)
    s.cache_read(A, s.stage("rows"), s.stage("rows").axis[1])
    assert run(s, target, np.arange(4))[0].tolist() == [1, 2, 3, 3]
