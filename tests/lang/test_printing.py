"""`print` and `assert_`."""

import subprocess
import sys

import numpy as np
import pytest

import hcl
from tests.lang.kernels import final_values, raises_here, result, trace


@pytest.fixture
def printed(target, capfd):
    def output(kernel, *arrays):
        final_values(kernel, target, *arrays)
        return capfd.readouterr().out

    return output


def test_values_without_a_format(printed):
    def kernel(A):
        hcl.print(5)
        hcl.print(A[0] - 10)
        hcl.print((2.5, hcl.cast("fixed8_2", 1.25), hcl.scalar(4)))
        hcl.print([])
        hcl.print(hcl.cast("uint100", 2**99))

    assert printed(kernel, [3]) == f"5 \n-7 \n2.500 \n1.250 \n4 \n{2**99} \n"


def test_formats_are_printfs(printed):
    def kernel(A):
        hcl.print((A[0], A[0], A[1]), "%d|% d|%4d|")
        hcl.print([A[0] / 2.0, 1, 2], format_str="%.4f|")
        hcl.print((), "100%%|")
        hcl.print(0, "text|")
        hcl.print((255, A[1], 65, 2**40), format="%#06x %u %c %lld %s")

    expected = f"3| 3|  -1|1.5000|100%|text|0x00ff {2**32 - 1} A {2**40} %s"
    assert printed(kernel, [3, -1]) == expected


def test_a_value_is_converted_to_what_its_field_asks_for(printed):
    def kernel(A):
        hcl.print((A[0], 2.75, hcl.cast("fixed8_2", -1.25), float("inf")), "%.1f %d %d %d")

    assert printed(kernel, [3]) == "3.0 2 -2 inf"


def test_tensors_and_views_ignore_the_format(printed):
    def kernel(A):
        hcl.print(A, "ignored %d")
        hcl.print([A[1], hcl.const_tensor([0.5, 1], dtype="float32")], "ignored %d")
        hcl.print(hcl.scalar(7))

    assert printed(kernel, [[1, 2], [3, 4]]) == "[[1, 2],\n[3, 4]]\n[3, 4]\n[0.500, 1.000]\n[7]\n"


def test_printing_a_tensor_adds_no_axis():
    def kernel(A):
        hcl.mutate((2,), lambda x: hcl.print(A), "M")

    trace(kernel, 3)
    assert [axis.name for axis in kernel.M.axis] == ["x"]


def test_prints_follow_control_flow(printed):
    def kernel(A):
        with hcl.for_(0, 4) as i, hcl.if_(A[i] > 0):
            hcl.print(i, "%d,")

    assert printed(kernel, [1, 0, 1, 1]) == "0,2,3,"


def test_output_keeps_its_order_with_pythons_in_a_pipe():
    script = """
import heterocl as hcl
s = hcl.create_schedule([], lambda: hcl.print(1, "module %d\\n"))
for target in ("cpu", "fpga-sim", "interpreter"):
    f = hcl.build(s, target)
    print("before")
    f()
    print("after")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("before\nmodule 1\nafter\n" * 3, "")


def test_a_format_needs_enough_values():
    with raises_here(hcl.APIError, "takes 2 values, and was given 1"):
        hcl.print(1, "%d %d")  # here
    with raises_here(hcl.APIError, "a format is a string"):
        hcl.assert_(True, 3)  # here


def checked_loop(A):
    @hcl.def_([()])
    def check(x):
        hcl.assert_(A[x] > 0, "A[%d] is %d", [x, A[x]])  # here
        hcl.print(x, "%d ok\n")

    hcl.assert_(True)
    with hcl.for_(0, 3) as i:
        check(i)
    hcl.print((), "done\n")


def test_assertions_that_hold_do_nothing(printed):
    assert printed(checked_loop, [1, 1, 1]) == "0 ok\n1 ok\n2 ok\ndone\n"


def test_a_failed_assertion_stops_everything_and_raises(target, capfd):
    built = hcl.build(trace(checked_loop, 3), target)
    with raises_here(hcl.AssertError) as caught:
        built(np.array([1, -4, 1], np.int32))
    assert (caught.value.message, capfd.readouterr().out) == ("A[1] is -4\n", "0 ok\n")
    built(np.ones(3, np.int32))
    assert capfd.readouterr().out.endswith("done\n")


def test_a_failed_assertion_may_print_and_return(printed):
    hcl.init(raise_assert_exception=False)
    assert printed(checked_loop, [1, -4, 1]) == "0 ok\nA[1] is -4\n"
    assert printed(lambda: hcl.assert_(False)) == "assert error\n"


def test_a_quiet_failure_keeps_earlier_stores(target):
    hcl.init(raise_assert_exception=False)

    def kernel(A):
        A[0] = 1
        hcl.assert_(A[1] == 5)
        A[1] = 2

    assert result(kernel, target, [0, 0]) == [1, 0]


def test_the_values_of_a_message_are_evaluated_only_on_failure(target):
    def kernel(A):
        r = hcl.reduce_axis(0, 2)
        hcl.assert_(A[0] == 0, "%d %d", (10 / A[0], hcl.sum(10 / A[r], axis=r)))

    assert result(kernel, target, [0, 0]) == [0, 0]
    with pytest.raises(hcl.AssertError, match="5 15"):
        result(kernel, target, [2, 1])


def test_an_assertion_in_an_unused_stage_still_runs(target):
    def kernel(A):
        def body(x):
            hcl.assert_(A[x] != 0)  # here
            return 0

        hcl.compute(A.shape, body)

    with raises_here(hcl.AssertError):
        result(kernel, target, [1, 0])
