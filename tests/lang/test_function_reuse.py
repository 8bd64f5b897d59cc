"""A `def_` is traced, lowered and printed once for each signature, and never reused wrongly."""

import itertools
import json
import re
import types

import numpy as np
import pytest

import hcl
from hcl.ir.walk import walk
from hcl.passes.lower.calls import inline_calls
from tests.lang.kernels import checked_run, final_values, raises_here, result, trace

GAIN = 1


def chain(calls, traces, size=16):
    """A chain of layers, each of which returns a tensor."""

    @hcl.def_()
    def layer(T):
        traces.append("layer")
        scaled = hcl.compute(T.shape, lambda x: T[x] * 7919 + x, "scaled")
        return hcl.compute(T.shape, lambda x: scaled[size - 1 - x] >> 3, "out")

    def kernel(A, B):
        tensor = A
        for _ in range(calls):
            tensor = layer(tensor)
        hcl.update(B, lambda x: tensor[x], "copy")

    return trace(kernel, size, size), kernel


def chained(values, calls):
    for _ in range(calls):
        values = (values * np.int32(7919) + np.arange(len(values), dtype=np.int32))[::-1] >> 3
    return values.tolist()


def test_fifty_calls_trace_the_body_once(target):
    schedule, _ = chain(50, traces := [])
    assert traces == ["layer"]
    data = np.arange(16, dtype=np.int32)
    assert checked_run(schedule, target, data, data)[1].tolist() == chained(data, 50)


@pytest.mark.parametrize(("lowered_for", "added"), [("cpu", 2), ("ir", 3)])
def test_each_call_adds_only_its_tensors_to_the_lowered_ir(lowered_for, added):
    def size(calls):
        scopes = hcl.lower(chain(calls, [])[0], lowered_for).scopes
        return sum(1 for scope in scopes for _ in walk(scope.body))

    # The call, and the tensor that it returns. In hardware, the caller passes the other RAM too.
    assert size(50) <= size(1) + added * 50


@pytest.mark.parametrize("text", ["vhls", "mlir", "llvm-ir", "ir"])
@pytest.mark.parametrize("schedules", [None, "pipeline", "outline", "buffers"])
def test_the_body_is_printed_once(text, schedules):
    def copies(calls):
        schedule, kernel = chain(calls, [])
        if schedules == "pipeline":
            schedule[kernel.scaled].pipeline(schedule[kernel.scaled].split(0, factor=4)[1])
        elif schedules == "outline":
            schedule[kernel.layer].outline()
        elif schedules == "buffers":
            schedule.partition(kernel.A)
            schedule.buffer_at(
                kernel.B, schedule[kernel.copy], schedule[kernel.copy].split(0, 4)[0]
            )
        return hcl.build(schedule, text).count("7919")

    assert copies(50) == copies(1) > 0


@pytest.mark.parametrize("text", ["vhls", "mlir"])
def test_an_outlined_function_is_printed_once_under_any_schedule(text):
    schedule, kernel = chain(5, [])
    schedule.to(kernel.A, hcl.Platform.aws_f1.xcel)
    schedule.to(kernel.B, hcl.Platform.aws_f1.host)
    schedule[kernel.layer].outline()
    assert hcl.build(schedule, text).count("7919") == hcl.build(chain(1, [])[0], text).count("7919")


def test_rows_share_a_body_and_other_signatures_do_not(target):
    traces = 0

    @hcl.def_()
    def add(T, amount):
        nonlocal traces
        traces += 1
        with hcl.for_(0, len(T)) as x:
            T[x] += amount

    def rows(A, B):
        for row in range(3):
            add(A[row], B[0])
        with hcl.for_(0, 2) as y:
            add(A[y], B[1])

    def kernel(A, B):
        rows(A, B)
        add(B, B[0])
        add(B, 100)
        add(B, 100)

    trace(rows, (3, 2), 2)
    assert traces == 1
    a, b = final_values(kernel, target, np.zeros((3, 2)), [1, 10])
    assert traces == 1 + 3
    assert (a.tolist(), b.tolist()) == ([[11, 11], [11, 11], [1, 1]], [202, 211])


