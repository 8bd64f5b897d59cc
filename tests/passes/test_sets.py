import islpy as isl

from hcl.passes.analysis import sets


def test_limits_ignore_a_part_with_no_integer_point():
    empty = "exists (a, b: 3a <= x <= 3a + 1 and 1 <= 5b - 5a + 0x <= 4)"
    with sets.budget("test"):
        points = isl.Set(f"[x] -> {{ : ({empty}) or 5 <= x <= 7 }}")
        assert sets.limits(points, sets.unknown("x")) == (5, 7)
        assert sets.example(points) == {"x": 5}


def test_the_first_point_is_found_where_isls_own_search_fails(monkeypatch):
    def fail(_):
        raise isl.Error("affine expression involves some of the domain dimensions")

    with sets.budget("test"):
        points = isl.Set("[n, a, b] -> { : 0 <= n < 5 and n <= a + b <= 6 and 0 <= a, b <= 3 }")
        want = [sets.first(points, ["a", "b"], backwards=each) for each in (False, True)]
        monkeypatch.setattr(isl.Set, "lexmin", fail)
        monkeypatch.setattr(isl.Set, "lexmax", fail)
        for backwards in (False, True):
            assert sets.first(points, ["a", "b"], backwards=backwards).is_equal(want[backwards])
