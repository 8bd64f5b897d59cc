"""Whatever the hardware must evaluate has a price, and a suggested cure helps the whole design."""

import numpy as np
import pytest

import hcl

F32 = hcl.Float(32)


@pytest.fixture(autouse=True)
def fresh():
    hcl.init()


def report(s, target="fpga-sim", **inputs):
    return hcl.verify(s, target, inputs=inputs).report().to_dict()


def energy(A, y, x):
    """Nine loads and nine products."""
    squares = (A[y + r, x + c] * A[y + r, x + c] for r in range(3) for c in range(3))
    return hcl.cast(hcl.Int(32), sum(squares))


def with_select(value):
    return hcl.select(value > 100, 255, 0)


def with_if(value):
    out = hcl.scalar(0)
    with hcl.if_(value > 100):
        out.v = 255
    return out.v


def with_elif(value):
    out, never = hcl.scalar(0), hcl.scalar(0)
    with hcl.if_(never.v == 1):
        out.v = 1
    with hcl.elif_(value > 100):
        out.v = 255
    with hcl.else_():
        out.v = 2
    return out.v


def with_a_return_on_it(value):
    with hcl.if_(value > 100):
        hcl.return_(255)
    hcl.return_(0)


def with_a_return_of_it(value):
    flag = hcl.scalar(1)
    with hcl.if_(flag.v == 1):
        hcl.return_(value)
    hcl.return_(0)


def with_break(value):
    out = hcl.scalar(0)
    with hcl.for_(0, 2) as k:
        with hcl.if_(value > k):
            hcl.break_()
        out.v += 1
    return out.v


def with_a_local_table(value):
    table = hcl.compute((2,), lambda _: 0, "table")
    table[1] = value
    return table[hcl.scalar(1).v & 1]


def edges(form):
    A = hcl.placeholder((16, 16), "A")
    B = hcl.compute((14, 14), lambda y, x: form(energy(A, y, x)), "B")
    return hcl.create_schedule([A, B])


@pytest.mark.parametrize(
    "form",
    [with_if, with_elif, with_a_return_on_it, with_a_return_of_it, with_break, with_a_local_table],
)
@pytest.mark.parametrize("is_pipelined", [True, False])
def test_a_value_costs_the_same_however_it_reaches_the_result(form, is_pipelined):
    def figures(form):
        s = edges(form)
        if is_pipelined:
            s.stage("B").pipeline(1)
        return report(s)

    got, want = figures(form), figures(with_select)
    assert got["resources"]["dsp"] >= want["resources"]["dsp"] > 0
    assert got["cycles"] >= 0.8 * want["cycles"]
    if is_pipelined:
        # Nine loads share two ports.
        assert got["loops"][0]["ii"] == want["loops"][0]["ii"] == 5
        assert got["resources"]["dsp"] == want["resources"]["dsp"]


def test_a_condition_counts_as_arithmetic_and_traffic():
    for target in ("fpga-sim", "npu-sim"):
        got, want = (report(edges(form), target) for form in (with_if, with_select))
        assert got["roofline"]["operations"] == want["roofline"]["operations"] >= 14 * 14 * 17
        assert got["buffers"][0]["reads"] == want["buffers"][0]["reads"]


def test_autoschedule_plans_alike_for_if_and_select():
    got, want = (report(hcl.autoschedule(edges(x), "fpga-sim")) for x in (with_if, with_select))
    assert got["resources"]["fits"] and got["resources"]["dsp"] == want["resources"]["dsp"]
    assert got["cycles"] == want["cycles"]


def test_the_bound_of_a_loop_inside_a_pipeline_is_computed():
    A, B = hcl.placeholder((64, 4)), hcl.placeholder((64,))

    def kernel(A, B):
        with hcl.for_(0, 64, tag="S") as i:
            with hcl.for_(0, (i * i * i) % 3) as k:
                B[i] = k

    s = hcl.create_schedule([A, B], kernel)
    s[kernel.S].pipeline(0)
    assert report(s)["resources"]["dsp"] > 0


def test_branches_on_a_value_that_changed_between_them_do_not_share_ports():
    A = hcl.placeholder((68,), "A")

    def element(i):
        t, out = hcl.scalar(A[i]), hcl.scalar(0)
        with hcl.if_(t.v > 0):
            out.v = A[i + 1] + A[i + 2]
        t.v -= 5
        with hcl.if_(t.v > 0):
            out.v += 1
        with hcl.else_():
            out.v += A[i + 3] + A[i + 4]
        return out.v

    s = hcl.create_schedule([A, hcl.compute((64,), element, "B")])
    s.stage("B").pipeline(0)
    # For A[i] from 1 to 5, all five loads run.
    assert report(s)["loops"][0]["ii"] == 3


def test_a_memory_that_only_a_condition_reads_is_built():
    A = hcl.placeholder((1024,), "A")
    T = hcl.compute((1024,), lambda i: A[i] + 1, "T")
    B = hcl.compute((1024,), lambda i: with_if(T[1023 - i]), "B")
    assert report(hcl.create_schedule([A, B]))["resources"]["bram_18k"] == 2


