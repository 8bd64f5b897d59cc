"""Parameters that carry their own arrays, as a network's weights do."""

from dataclasses import replace

import numpy as np
import pytest

import hcl
from hcl.lang.program import trace_program

WEIGHTS = np.arange(24, dtype=np.int32).reshape(1, 2, 3, 4)


def scaled():
    def program(A, B, W):
        hcl.update(B, lambda *at: A[at] * W[at], "product")

    traced = trace_program([hcl.placeholder(WEIGHTS.shape, name) for name in "ABW"], program, "")
    *free, weights = traced.module.params
    module = replace(traced.module, params=(*free, replace(weights, bound=WEIGHTS)))
    return hcl.Schedule(replace(traced, module=module))


@pytest.mark.parametrize("reformed", [False, True])
def test_a_call_leaves_out_bound_parameters(target, reformed):
    s, out = scaled(), np.empty_like(WEIGHTS)
    if reformed:
        s.reform(s.tensor("W"), "nhwc")
    hcl.build(s, target)(np.full_like(WEIGHTS, 3), out)
    assert np.array_equal(out, 3 * WEIGHTS)
    hcl.verify(s, target)


def test_the_text_has_a_plain_parameter_in_its_place():
    module, out = hcl.lower(scaled()), np.empty_like(WEIGHTS)
    parsed = hcl.parse(str(module))
    assert parsed == module
    hcl.build(module)(WEIGHTS, out)
    assert np.array_equal(out, WEIGHTS**2)
    hcl.build(parsed)(WEIGHTS, out, WEIGHTS + 1)
    assert np.array_equal(out, WEIGHTS * (WEIGHTS + 1))
    with pytest.raises(hcl.APIError, match=r"takes 2 arguments \(A, B\), not 1"):
        hcl.build(module)(out)
