"""Primitives beside early exits, and beside each other. Each is carried out, or refused."""

import numpy as np
import pytest

import hcl
from tests.support import draw, run


def traced(kernel, inputs=2):
    return hcl.create_schedule(
        [hcl.placeholder((6,), name) for name in ["A", "Out"][:inputs]], kernel
    )


def keeps_its_values(s):
    inputs = [draw(*param.shape, seed=param.id, low=0, high=6) for param in s.module.params]
    want = run(s.unscheduled, "interpreter", *inputs)
    for target in ("interpreter", "cpu", "fpga-sim"):
        np.testing.assert_equal(run(s, target, *inputs), want)


def after_a_return(A, Out):
    @hcl.def_([(6,), (6,)])
    def fill(A, Out):
        with hcl.for_(0, 6) as i, hcl.if_(A[i] > 0):
            hcl.return_()
        hcl.update(Out, lambda x: A[x] + 100, "U")

    fill(A, Out)
    return hcl.compute((6,), lambda x: Out[x], "C")


@pytest.mark.parametrize(
    "call",
    [
        lambda s, k: s[k.U].compute_at(s[k.C], 0),
        lambda s, k: s[k.C].compute_at(s[k.U], 0),
        lambda s, k: s[k.U].compute_inline(),
    ],
)
def test_no_stage_crosses_a_return(call):
    with pytest.raises(hcl.ScheduleError, match=r"run|skip|return"):
        call(traced(after_a_return), after_a_return)


def test_a_stage_is_not_inlined_into_the_other_branch():
    def kernel(A, Out):
        with hcl.if_(A[0] < 0):
            hcl.update(Out, lambda x: x + 100, "U")
        with hcl.else_():
            hcl.update(A, lambda x: Out[x], "V")

    s = traced(kernel)
    with pytest.raises(hcl.ScheduleError, match="may not have run"):
        s[kernel.U].compute_inline()


def test_a_stage_does_not_overtake_the_assertion_that_guards_it():
    def kernel(A, Out):
        B = hcl.compute((6,), lambda x: A[x] + 100, "B")
        hcl.assert_(A[0] > 100, "guard")
        hcl.update(Out, lambda x: A[B[x]], "V")

    s = traced(kernel)
    with pytest.raises(hcl.ScheduleError, match="assert"):
        s[kernel.V].compute_at(s[kernel.B], 0)


def ends_in_an_update(A):
    B = hcl.compute((6,), lambda x: A[x] + 1, "first")
    C = hcl.compute((6,), lambda x: B[x] * 2, "second")
    hcl.update(A, lambda x: C[x], "third")


def updates_in_the_middle(A):
    B = hcl.compute((6,), lambda x: A[x], "first")
    hcl.update(B, lambda x: B[x] + 1, "second")
    return hcl.compute((6,), lambda x: B[x] * 2, "third")


@pytest.mark.parametrize("kernel", [ends_in_an_update, updates_in_the_middle])
def test_a_chain_of_moves_passes_through_updates(kernel):
    s = traced(kernel, 1)
    s[kernel.first].compute_at(s[kernel.second], 0)
    s[kernel.second].compute_at(s[kernel.third], 0)
    keeps_its_values(s)


def chain():
    A = hcl.placeholder((4, 6), "A")
    B = hcl.compute((4, 6), lambda i, j: A[i, j] * 2, "B")
    C = hcl.compute((4, 6), lambda y, x: B[y, x] + 1, "C")
    D = hcl.compute((4, 6), lambda a, b: C[a, b] + 1, "D")
    return hcl.create_schedule([A, D]), B, C, D


def test_the_axes_of_a_moved_stage_are_the_loops_that_drive_it():
    s, B, C, _ = chain()
    s[B].compute_at(s[C], 1)
    s[B].reorder(B.axis[1], B.axis[0])
    s[B].split(B.axis[1], 2)
    names = [loop.name for loop in hcl.lower(s).loops.values()]
    assert names == ["x.outer", "x.inner", "i", "y", "a", "b"]
    keeps_its_values(s)


