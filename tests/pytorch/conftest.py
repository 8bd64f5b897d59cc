import pytest


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "npu-sim"])
def target(request):
    return request.param
