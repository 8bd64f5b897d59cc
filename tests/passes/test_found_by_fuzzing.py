"""One small case for each kind of fault that the schedule fuzzer has found."""

import numpy as np

import hcl
from tests.support import draw, run


def test_a_tagged_loop_is_found_by_its_name():
    def kernel(A):
        with hcl.for_(0, 6) as i:
            A[i] += i

    s = hcl.create_schedule([A := hcl.placeholder((6,))], kernel)
    s.tag(0, "rows")
    s.stage("rows").split(s.stage("rows").axis[0], 4)
    assert hcl.create_schedule([A], kernel).replay(s).module == s.module
    assert np.array_equal(run(s, "cpu", draw(6))[0], draw(6) + np.arange(6))
