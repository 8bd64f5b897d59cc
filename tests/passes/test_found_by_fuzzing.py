"""One small case for each kind of fault that the schedule fuzzer has found."""

from contextlib import nullcontext

import numpy as np
import pytest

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


@pytest.mark.parametrize("is_in_place", [True, False])
def test_a_stage_computed_at_a_loop_that_breaks_loses_no_element(is_in_place):
    def kernel(A, C):
        B = hcl.compute((6,), lambda x: A[x] * 2, "B")
        with hcl.for_(0, 6, tag="search") as i:
            (A if is_in_place else C)[i] = B[i] + 1
            with hcl.if_(i == 2):
                hcl.break_()
        return B

    s, data = hcl.create_schedule([hcl.placeholder((6,)) for _ in "AC"], kernel), draw(6)
    with pytest.raises(hcl.ScheduleError, match="is skipped") if is_in_place else nullcontext():
        s[kernel.B].compute_at(s[kernel.search], 0)
    A, C, B = run(s, "interpreter", data, data)
    assert (A if is_in_place else C).tolist() == [*(2 * data[:3] + 1), *data[3:]]
    assert np.array_equal(B, 2 * data)