def test_a_tensor_may_be_passed_twice_or_passed_and_captured(target):
    def kernel(A, B):
        @hcl.def_()
        def shift(source, dest):
            with hcl.for_(1, 3) as x:
                dest[x] = source[x - 1] + A[0]

        C = hcl.copy(B, "C")
        for source, dest in [(A, B), (C, B), (B, B), (C, C), (B, A), (B, C), (C, B)]:
            shift(source, dest)
        return C

    expected = {"A": [1, 2, 3], "B": [10, 20, 30], "C": [10, 20, 30]}
    for source, dest in ["AB", "CB", "BB", "CC", "BA", "BC", "CB"]:
        for x in (1, 2):
            expected[dest][x] = expected[source][x - 1] + expected["A"][0]
    values = final_values(kernel, target, [1, 2, 3], [10, 20, 30])
    assert [each.tolist() for each in values] == list(expected.values())


def _global():
    def change():
        globals()["GAIN"] += 1

    globals()["GAIN"] = 1
    return lambda: GAIN, change


def _cell():
    gain = 1

    def change():
        nonlocal gain
        gain += 1

    return lambda: gain, change


def _nested_container():
    table = {"gains": [[1]]}
    return lambda: table["gains"][0][0], lambda: table["gains"][0].insert(
        0, len(table["gains"][0]) + 1
    )


def _array():
    gains = np.ones(2000, np.int32)
    return lambda: int(gains[1000]), lambda: np.add.at(gains, 1000, 1)


def _attribute(holder):
    holder.gain = 1
    return lambda: holder.gain, lambda: setattr(holder, "gain", holder.gain + 1)


def _iterator():
    gains = itertools.count(1)
    return lambda: next(gains), lambda: None


def _own_counter():
    count = [0]

    def gain():
        count[0] += 1
        return count[0]

    return gain, lambda: None


def _own_log():
    log = []
    return lambda: log.append(None) or len(log), lambda: None


_STATES = {
    **{make.__name__: make for make in (_global, _cell, _nested_container, _array, _iterator)},
    **{make.__name__: make for make in (_own_counter, _own_log)},
    "object": lambda: _attribute(types.SimpleNamespace()),
    "class": lambda: _attribute(type("Settings", (), {})),
    "module": lambda: _attribute(types.ModuleType("settings")),
    "function": lambda: _attribute(lambda: None),
    "def_": lambda: _attribute(hcl.def_()(lambda: None)),
    "tensor": lambda: _attribute(hcl.placeholder((2,))),
    "exec's class": lambda: _attribute(eval("type('Settings', (), {'__module__': 'builtins'})")),
}


@pytest.mark.parametrize("state", _STATES)
def test_a_body_whose_closure_changed_is_traced_again(state):
    gain, change = _STATES[state]()

    @hcl.def_()
    def append_digit(T):
        T[0] = T[0] * 10 + gain()

    def kernel(A):
        for _ in range(3):
            append_digit(A)
            change()

    assert result(kernel, "interpreter", [0]) == [123]


def _count_that_the_program_reads():
    count = 0

    def run(T):
        nonlocal count
        count += 1

    return run, lambda: None, lambda: min(count, 9)


def _list_that_the_program_reads():
    log = []
    return lambda T: log.append(None), lambda: None, lambda: len(log)


def _entry_that_the_caller_resets():
    state = {}
    return lambda T: state.update(seen=3), state.clear, lambda: state["seen"]


def _queue_that_the_caller_refills():
    queue = []
    return lambda T: queue.pop(), lambda: queue.append(None), lambda: 3 + len(queue)


def _global_that_the_caller_resets():
    def run(T):
        global GAIN
        GAIN = 3

    return run, lambda: globals().update(GAIN=0), lambda: GAIN


