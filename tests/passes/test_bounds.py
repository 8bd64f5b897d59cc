import pytest

import hcl
from tests.support import run


def lowered_text(formula, index_type="int32"):
    A, P = hcl.placeholder((8,), "A"), hcl.placeholder((8,), "P", index_type)
    s = hcl.create_schedule([A, P], lambda A, P: hcl.compute((8,), lambda i: formula(A, P, i)))
    return str(hcl.lower(s))


def test_a_proven_index_has_no_check():
    assert "checked" not in lowered_text(lambda A, P, i: hcl.select(i > 0, A[i - 1], 0))
    assert "checked" not in lowered_text(lambda A, P, i: A[P[i]], "uint3")
    assert "checked" in lowered_text(lambda A, P, i: A[P[i]], "uint4")


def test_a_certain_fault_is_refused_with_its_iteration():
    with pytest.raises(hcl.BoundsError, match=r"A\[i \+ 1\] is out of range at i=7: index 8"):
        lowered_text(lambda A, P, i: A[i + 1])


@pytest.mark.parametrize("hint", [None, "vectorize", "parallel", "reuse"])
def test_an_uncertain_one_is_checked_under_any_schedule(hint, target):
    A, P = hcl.placeholder((8,), "A"), hcl.placeholder((8,), "P")
    B = hcl.compute((8,), lambda i: hcl.select(P[i] > 0, A[i] + A[i + 1], 0), "B")
    s = hcl.create_schedule([A, P, B])
    if hint == "reuse":
        s.reuse_at(A, s[B], 0)
    elif hint:
        getattr(s[B], hint)(0)
    assert run(s, target, range(8), [1] * 7 + [0])[2].tolist() == [1, 3, 5, 7, 9, 11, 13, 0]
    with pytest.raises(hcl.BoundsError, match="index 8 is out of range for A") as error:
        run(s, target, range(8), [1] * 8)
    assert "A[i + 1]" in error.value.loc.text()
