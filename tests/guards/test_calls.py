"""Whatever is passed gives the right result, or an error that names it before anything runs."""

import array
import copy
import pickle

import numpy as np
import pytest

import hcl
from tests.support import draw


@pytest.fixture(params=["first call", "later call"])
def reverser(request):
    """A later call is checked by the native gate first."""

    def built(shape=(2, 3), dtype="int32"):
        A = hcl.placeholder(shape, "A", dtype)
        B = hcl.compute(shape, lambda y, x: A[y, shape[1] - 1 - x], "B", dtype)
        f = hcl.build(hcl.create_schedule([A, B]))
        if request.param == "later call":
            f(*(hcl.asarray(np.zeros(shape), dtype) for _ in range(2)))
        return f

    return built


LAYOUTS = {
    "plain": np.copy,
    "transposed": lambda a: a.T.copy().T,
    "sliced": lambda a: np.repeat(a, 2, 1)[:, ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": lambda a: np.ndarray(a.shape, a.dtype, bytearray(b"\0" + a.tobytes()), 1),
    "unpickled": lambda a: pickle.loads(pickle.dumps(a)),
    "subclass": lambda a: np.ma.array(a),
    "memoryview": lambda a: memoryview(a.copy()),
    "hcl array": hcl.asarray,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_array_is_read_and_written(reverser, layout):
    reverser()(layout(a := draw(2, 3)), out := layout(np.zeros_like(a)))
    np.testing.assert_array_equal(out, a[:, ::-1])


def test_inputs_may_be_lists_broadcast_or_read_only(reverser):
    f, rows = reverser(), np.broadcast_to(np.int32([1, 2, 3]), (2, 3))
    for given in (rows, rows.tolist(), (range(1, 4),) * 2):
        f(given, out := np.zeros((2, 3), np.int32))
        assert out.tolist() == [[3, 2, 1]] * 2


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_empty_arrays(reverser, shape):
    f, memory = reverser(shape), np.ones((2, 3), np.int32)
    f(np.zeros(shape, np.int32), memory[: shape[0], : shape[1]])
    assert memory.all()
    with pytest.raises(hcl.APIError, match="B has shape"):
        f(np.zeros(shape, np.int32), memory)


@pytest.mark.parametrize("shift", range(-6, 7))
def test_an_input_is_read_as_it_was_however_it_overlaps(reverser, shift):
    memory = np.arange(18, dtype=np.int32)
    out = memory[6 + shift : 12 + shift].reshape(2, 3)
    reverser()(memory[6:12].reshape(2, 3), out)
    assert out.tolist() == [[8, 7, 6], [11, 10, 9]]


def frozen(data):
    data.flags.writeable = False
    return data


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda z: z.tolist(), "B is written in place"),
        (frozen, "B .* read-only"),
        (lambda z: np.lib.stride_tricks.as_strided(z, (2, 3), (4, 4)), "B .* repeats elements"),
        (lambda z: np.lib.stride_tricks.as_strided(z, (2, 3), (0, 4)), "B .* repeats elements"),
        (lambda z: np.ma.masked_equal(z, 0), "B cannot take a masked array"),
        (lambda z: z.view(np.float32), "B has type int32"),
        (lambda z: z.reshape(3, 2), r"B has shape \(2, 3\)"),
        (lambda z: z.reshape(2, 3, 1), r"B has shape \(2, 3\)"),
        (lambda z: array.array("i", z.ravel()), r"B has shape \(2, 3\)"),
        (lambda z: None, "B takes an ndarray.*not NoneType"),
    ],
)
def test_a_bad_output_is_named_and_left_alone(reverser, output, message):
    zeros = np.zeros((2, 3), np.int32)
    with pytest.raises(hcl.APIError, match=message):
        reverser()(draw(2, 3), output(zeros))
    assert not zeros.any()


@pytest.mark.parametrize("data", [[[1, 2, 3], [4]], [["a"] * 3] * 2, [[None] * 3] * 2])
def test_a_list_of_other_things_is_named(reverser, data):
    with pytest.raises(hcl.APIError, match="A: "):
        reverser()(data, np.zeros((2, 3), np.int32))


def test_torch_tensors_are_used_in_place(reverser):
    torch = pytest.importorskip("torch")
    f, a = reverser(dtype="float32"), torch.arange(6.0).reshape(2, 3)
    f(a, out := torch.zeros(3, 2).T)
    assert torch.equal(out, a.flip(1))
    negated = torch.complex(a, a).conj().imag
    for bad in (a.clone().requires_grad_(), a.bfloat16(), a.to("meta"), a.to_sparse(), negated):
        with pytest.raises(hcl.APIError, match="A takes a dense array"):
            f(bad, out)
    with pytest.raises(hcl.APIError, match=r"B .* repeats elements"):
        f(a, torch.zeros(3).expand(2, 3))
    f(a, a)
    assert torch.equal(a, out)


@pytest.mark.parametrize("name", ["int5", "uint5", "int12"])
def test_what_does_not_fit_wraps_only_through_asarray(target, name):
    A = hcl.placeholder((600,), "A", name)
    f = hcl.build(hcl.create_schedule([A, hcl.compute(A.shape, lambda i: A[i] / 2)]), target)
    data = (draw(600) * (99 if name == "int12" else 1)).astype(f"i{-(-A.dtype.bits // 8)}")
    lowest = -(2 ** (A.dtype.bits - 1)) * A.dtype.signed
    expected = [int(((each - lowest) % 2**A.dtype.bits + lowest) / 2) for each in data.tolist()]
    f(hcl.asarray(data, name), out := np.zeros(600, np.int32))
    assert out.tolist() == expected
    for given in (data, data.tolist()):
        with pytest.raises(hcl.APIError, match=f"does not fit {name}"):
            f(given, out)


def test_arguments_by_name(target):
    inputs = [hcl.placeholder((2,), name) for name in ("self", "B")]

    def kernel(A, B):
        hcl.update(B, lambda i: B[i] - A[i])
        return B, hcl.compute((2,), lambda i: B[i] * 2, "C")

    f = hcl.build(hcl.create_schedule(inputs, kernel), target)
    for positional, named in (((), {"self": [1, 2]}), (([1, 2],), {})):
        f(*positional, C=(c := np.zeros(2, np.int32)), B=(b := np.int32([5, 9])), **named)
        assert (b.tolist(), c.tolist()) == ([4, 7], [8, 14])
    for named, message in (
        ({"B": b, "c": c}, "no parameters are named 'c'"),
        ({"B": b, "self": b}, "given self twice"),
        ({"B": b}, "not given C"),
    ):
        with pytest.raises(hcl.APIError, match=message):
            f([1, 2], **named)
    assert b.tolist() == [4, 7]


def test_a_date_is_no_number():
    A = hcl.placeholder((), "A", "int64")
    f = hcl.build(hcl.create_schedule([A, hcl.copy(A)]), "interpreter")
    with pytest.raises(hcl.APIError, match=r"A takes .* not datetime64"):
        f(np.array(5, "datetime64[ns]"), np.zeros(1, np.int64))


def test_a_built_module_can_be_copied_and_pickled(reverser):
    f, a = reverser(), draw(2, 3)
    for twin in (copy.deepcopy(f), pickle.loads(pickle.dumps(f))):
        twin(a, out := np.zeros_like(a))
        np.testing.assert_array_equal(out, a[:, ::-1])
