"""What is known of a loop's trip count, and the test that a plain nest covers a buffer."""

from itertools import permutations, product

import pytest

from hcl.ir import make
from hcl.ir.expr import Const, Var
from hcl.ir.stmt import For
from hcl.passes.analysis.accesses import covers_buffer
from hcl.passes.analysis.ranges import Ranges
from hcl.support.errors import IRError

ROW = Var(1)


@pytest.mark.parametrize(
    "start, stop, trips",
    [
        (Const(0), ROW, range),
        (ROW, Const(4), lambda i: range(i, 4)),
        (ROW, make.add(ROW, 3), lambda i: range(i, i + 3)),
    ],
)
def test_a_loop_with_varying_bounds_has_a_range_and_no_static_extent(start, stop, trips):
    inner = For(2, "j", start, stop, ())
    counts = [len(trips(i)) for i in range(8)]
    ranges = Ranges((For(1, "i", Const(0), Const(8), (inner,)),))
    assert ranges.extent(inner) == (min(counts), max(counts))
    assert not inner.has_extent(0)
    with pytest.raises(IRError, match="trip count of j"):
        _ = inner.static_extent


def test_a_nest_covers_a_buffer_only_if_it_names_each_element_once():
    choices, covering = (Var(1), Var(2), Const(0)), 0
    for extents, shape in product(product((1, 2, 3), repeat=2), repeat=2):
        loops = [For(n, "i", Const(0), Const(size), ()) for n, size in enumerate(extents, 1)]
        for indices in product(choices, repeat=2):
            named = sorted(
                tuple((*point, 0)[choices.index(index)] for index in indices)
                for point in product(*map(range, extents))
            )
            is_covered = named == list(product(*map(range, shape)))
            if covers_buffer(indices, shape, loops):
                assert is_covered
                covering += 1
            elif indices in permutations(choices[:2]):
                assert not is_covered
    assert covering
