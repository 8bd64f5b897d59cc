"""The text form and the verifier's rules for tasks, shared memories and timing statements."""

import pytest

import hcl
from hcl.ir.stmt import Request, Spend
from hcl.ir.walk import walk
from hcl.passes.fpga.timing.control import analyse_timing
from hcl.targets.fpga import load_costs

HEAD = 'hcl 2\nmodule "m" next @99 placed\nparam A@1: int8[4] in port\n'
ARRAY = "alloc B@2: int8[4] in bram "
WRITE = "{ B@2[0] = 1:int8 }"


@pytest.mark.parametrize(
    "body, message",
    [
        (f"{ARRAY} stage a@3 task {WRITE} A@1[0] = 1:int8", "nothing else but declarations"),
        (f"{ARRAY} stage a@3 task {WRITE} stage b@4 task {WRITE}", "more than one stage writes B"),
        ("for i@3 in range(0, 2) pipeline(1) { stage a@4 task { } }", "cannot hold tasks"),
        ("for i@3 in range(0, 2) flush { }", "for a pipelined loop"),
        (f"{ARRAY} alloc C@3: int8[5] in bram shares B@2", "cannot share the memory of B"),
        ("alloc C@3: int8[4] in bram shares B@2", "not in scope"),
        ("alloc C@3: int8[4] in lutram write_ports 2", "write ports"),
        ("spend(1, 0, 0, 0, 1) iterates i@3", "not inside @3"),
        ("spend(1, 0, 0, 0, 0)", "at least 1"),
    ],
)
def test_a_broken_plan_is_refused(body, message):
    with pytest.raises(hcl.IRError, match=message):
        hcl.parse(f"{HEAD}device {{ {body} }}\nend")


@pytest.mark.parametrize("body", ["stage a@3 task { }", 'request("port", 1)'])
def test_the_host_has_no_tasks_and_no_timing(body):
    with pytest.raises(hcl.IRError, match="the device"):
        hcl.parse(f"{HEAD}{body}\nend")


def test_lanes_that_no_back_end_builds_are_not_ignored():
    with pytest.raises(hcl.HCLError, match="A has 4 lanes"):
        hcl.build(hcl.parse(HEAD.replace("port", "port lanes 4") + "end"), "vhls")


def test_a_timed_module_parses_back_and_builds():
    board, A = hcl.Platform.aws_f1, hcl.placeholder((16,), "A")
    B = hcl.compute((8,), lambda i: A[2 * i] + 1, "B")
    s = hcl.create_schedule([A, C := hcl.compute((8,), lambda i: B[i] * 2, "C")])
    s[B].pipeline(0)
    s.to(A, board.xcel).to(C, board.host).to(B, s[C])
    timed = analyse_timing(hcl.lower(s), load_costs(None, None)).module
    assert {Spend, Request} <= set(map(type, walk(timed.body)))
    assert hcl.parse(str(timed)) == timed
    for target in ("cpu", "fpga-sim", "interpreter"):
        hcl.verify(timed, target=target)


def test_a_task_may_use_a_copy_whose_origin_is_out_of_scope():
    copy = "alloc B@2: int8[4] kind copy of T@5 in bram"
    hcl.parse(f"{HEAD}device {{ {copy} stage a@3 task {WRITE} }} alloc T@5: int8[4] in host end")
