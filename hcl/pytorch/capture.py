"""From a model to a graph of the operations that have rules, through `torch.export`."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._decomp import decomposition_table

from hcl.pytorch.decompositions import OWN
from hcl.pytorch.origins import calling_line
from hcl.pytorch.rules import rule_for
from hcl.support.errors import APIError, HCLError

_MOST_ROUNDS = 4
# Those of PyTorch's further decompositions that most models need, so that one round is enough.
_COMMON = (
    torch.ops.aten.native_group_norm.default,
    torch.ops.aten.native_layer_norm.default,
    torch.ops.aten._native_batch_norm_legit_functional.default,
    torch.ops.aten._native_batch_norm_legit.no_stats,
    torch.ops.aten.linalg_vector_norm.default,
)


@contextmanager
def exporting() -> Iterator[None]:
    """Turns PyTorch's complaints into one error, at the line of the model that it had reached."""
    try:
        with warnings.catch_warnings():
            # About PyTorch's own use of its own classes.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            warnings.filterwarnings("ignore", ".*_flat_weights", UserWarning)
            yield
    except HCLError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if "DataDependent" in type(error).__name__:
            cause = "control flow or a shape depends on a tensor's values"
        elif "expected compiled_fn to be GraphModule" in cause:
            cause = "a tensor that is changed in place shares memory with another"
        raise APIError(f"PyTorch cannot export this model: {cause}", calling_line(error)) from error


def export(model: Any, args: Sequence[object], kwargs: Mapping[str, object] | None = None) -> Any:
    with exporting(), torch.no_grad():
        return torch.export.export(model, tuple(args), dict(kwargs or {}))


def decompose(program: Any) -> Any:
    """To PyTorch's core operations, then further wherever one has no rule and a decomposition."""
    table = torch.export.default_decompositions()
    for target in [each for each in table if (found := rule_for(each)) and found.whole]:
        del table[target]
    table.update({target: decomposition_table[target] for target in _COMMON} | OWN)
    with exporting(), torch.no_grad():
        program = program.run_decompositions(table)
    for _ in range(_MOST_ROUNDS):
        calls = {node.target for node in program.graph.nodes if node.op == "call_function"}
        missing = {each for each in calls - {operator.getitem} if rule_for(each) is None}
        more = {each: decomposition_table[each] for each in missing if each in decomposition_table}
        if not more:
            break
        table.update(more)
        try:
            with exporting(), torch.no_grad():
                program = program.run_decompositions(table)
        except APIError:
            # The importer names the operation that is left, which says more.
            break
    return program
