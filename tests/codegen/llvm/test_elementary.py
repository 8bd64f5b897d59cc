"""The inline float32 functions against NumPy's in float64.

HCL_FLOAT_STEP=1 tries every float32.
"""

import math
import os

import numpy as np
import pytest

import hcl
from hcl.codegen.llvm.elementary import FUNCTIONS

STEP, BATCH = int(os.environ.get("HCL_FLOAT_STEP", 40_009)), 1 << 16
SPECIAL = [0.0, -0.0, 1, -1, 8, 1000, 1e10, 0.5, math.pi, 2**20, 2**20 + 1, 88.72, 88.73, -103.9]
SPECIAL += [1e-45, 3.4e38, math.inf, -math.inf, math.nan]
REFERENCES = {name: getattr(np, name, np.vectorize(math.erf)) for name in FUNCTIONS}


def batches():
    yield np.resize(np.array(SPECIAL, np.float32), BATCH)
    yield np.linspace(-6, 6, BATCH, dtype=np.float32)
    for start in range(0, 1 << 32, STEP * BATCH):
        yield (start + STEP * np.arange(BATCH)).astype(np.uint32).view(np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_error_is_half_a_unit_and_vectors_change_no_bit(name):
    hcl.init("float32")
    X = hcl.placeholder((BATCH,))
    lanes = hcl.compute(X.shape, lambda i: getattr(hcl, name)(X[i]))
    single = hcl.compute(X.shape, lambda i: getattr(hcl, name)(X[i]))
    s = hcl.create_schedule([X, lanes, single])
    s[lanes].vectorize(0)
    s[single].unroll(0, 1)
    built, got, again = hcl.build(s), *np.empty((2, BATCH), np.float32)
    for x in batches():
        built(x, got, again)
        np.testing.assert_array_equal(got, again)
        with np.errstate(all="ignore"):
            exact = REFERENCES[name](x.astype(np.float64))
            rounded = exact.astype(np.float32)
        is_finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~is_finite], rounded[~is_finite])
        got_, exact, rounded = got[is_finite], exact[is_finite], rounded[is_finite]
        unit = np.spacing(np.minimum(abs(rounded), np.float32(3e38)))
        assert (abs(got_ - exact) / unit).max(initial=0) < 0.501
        np.testing.assert_array_equal(np.signbit(got_), np.signbit(rounded))