@pytest.mark.parametrize(
    "state",
    [
        _count_that_the_program_reads,
        _list_that_the_program_reads,
        _entry_that_the_caller_resets,
        _queue_that_the_caller_refills,
        _global_that_the_caller_resets,
    ],
)
def test_a_change_that_the_program_can_see_is_made_by_every_call(state):
    change, prepare, read = state()

    @hcl.def_()
    def step(T):
        change(T)
        T[0] += 1

    def kernel(A):
        for _ in range(3):
            prepare()
            step(A)
        A[1] = read()

    assert result(kernel, "interpreter", [0, 0]) == [3, 3]


def test_every_call_appends_its_own_tensor():
    made = []

    @hcl.def_()
    def double(T):
        made.append(out := hcl.compute((2,), lambda x: T[x] * 2, "out"))
        return out

    trace(lambda A: double(double(double(A))), 2)
    assert len(made) == 3


def test_a_program_at_top_level_may_count_its_traces_afterwards():
    traces = []

    @hcl.def_()
    def double(T):
        traces.append(None)
        hcl.update(T, lambda x: T[x] * 2, "doubled")

    A = hcl.placeholder((2,), "A")
    double(A)
    double(A)
    hcl.create_schedule([A])
    assert len(traces) == 1


def test_random_numbers_and_keywords_are_not_reused():
    @hcl.def_()
    def draw(T):
        T[0] = T[0] * 100 + np.random.randint(100)

    @hcl.def_()
    def digit(T, *, value):
        T[1] = T[1] * 10 + value[0]

    def kernel(A):
        np.random.seed(0)
        for value in (1, 2):
            draw(A)
            digit(A, value=[value])

    first, second = np.random.RandomState(0).randint(100, size=2)
    assert result(kernel, "interpreter", [0, 0]) == [first * 100 + second, 12]


def test_a_body_that_is_traced_again_is_still_lowered_once():
    settings = types.SimpleNamespace(gain=7919)

    @hcl.def_()
    def scale(T):
        hcl.update(T, lambda x: T[x] * settings.gain)

    def kernel(A, B):
        for tensor in (A, B) * 5:
            scale(tensor)

    assert str(hcl.lower(trace(kernel, 4, 4), "cpu")).count("7919") == 1
    # Unnamed stages take their names from each call's tensor.
    assert (kernel.A_updated.name, kernel.B_updated.name) == ("A_updated", "B_updated")


def test_a_body_may_use_a_reduction_axis_from_outside(target):
    def kernel(A):
        r = hcl.reduce_axis(0, 3)

        @hcl.def_()
        def total(T):
            return hcl.sum(T[r], axis=r)

        A[0] = total(A)
        A[1] = total(A)

    assert result(kernel, target, [1, 2, 3]) == [6, 11, 3]


def test_an_index_that_only_the_callers_guard_is_no_error(target):
    @hcl.def_()
    def following(T, x):
        return T[x + 1]

    def kernel(A):
        B = hcl.compute((3,), lambda x: hcl.select(x < 2, following(A, x), 0))
        return hcl.compute((3,), lambda x: hcl.select(x < 2, following(B, x), 9))

    assert result(kernel, target, [1, 2, 3]) == [3, 0, 9]


def test_a_fault_in_a_function_stops_its_callers(target, capsys):
    @hcl.def_()
    def follow(T):
        T[0] = T[T[0]]  # here

    @hcl.def_()
    def twice(T):
        follow(T)
        follow(T)
        hcl.print(T[0], "%d ")

    def kernel(A):
        for _ in range(3):
            twice(A)

    with raises_here(hcl.BoundsError, "index 9 is out of range"):
        result(kernel, target, [1, 2, 3, 9])
    assert re.fullmatch("(3 )+", capsys.readouterr().out)