def test_an_assertion_costs_hardware_only_if_it_is_synthesized():
    def dsp(raises):
        hcl.init(raise_assert_exception=raises)
        A = hcl.placeholder((64,), "A", hcl.UInt(15))

        def element(i):
            hcl.assert_(A[i] * A[63 - i] != 1, "never")
            return A[i]

        s = hcl.create_schedule([A, hcl.compute((64,), element, "B")])
        return report(s, A=np.full(64, 2))["resources"]["dsp"]

    assert (dsp(raises=False), dsp(raises=True)) == (1, 0)


def test_unrolling_an_outer_loop_copies_the_multipliers_inside_it():
    def dsp(factor):
        A = hcl.placeholder((8, 8), "A", hcl.Int(16))
        B = hcl.compute((8, 8), lambda y, x: A[y, x] * A[x, y], "B")
        s = hcl.create_schedule([A, B])
        s[B].unroll(0, factor)
        return report(s)["resources"]["dsp"]

    assert (dsp(1), dsp(4)) == (1, 4)


def test_hints_that_hardware_cannot_use_are_named():
    s = edges(with_select)
    s.stage("B").parallel(0)
    s.stage("B").pipeline(0, 64)
    s.stage("B").pipeline(1)
    assert report(s)["notes"] == [
        "parallel on y has no effect on an FPGA",
        "the pipeline of x has no effect: that loop is unrolled",
    ]


def scalar_cycles(statement):
    """Of a recurrence, which only the scalar unit can run."""
    A, B = hcl.placeholder((64,), "A", hcl.UInt(2)), hcl.placeholder((65,), "B")

    def kernel(A, B):
        with hcl.for_(0, 64) as i:
            B[i + 1] = B[i] // 2
            statement(A, B, i)

    (stage,) = report(hcl.create_schedule([A, B], kernel), "npu-sim")["stages"]
    return stage["scalar_cycles"]


def as_a_bound(value):
    def statement(A, B, i):
        with hcl.for_(0, value(A[i])):
            B[i + 1] = B[i + 1] // 3

    return statement


def as_a_condition_to_assert(value):
    return lambda A, B, i: hcl.assert_(value(A[i]) < 4, "%d", [i])


@pytest.mark.parametrize("use", [as_a_bound, as_a_condition_to_assert])
def test_the_scalar_unit_pays_for_every_expression(use):
    # Both give the same number, the second through a product and a division.
    plain, dear = use(lambda a: a), use(lambda a: a * 7 // 7)
    assert scalar_cycles(dear) >= scalar_cycles(plain) + 2 * 64


def test_an_array_cannot_mask_each_product_by_its_data():
    A, W = hcl.placeholder((32, 32), "A"), hcl.placeholder((32, 32), "W")
    k = hcl.reduce_axis(0, 32)
    B = hcl.compute(
        (32, 32), lambda i, j: hcl.sum(A[i, k] * W[k, j], k, where=A[i, k] > W[k, j]), "B"
    )
    assert report(hcl.create_schedule([A, W, B]), "npu-sim")["systolic"]["products"] == 0


def sparse_rows(length, *, by_hand=False):
    V, start = hcl.placeholder((20 * length,), "V", F32), hcl.placeholder((21,), "start")

    def row(i):
        if not by_hand:
            k = hcl.reduce_axis(start[i], start[i + 1], "k")
            return hcl.sum(V[k], k, dtype=F32)
        total = hcl.scalar(0, "total", F32)
        with hcl.for_(start[i], start[i + 1]) as j:
            total.v += V[j]
        return total.v

    Y = hcl.compute((20,), row, "Y", F32)
    s = hcl.create_schedule([V, start, Y])
    s[Y].pipeline(Y.axis[1])
    return s, {"V": np.ones(20 * length), "start": np.arange(21) * length}


def cures(figures):
    return [loop["cure"] for loop in figures["loops"] if loop["cure"]]


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_cure_that_slows_short_rows_down_is_not_offered(by_hand):
    s, inputs = sparse_rows(3, by_hand=by_hand)
    before = report(s, **inputs)
    assert before["loops"][1]["ii"] > 1 and not cures(before)


def test_the_same_cure_is_offered_for_long_rows_with_the_cycles_that_it_gives():
    s, inputs = sparse_rows(500)
    before = report(s, **inputs)
    (cure,) = cures(before)
    assert cure["calls"][-1].endswith("# changes how the float result rounds")
    exec("\n".join(cure["calls"]), {"s": s, "hcl": hcl})
    assert report(s, **inputs)["cycles"] == cure["cycles"] < before["cycles"]


def test_a_cure_still_fits():
    """At II 1 these 128 products need 384 DSPs, and the device has 220."""
    A = hcl.placeholder((8, 128), "A", F32)
    B = hcl.compute((8, 4), lambda y, x: sum(A[y, k] * (x + k) for k in range(128)), "B", F32)
    s = hcl.create_schedule([A, B])
    s[B].pipeline(1)
    before = report(s)
    (cure,) = cures(before)
    exec("\n".join(cure["calls"]), {"s": s, "hcl": hcl})
    after = report(s)
    assert after["resources"]["fits"] and after["cycles"] == cure["cycles"] < before["cycles"]
