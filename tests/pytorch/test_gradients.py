"""Autograd around a compiled graph: eager PyTorch's gradients, or an error that names the cause."""

import math

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from torch.autograd import forward_ad, grad  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import hcl  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::hcl.pytorch.FallbackWarning")


def compiled(function):
    return torch.compile(function, backend="hcl")


def leaf(*values):
    return torch.tensor(values, requires_grad=True)


def test_an_output_that_the_loss_ignores_adds_nothing():
    built, x, y = compiled(lambda x, y: (2 * x, x.sqrt() + y)), leaf(0.0, -1.0), leaf(1.0)
    assert_close(grad(built(x, y)[0].sum(), [x, y], allow_unused=True), [leaf(2.0, 2.0), None])
    assert grad(built(x, y)[1].sum(), y)[0] == 2


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -gradient


def test_outputs_that_share_memory_keep_their_own_gradients():
    def function(x, expanded):
        y = 2 * x
        with torch.no_grad():
            blind = x[1:]
        return Reversed.apply(x), y, Reversed.apply(y), y.unfold(0, 2, 1), blind, expanded[0]

    x, results = leaf(1.0, 2.0, 3.0), []
    inputs = x, leaf(4.0).expand(2, 1)
    for call in (compiled(function), function):
        outputs = call(*inputs)
        loss = sum(each.square().sum() * 3**at for at, each in enumerate(outputs))
        results.append((outputs, grad(loss, inputs)))
        assert outputs[0].data_ptr() == x.data_ptr()
        assert outputs[1].data_ptr() == outputs[3].data_ptr()
    assert_close(*results)


def test_a_graph_may_switch_gradients_on():
    def function(x):
        torch.set_grad_enabled(True)
        return x * x

    x = leaf(3.0)
    with torch.no_grad():
        y = compiled(function)(x)
        assert torch.is_grad_enabled()
    assert grad(y, x)[0] == 6


def test_an_infinite_gradient_reaches_only_its_own_window():
    def function(x):
        return F.avg_pool2d(x, 2, divisor_override=3), F.interpolate(x, 2, mode="bilinear")

    x, given = torch.randn(1, 1, 4, 5, requires_grad=True), torch.randn(1, 1, 2, 2)
    given[..., 0, 0] = math.inf
    assert_close(*(grad(call(x), x, [given, given]) for call in (compiled(function), function)))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_derivatives_that_hcl_lacks_are_refused():
    built, x = compiled(lambda x: x**3), leaf(2.0)
    y = built(x)
    (slope,) = grad(y, x, create_graph=True)
    assert slope == 12
    with pytest.raises(hcl.HCLError, match="no second derivatives"):
        grad(y + slope, x)
    y = built(x)
    with torch.no_grad():
        x += 1
    with pytest.raises(hcl.HCLError, match="changed in place before backward"):
        y.backward()
    with forward_ad.dual_level(), pytest.raises(hcl.HCLError, match="x has a tangent"):
        built(forward_ad.make_dual(x, torch.ones(1)))
    with pytest.raises(hcl.HCLError, match="sparse"):
        compiled(lambda x: x.gather(0, torch.tensor([0]), sparse_grad=True))(x).backward()