def test_a_store_before_a_call_that_writes_part_of_a_tensor_is_kept(target):
    @hcl.def_()
    def mark(T):
        T[1] = 5

    def kernel(A, B):
        for tensor in (A, B):
            hcl.update(tensor, lambda x: x + 7)
            mark(tensor)

    assert result(kernel, target, [0, 0], [0, 0]) == [7, 5]


def test_each_call_has_its_place_in_the_stage_graph():
    schedule, kernel = chain(3, [])
    last = kernel.out
    assert last.input_stages == {kernel.scaled}
    assert [each.name for each in kernel.scaled.input_stages] == ["layer"]
    assert len(hcl.match(schedule, "scaled")) == 3


def test_a_schedule_of_version_1_counts_the_tensors_of_every_call(tmp_path, target):
    """The calls are as version 1 saved them, when each call had its own `tmp` and `W`."""

    def kernel(A):
        @hcl.def_()
        def smooth(T):
            W = hcl.const_tensor([1, 2], "W")
            tmp = hcl.compute((7,), lambda x: T[x] * W[0] + T[x + 1] * W[1], "tmp")
            hcl.update(T, lambda x: tmp[x // 2], "spread")

        smooth(A)
        smooth(A)
        W = hcl.const_tensor([3, 4, 5, 6], "W")
        tmp = hcl.compute((8,), lambda x: A[x] * W[x % 4], "tmp")
        hcl.update(A, lambda x: tmp[7 - x], "reverse")

    spread = {"stage": "spread", "index": 0}
    calls = [
        {"call": "split", "arguments": [{"axis": 0, "of": spread}, 2], "on": spread},
        {"call": "partition", "arguments": [{"tensor": "tmp", "index": 2}]},
        {"call": "partition", "arguments": [{"tensor": "W", "index": 2}]},
    ]
    path = tmp_path / "schedule.json"
    path.write_text(json.dumps({"format": "hcl-schedule", "version": 1, "calls": calls}))
    schedule = trace(kernel, 8).replay(path)
    assert sorted(b.banks for b in hcl.lower(schedule).buffers.values() if b.banking) == [4, 8]
    assert [each.name for each in inline_calls(schedule.module).loops.values()].count(
        "x.inner"
    ) == 2
    expected = checked_run(trace(kernel, 8), "interpreter", np.arange(8))
    assert checked_run(schedule, target, np.arange(8))[0].tolist() == expected[0].tolist()


def test_one_tensor_cannot_be_replaced_by_that_of_each_call():
    schedule, kernel = chain(2, [])
    with raises_here(hcl.ScheduleError, "one tensor with several"):
        schedule.replace(kernel.B, kernel.scaled)  # here


def test_an_output_that_a_function_fills_before_reading_may_start_with_anything(target):
    @hcl.def_()
    def fill(T):
        hcl.update(T, lambda x: x, "first")
        hcl.update(T, lambda x: T[x] + 1, "second")

    def kernel(A):
        fill(A)
        fill(A)

    built = hcl.build(hcl.create_schedule([hcl.placeholder((4,), "A", "uint3")], kernel), target)
    built(out := np.full(4, 255, np.uint8))
    assert out.tolist() == [1, 2, 3, 4]


def test_autoschedule_takes_and_keeps_the_handles_of_a_scheduled_function():
    schedule, kernel = chain(3, [], 64)
    _, inner = schedule[kernel.scaled].split(0, factor=4)
    planned = hcl.autoschedule(schedule, "cpu")
    planned[kernel.scaled].unroll(inner)
    data = np.arange(64, dtype=np.int32)
    assert checked_run(planned, "cpu", data, data)[1].tolist() == chained(data, 3)


def test_a_function_runs_its_parallel_loop_and_large_locals_at_each_call():
    schedule, kernel = chain(3, [], 1 << 17)
    schedule[kernel.scaled].parallel(0)
    assert hcl.lower(schedule, "cpu").functions
    data = np.arange(1 << 17, dtype=np.int32)
    assert checked_run(schedule, "cpu", data, data)[1].tolist() == chained(data, 3)
