"""Exports a model with `torch.export`, and decomposes it into operations that have rules."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._decomp import decomposition_table

from hcl.pytorch.decompositions import DECOMPOSITIONS
from hcl.pytorch.origins import calling_line
from hcl.pytorch.rules.registry import rule_for
from hcl.support.errors import APIError, HCLError

_MOST_ROUNDS = 4
# Non-core decompositions that most models need. Applying them at once saves a second round.
_COMMON = (
    torch.ops.aten.native_group_norm.default,
    torch.ops.aten.native_layer_norm.default,
    torch.ops.aten._native_batch_norm_legit_functional.default,
    torch.ops.aten._native_batch_norm_legit.no_stats,
    torch.ops.aten.linalg_vector_norm.default,
)


@contextmanager
def exporting() -> Iterator[None]:
    """Turns PyTorch's exceptions into an APIError at the line of the model that raised."""
    try:
        with warnings.catch_warnings():
            # These warnings concern PyTorch's internals, not the model.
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
    """Decomposes to core ATen operations, and further wherever an operation has no rule."""
    table = torch.export.default_decompositions()
    for target in [each for each in table if (found := rule_for(each)) and found.whole]:
        del table[target]
    table.update({target: decomposition_table[target] for target in _COMMON} | DECOMPOSITIONS)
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
            # The importer will name the unsupported operation, which is a more useful error.
            break
    return program
