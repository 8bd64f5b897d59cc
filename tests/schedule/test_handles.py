"""Names, stage and axis handles, and the stage graph."""

import pytest

import hcl
from tests.lang.kernels import checked_run, raises_here, result, stage, trace


def names(handles):
    return [each.name for each in handles]


def every_kind(A):
    @hcl.def_([A.shape])
    def clear(T):
        with hcl.for_(0, 4, name="inside") as i:
            T[i] = 0

    @hcl.def_([()])
    def never_called(x):
        return x

    def outer_body(y):
        tmp = hcl.compute((4,), lambda x: A[x] + y, "tmp")
        A[y] = tmp[y] + hcl.scalar(1, "one")

    B = hcl.compute((4,), lambda x: A[x], "B")
    hcl.pack(B, factor=2, name="packed")
    hcl.update(B, lambda x: B[x] + 1)
    hcl.update(B, lambda x: B[x] * A[x], "step2")
    hcl.mutate((4,), outer_body, "outer")
    with stage("S"), hcl.for_(0, 2, name="row"):
        clear(A)
        with hcl.for_(0, 2, tag="tagged"), hcl.for_(0, 2, name="column") as x:
            B[x] += 1
    return B


def test_every_named_stage_becomes_an_attribute():
    schedule = trace(every_kind, 4)
    stages = "B packed B_updated step2 outer tmp one S tagged clear"
    for name in stages.split():
        assert schedule[getattr(every_kind, name)].name == name
    assert (every_kind.never_called.name, every_kind.never_called.x.name) == ("never_called", "x")
    assert isinstance(every_kind.B, hcl.Tensor) and every_kind.A.shape == (4,)


def test_attributes_of_a_stage():
    schedule, kernel = trace(every_kind, 4), every_kind
    assert kernel.outer.tmp is kernel.tmp
    assert kernel.S.row == kernel.S.axis[0] and kernel.S.tagged is kernel.tagged
    assert names([kernel.clear.T, kernel.step2.A, kernel.step2.B]) == ["T", "A", "B"]
    assert schedule[kernel.step2.B].name == "step2"
    assert kernel.step2.B != kernel.B_updated.B
    with raises_here(AttributeError, "has no 'missing'; it has A, B, x"):
        _ = kernel.step2.missing  # here


def test_the_ways_to_name_a_stage_agree():
    schedule = trace(every_kind, 4)
    for handle in (every_kind.B, every_kind.outer, every_kind.clear):
        for alias in (handle._op, handle.op, schedule[handle]):
            assert schedule[alias].op.axis == handle.axis == handle.op.axis


def test_what_is_no_stage_of_a_schedule_is_refused():
    foreign = hcl.compute((2,), lambda x: x)
    schedule = trace(every_kind, 4)
    for unknown in (foreign, "B", None, hcl.placeholder((4,), "B")):
        with raises_here(hcl.APIError, "not a stage"):
            schedule[unknown]  # here


def test_axes_are_own_loops_then_those_inside():
    def kernel(A):
        r, k = hcl.reduce_axis(0, 2, "r"), hcl.reduce_axis(0, 2, "k")

        def body(row, column):
            total = hcl.scalar(0)
            with hcl.for_(0, 2, name="first"):
                total.v += 1
            return total + hcl.sum(A[r, k], axis=[k, r])

        return hcl.compute((2, 2), body, "B"), hcl.compute((2, 2), lambda *at: A[at], "C")

    trace(kernel, (2, 2))
    assert names(kernel.B.axis) == ["row", "column", "first", "k", "r"]
    assert names(kernel.C.axis) == ["i0", "i1"]
    assert (kernel.B.axis[0] == kernel.B.row) is True
    assert (kernel.B.axis[0] == kernel.B.axis[1]) is False


def test_a_tagged_loop_is_its_own_first_axis_and_a_function_keeps_its_loops():
    trace(every_kind, 4)
    assert names(every_kind.tagged.axis) == ["tagged", "column"]
    assert names(every_kind.S.axis) == ["row", "tagged", "column"]
    assert names(every_kind.clear.axis) == ["inside"]


