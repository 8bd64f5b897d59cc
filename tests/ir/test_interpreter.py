import numpy as np
import pytest

import hcl
from hcl.ir.interp.interpreter import Interpreter
from tests.ir.test_text import module_text
from tests.support import draw, run


def test_it_agrees_with_numpy_and_counts_accesses():
    A, B = hcl.placeholder((3, 4), "A", "float32"), hcl.placeholder((4, 2), "B", "float32")
    k = hcl.reduce_axis(0, 4)
    C = hcl.compute((3, 2), lambda i, j: hcl.sum(A[i, k] * B[k, j], axis=k), "C", "float32")
    module = hcl.create_schedule([A, B, C]).module
    a, b, c = (draw(*tensor.shape).astype(np.float32) for tensor in (A, B, C))
    interpreter = Interpreter(module)
    interpreter.run([a, b, c])
    np.testing.assert_array_equal(c, a @ b)
    counts = [(interpreter.reads[p.id], interpreter.writes[p.id]) for p in module.params]
    assert counts == [(24, 0), (24, 0), (0, 6)]


def test_an_unwritten_element_may_be_copied_but_not_used():
    lines = ["alloc T@2: int32[2]", "T@2[0] = T@2[1]", "A@1[0] = T@2[0] + 1:int32"]
    with pytest.raises(hcl.TensorError, match="T is used before it is written") as error:
        run(hcl.parse(module_text(*lines)), "interpreter")
    assert error.value.loc.line == 6


@pytest.mark.parametrize(
    "lines, message",
    [
        (["pop Q@2 to A@1[0]"], "popped while empty"),
        (["push Q@2, 1:int32"] * 2, "pushed more often"),
    ],
)
def test_a_misused_fifo_stops_every_target(lines, message, target):
    with pytest.raises(hcl.BoundsError, match=message):
        run(hcl.parse(module_text("alloc Q@2: int32[1] kind fifo depth 1", *lines)), target)
