"""Each group of operations, on both targets, against eager PyTorch."""

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

import hcl  # noqa: E402
from tests.pytorch.operations import GROUPS  # noqa: E402


@pytest.mark.parametrize("name", GROUPS)
def test_results_are_eager_pytorchs(name):
    function, inputs = GROUPS[name]
    leaves = torch.utils._pytree.tree_flatten_with_path(function(*inputs))[0]
    wanted = {torch.utils._pytree.keystr(path): tensor for path, tensor in leaves}
    schedule = hcl.from_torch(function, inputs)
    # The NPU's planner only spells out the tiles that lowering finds anyway.
    for built in (hcl.build(hcl.autoschedule(schedule)), hcl.build(schedule, "npu-sim")):
        got = {key: torch.empty(each.shape, dtype=each.dtype) for key, each in wanted.items()}
        built(*(each.numpy() for each in (*inputs, *got.values())))
        torch.testing.assert_close(got, wanted, equal_nan=True)
