"""Copies, dead buffers, shared memory and padding: what is left of them, and the values."""

import tracemalloc

import numpy as np
import pytest

import hcl
from hcl import ops
from hcl.ir.expr import Select
from hcl.ir.walk import all_expressions, variables
from hcl.passes.analysis.accesses import collect_accesses
from hcl.passes.opt.in_place import whole_copies
from tests.ops.calling import floats, schedule_of
from tests.support import draw, rows, run

X, PLACES = floats(5, 7), draw(5, 7, low=0, high=5)


def copies(s, target):
    return len(list(whole_copies(hcl.lower(s, target))))


def allocated(s, target):
    module = hcl.lower(s, target)
    return [b for b in module.buffers.values() if b not in module.params and b.kind == "tensor"]


@pytest.mark.parametrize("target", ["cpu", "fpga-sim"])
@pytest.mark.parametrize(
    "call, count",
    [
        ((ops.scan, X), 0),
        ((lambda x: ops.scan(x, exclusive=True), X), 0),
        ((lambda x, n: ops.scan(x, length=n), X, np.array([3], np.int32)), 0),
        ((ops.scatter, X, 0, PLACES, X), 1),
        ((ops.sort, X), 1),
        ((ops.topk, X, 3), 0),
        ((ops.attention, X, X, X), 0),
        ((lambda *xs: ops.scatter_reduce(*xs, "amax", include_self=False), X, 0, PLACES, X), 1),
        ((ops.scatter_reduce, X, 0, PLACES, X, "mean"), 0),
    ],
)
def test_whole_buffer_copies(target, call, count):
    assert copies(schedule_of(*call)[0], target) == count


@pytest.mark.parametrize("is_read_again", [False, True])
def test_a_scatter_copies_only_a_value_that_is_read_again(target, is_read_again):
    def kernel(A, P):
        doubled = hcl.compute((8,), lambda i: 2 * A[i], "doubled")
        result = ops.scatter(ops.scatter(doubled, 0, P, -1), 0, P, 1, reduce="add")
        return hcl.compute((8,), lambda i: result[i] + doubled[i]) if is_read_again else result

    s = hcl.create_schedule([hcl.placeholder((8,)), hcl.placeholder((3,))], kernel)
    a, p = draw(8), np.array([6, 1, 6])
    want = 2 * a
    want[[1, 6]] = 0, 1
    assert copies(s, target) == is_read_again
    np.testing.assert_equal(run(s, target, a, p), [a, p, want + 2 * a * is_read_again])


def test_a_scheduled_copy_stays():
    def kernel(A, P):
        return ops.scatter(hcl.compute((8,), lambda i: 2 * A[i]), 0, P, -1, name="out")

    s = hcl.create_schedule([hcl.placeholder((8,)), hcl.placeholder((3,))], kernel)
    s[kernel.out].pipeline(0)
    assert copies(s, "fpga-sim") == 1


def test_an_output_holds_no_intermediate_when_an_assertion_stops_the_run(target, capsys):
    def kernel(A, P):
        doubled = hcl.compute((8,), lambda i: 2 * A[i])
        hcl.assert_(P[0] > 0, "stopped")
        return ops.scatter(doubled, 0, P, -1)

    hcl.init(raise_assert_exception=False)
    s = hcl.create_schedule([hcl.placeholder((8,)), hcl.placeholder((1,))], kernel)
    assert not run(s, target, draw(8), [0])[2].any()


def test_a_large_dead_temporary_and_a_dead_scalar_are_not_allocated():
    def kernel(X, Y):
        dead, scale = hcl.compute(X.shape, lambda i, j: 0, "dead"), hcl.scalar(0.5, "scale")
        with hcl.for_(0, len(X)) as i, hcl.for_(0, 1024) as j:
            dead[i][j] += scale.v
            Y[i][j] = X[i][j] * 0.5

    hcl.init(hcl.Float())
    s = hcl.create_schedule([hcl.placeholder((33708, 1024), name) for name in "XY"], kernel)
    assert allocated(s, "cpu") == allocated(s, "fpga-sim") == []
    x, y = np.full((33708, 1024), 3, np.float32), np.empty((33708, 1024), np.float32)
    assert peak_bytes(hcl.build(s), x, y) < 1 << 20
    assert (y == 1.5).all()