def test_an_updated_placeholder_has_the_loops_of_its_update(target):
    A = hcl.placeholder((4,))
    updated = hcl.update(A, lambda x: A[x] + x)
    schedule = hcl.create_schedule(A)
    schedule[updated].split(updated.axis[0], factor=2)
    assert checked_run(schedule, target, [1] * 4)[0].tolist() == [1, 2, 3, 4]


def test_names_may_repeat_and_hold_any_character(target):
    def kernel(A):
        for name in ("A", "A", "layer.1", "a b-c/d", "for", 'é"\n'):
            A = hcl.compute(A.shape, lambda x: A[x] * 2 + 1, name)
        return A

    assert result(kernel, target, [0, 1]) == [63, 127]
    assert getattr(kernel, "layer.1").name == "layer.1"


def test_generated_names_differ():
    tensors = [hcl.placeholder((1,)), hcl.placeholder((1,)), hcl.scalar(), hcl.scalar()]
    assert len(set(names(tensors))) == 4


def test_a_repeated_name_goes_to_the_outermost_stage_then_the_last():
    made = []

    def kernel(A):
        with stage("S"):
            made.extend(hcl.compute((2,), lambda x: A[x], "A") for _ in range(2))
            hcl.mutate((2,), lambda _: hcl.scalar(0, "A"))

    trace(kernel, 2)
    assert kernel.A is kernel.S.A is made[1]


def test_handles_work_on_earlier_and_later_schedules():
    earlier = trace(every_kind, 4)
    trace(every_kind, 4)
    tmp, S, clear = every_kind.outer.tmp, every_kind.S, every_kind.clear
    for schedule in (earlier, trace(every_kind, 4)):
        schedule[tmp].split(tmp.axis[0], factor=2)
        schedule[S].unroll(S.row)
        schedule[clear].pipeline(clear.inside)
        loops = schedule.module.loops.values()
        assert [loop.name for loop in loops if loop.hints] == ["row", "inside"]
        assert "x.inner" in names(loops)


def diamond(A, Out):
    B = hcl.compute(A.shape, lambda x: A[x] + 1, "B")
    with stage("S"):
        C = hcl.compute(A.shape, lambda x: A[x] + B[x], "C")
        hcl.update(B, lambda x: C[x], "U")
    hcl.update(Out, lambda x: B[x] + C[x], "last")


def test_input_stages_are_the_last_writers():
    A, Out = hcl.placeholder((2,), "A"), hcl.placeholder((2,), "Out")
    hcl.create_schedule([A, Out], diamond)
    assert diamond.B.input_stages == {A.first_update}
    assert diamond.S.C.input_stages == diamond.S.input_stages == {A.first_update, diamond.B}
    assert diamond.U.input_stages == {diamond.C, diamond.B}
    assert diamond.last.input_stages == {diamond.S, Out.first_update}


def test_the_graph_lists_what_each_stage_reads():
    graph = trace(diamond, 2, 2).DataflowGraph
    assert names(graph.node_map["C"].parents) == ["A", "B"]
    assert names(graph.node_map["U"].parents) == ["C", "B"]
    assert names(graph.leaves) == ["U", "last"]


def test_a_schedule_prints():
    schedule = trace(diamond, 2, 2)
    for form in (schedule.ast, schedule.module, schedule.device_module):
        assert "last" in str(form)


def test_match_lists_stages_by_name():
    schedule = trace(every_kind, 4)
    assert names(hcl.match(every_kind, "B")) == ["B", "B_updated"]
    assert names(hcl.match(schedule, r"\w+\d$")) == ["step2"]
    assert hcl.match(every_kind.outer, "t") == [every_kind.tmp]
    with pytest.raises(hcl.APIError, match="not a regular expression"):
        hcl.match(every_kind, "(")
    with pytest.raises(hcl.APIError, match="has no stages"):
        hcl.match(names, "B")
