"""A reuse buffer finds its tensor by id, whatever has been copied, moved or rebuilt."""

import copy
import itertools
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest

import hcl
from hcl.ir.stmt import OnDevice, Stage
from tests.support import draw, reads, rows

CALLS = ("reuse", "partition", "in", "out")
ORDERS = [o for o in itertools.permutations(CALLS) if o.index("reuse") < o.index("partition")]


def offloaded_blur(order=CALLS, scope=None):
    hcl.init()
    A, B, C = (hcl.placeholder((10, 32), name) for name in "ABC")
    with scope() if scope else np.errstate():
        D = hcl.compute(A.shape, lambda y, x: A[y, x] + B[y, x], "D")
        E = hcl.compute(C.shape, lambda y, x: C[y, x] * D[y, x], "E")
    F = hcl.compute((10, 30), lambda y, x: E[y, x] + E[y, x + 1] + E[y, x + 2], "F")
    s, board, made = hcl.create_schedule([A, B, C, D, E, F]), hcl.Platform.aws_f1, []
    calls = {
        "reuse": lambda: made.append(s.reuse_at(E, s[F], F.axis[1])),
        "partition": lambda: s.partition(made[0], hcl.Partition.Block),
        "in": lambda: s.to([A, B, C], board.xcel),
        "out": lambda: s.to(E, board.host),
    }
    for call in order:
        calls[call]()
    return s


def without_ids(module):
    """The text, with ids renumbered in the order that they appear."""
    numbers = {}
    return re.sub(r"@(\d+)", lambda m: f"@{numbers.setdefault(m[1], len(numbers))}", str(module))


def check_values_and_reads(program):
    a, b, c = (draw(10, 32, seed=seed) for seed in range(3))
    e = c * (a + b)
    for target in ("interpreter", "cpu", "fpga-sim"):
        built = hcl.build(program, target=target)
        outputs = np.zeros_like(a), np.zeros_like(a), np.zeros((10, 30), np.int32)
        built(a, b, c, *outputs)
        for got, want in zip(outputs, (a + b, e, e[:, :-2] + e[:, 1:-1] + e[:, 2:]), strict=True):
            np.testing.assert_array_equal(got, want)
    assert rows(built, "buffers", origin="E", space="host", kind="tensor")[0]["reads"] == 320
    return {name: reads(built, name) for name in "ABCDEF"}


@pytest.mark.parametrize("order", ORDERS, ids="-".join)
def test_every_order_of_calls_lowers_to_one_text(order):
    assert without_ids(hcl.lower(offloaded_blur(order))) == without_ids(hcl.lower(offloaded_blur()))


@pytest.mark.parametrize(
    "remake",
    [lambda m: pickle.loads(pickle.dumps(m)), copy.deepcopy, lambda m: hcl.parse(str(m))],
    ids=["pickled", "deep-copied", "parsed"],
)
def test_a_remade_module_lowers_to_the_same_text(remake):
    module = offloaded_blur().module
    remade = remake(module)
    assert remade is not module
    assert str(hcl.lower(remade)) == str(hcl.lower(module))
    check_values_and_reads(remade)


@pytest.mark.parametrize("remake", [lambda s: pickle.loads(pickle.dumps(s)), copy.deepcopy])
def test_a_remade_schedule_takes_the_remaining_calls(remake):
    s = remake(offloaded_blur(["in", "out"]))
    s.partition(s.reuse_at(s.tensor("E"), s.stage("F"), 1), hcl.Partition.Block)
    assert without_ids(hcl.lower(s)) == without_ids(hcl.lower(offloaded_blur()))


@pytest.mark.parametrize("wrapper", ["stage", "device", "both"])
def test_wrapping_the_device_stages_changes_neither_values_nor_reads(wrapper):
    module = offloaded_blur().module
    *device_stages, host_stage = module.body
    body = tuple(device_stages)
    if wrapper != "device":
        body = (Stage(module.next_id, "scope", body),)
    if wrapper != "stage":
        body = (OnDevice(body),)
    wrapped = replace(module, body=(*body, host_stage), next_id=module.next_id + 1)
    assert check_values_and_reads(wrapped) == check_values_and_reads(module)


def test_wrapping_them_in_the_program_changes_nothing_either():
    with pytest.warns(DeprecationWarning, match="deprecated"):
        wrapped = offloaded_blur(scope=lambda: hcl.Stage("scope"))
    assert check_values_and_reads(wrapped) == check_values_and_reads(offloaded_blur())


def test_lowering_is_repeatable_and_its_result_is_final():
    s = offloaded_blur()
    lowered = hcl.lower(s)
    assert hcl.lower(s) == lowered
    assert hcl.lower(lowered) == lowered
    assert "the partition of E.reuse has no effect: it is not on the chip" in lowered.notes