def peak_bytes(built, *arrays):
    tracemalloc.start()
    try:
        built(*arrays)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_chain_of_twenty_stages_needs_two_intermediates():
    def kernel(T):
        for step in range(20):
            T = hcl.compute(T.shape, lambda i: T[i] - T[len(T) - 1 - i] // 2 + step)
        return T

    a = want = draw(100_000)
    for step in range(20):
        want = want - want[::-1] // 2 + step
    s, got = hcl.create_schedule([hcl.placeholder(a.shape)], kernel), np.empty_like(a)
    assert peak_bytes(hcl.build(s), a, got) < 2.1 * a.nbytes
    np.testing.assert_array_equal(got, want)


def test_intermediates_of_other_shapes_and_in_functions_share_memory(target):
    def kernel(A):
        @hcl.def_([(4, 6), (4, 6)])
        def turn(source, result):
            flat = hcl.compute((24,), lambda i: source[i // 6, i % 6] + 1)
            hcl.update(result, lambda y, x: flat[23 - 6 * y - x])

        B = hcl.compute((6, 4), lambda y, x: A[x, y])
        hcl.update(A, lambda y, x: B[5 - x, y])
        turn(A, A)
        turn(A, A)

    s, a = hcl.create_schedule([hcl.placeholder((4, 6))], kernel), draw(4, 6)
    assert [buffer.size for buffer in allocated(s, "cpu")] == [24]
    np.testing.assert_array_equal(run(s, target, a)[0], a[:, ::-1] + 2)


def padded_stencil(mode, size=(5, 19)):
    def kernel(A):
        shifted = hcl.compute(A.shape, lambda y, x: A[y, x] + 1, "shifted")
        padded = ops.pad(shifted, (3, 3, 3, 3), mode, name="padded")
        shape = (size[0] + 2, size[1] + 1)
        return hcl.compute(shape, lambda y, x: padded[y, x] - 3 * padded[y + 4, x + 5], "out")

    a = draw(*size)
    p = np.pad(a + 1, 3, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))
    want = p[:-4, :-5] - 3 * p[4:, 5:]
    return hcl.create_schedule([hcl.placeholder(size)], kernel), kernel, a, want


@pytest.mark.parametrize(
    "mode, tile",
    [("constant", 1), ("constant", 8), ("reflect", 2), ("replicate", 2), ("circular", None)],
)
def test_no_padded_copy_exists_whatever_the_tile(target, mode, tile):
    s, kernel, a, want = padded_stencil(mode)
    if tile:
        _, _, column, lane = s[kernel.out].tile(0, 1, tile, tile)
        s[kernel.out].vectorize(lane)
        s[kernel.shifted].compute_at(s[kernel.out], column)
    assert {buffer.name for buffer in allocated(s, target)} == {"shifted"}
    np.testing.assert_array_equal(run(s, target, a)[1], want)


@pytest.mark.parametrize(
    "keep",
    [
        lambda s, k: s[k.padded].compute_root(),
        lambda s, k: s[k.padded].pipeline(1),
        lambda s, k: s.reuse_at(k.padded, s[k.out], 0),
        lambda s, k: s.to(k.shifted, hcl.Platform.aws_f1.xcel),
    ],
)
def test_padding_that_the_schedule_relies_on_keeps_its_copy(keep):
    s, kernel, a, want = padded_stencil("constant")
    keep(s, kernel)
    built, got = hcl.build(hcl.lower(s), "fpga-sim"), np.empty_like(want)
    built(a, got)
    assert rows(built, "buffers", name="padded")[0]["writes"] == 11 * 25
    np.testing.assert_array_equal(got, want)


def test_compute_root_undoes_a_move():
    s, kernel, _, _ = padded_stencil("constant")
    s[kernel.padded].compute_at(s[kernel.out], 0)
    s[kernel.padded].compute_root()
    assert [buffer.shape for buffer in allocated(s, "cpu")] == [(5, 19), (11, 25)]


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate"])
def test_the_interior_has_no_guard(mode):
    s, _, a, want = padded_stencil(mode, (90, 200))
    module = hcl.lower(s, "cpu")
    guards = []
    for write in (a for a in collect_accesses(module.body) if a.buffer == module.params[1].id):
        tests = (
            e
            for e in all_expressions([write.statement])
            if isinstance(e, Select) or getattr(e, "op", "") in ("min", "max")
        )
        # An index of the row alone is worked out once a row.
        guards.append(sum(e.dtype != "index" or write.loop_ids[-1] in variables(e) for e in tests))
    assert len(guards) > 1 and min(guards) == 0
    for program in (s, module):
        np.testing.assert_array_equal(run(program, "cpu", a)[1], want)