def test_a_producer_may_be_moved_before_the_reader_in_between():
    s, B, C, D = chain()
    s[B].compute_at(s[D], 1)
    s[C].compute_at(s[D], 1)
    assert len(hcl.lower(s).loops) == 2
    keeps_its_values(s)


def test_the_depth_of_an_offload_counts_the_present_loops():
    s, _, C, _ = chain()
    s[C].split(0, 2)
    s.to(C, hcl.Platform.aws_f1.xcel, axis=1)
    text = str(hcl.lower(s))
    assert text.index("for y.outer") < text.index("device {") < text.index("for y.inner")
    keeps_its_values(s)


def test_a_stream_feeds_a_window_without_corners():
    A, board = hcl.placeholder((6, 6), "A"), hcl.Platform.aws_f1
    B = hcl.compute(
        (4, 4), lambda y, x: A[y, x + 1] + A[y + 1, x] + A[y + 1, x + 2] + A[y + 2, x + 1]
    )
    s = hcl.create_schedule([A, B])
    s.to(A, board.xcel, mode=hcl.IO.Stream)
    s.to(B, board.host)
    s.reuse_at(s.reuse_at(A, s[B], 0), s[B], 1)
    keeps_its_values(s)


def test_a_fifo_goes_to_the_call_that_reads_it():
    def kernel(A):
        @hcl.def_([(6,), (6,)])
        def double(source, target):
            hcl.update(target, lambda x: source[x] * 2)

        B, C = (hcl.compute((6,), lambda x: 0, name) for name in "BC")
        double(A, B)
        double(B, C)
        return C

    s = traced(kernel, 1)
    s.to(kernel.B, s[kernel.double])
    assert [buffer.kind for buffer in hcl.lower(s).buffers.values()].count("fifo") == 1
    keeps_its_values(s)


def test_rfactor_refuses_a_loop_whose_bound_reads_the_total():
    def kernel(A):
        with hcl.for_(0, A[0] % 4, tag="L") as i:
            A[0] += i

    s = traced(kernel, 1)
    with pytest.raises(hcl.ScheduleError, match="cannot rfactor"):
        s[kernel.L].rfactor(0)


def test_rfactor_leaves_alone_the_totals_that_a_remainder_skips():
    A, k = hcl.placeholder((5, 3), "A"), hcl.reduce_axis(0, 3, "k")
    B = hcl.compute((5,), lambda i: hcl.sum(A[i, k], k), "B")
    s = hcl.create_schedule([A, B])
    s[B].rfactor(s[B].tile(0, 1, 2, 2)[3])
    keeps_its_values(s)


def test_a_partition_of_a_dimension_that_reshape_removes():
    s, B, _, _ = chain()
    s.partition(B, dim=2)
    s.reshape(B, (24,))
    with pytest.raises(hcl.ScheduleError, match="cannot partition dimension 2"):
        hcl.lower(s)


def test_replace_takes_no_reuse_buffer():
    A = hcl.placeholder((6,), "A")
    B = hcl.compute((5,), lambda x: A[x] + A[x + 1], "B")
    s = hcl.create_schedule([A, B])
    with pytest.raises(hcl.APIError, match="two tensors"):
        s.replace(s.reuse_at(A, s[B], 0), A)


def test_register_primitive_needs_its_parentheses():
    with pytest.raises(hcl.APIError, match="parentheses"):
        hcl.register_primitive(hcl.Primitive)


def test_reorder_refuses_a_break_of_a_loop_in_the_middle():
    def kernel(A):
        with hcl.for_(0, 6, tag="nest") as i, hcl.for_(0, 6) as j:
            with hcl.if_(A[j] > 0):
                hcl.break_()
            with hcl.for_(0, 6) as k:
                A[i] += k

    with pytest.raises(hcl.ScheduleError, match="may end a loop early"):
        traced(kernel, 1)[kernel.nest].reorder(2, 1, 0)
