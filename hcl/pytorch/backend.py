"""The backend of `torch.compile`. Each graph is built at its first call, for that call's shapes."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from hcl.pytorch import FallbackWarning
from hcl.pytorch.compiled import Compiled, Options
from hcl.pytorch.gradients import call_with_gradients
from hcl.pytorch.origins import dotted, own_frame

_MOST_SHAPES_KEPT = 32


def compile_graph(
    graph: Any,
    example_inputs: Sequence[object],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> _Graph:
    """`mode` chooses among another compiler's settings, and has no effect."""
    _warn_of_break(graph)
    return _Graph(graph, options)


def _warn_of_break(graph: Any) -> None:
    reason = getattr(graph, "compile_subgraph_reason", None)
    if reason is not None and reason.graph_break:
        cause = reason.reason.strip().partition("\n")[0]
        loc = own_frame([(frame.filename, frame.lineno) for frame in reason.user_stack])
        warnings.warn_explicit(
            f"torch.compile leaves this line to PyTorch, outside hcl and its reports: {cause}. "
            "With fullgraph=True that is an error",
            FallbackWarning,
            *((loc.file, loc.line) if loc else ("<model>", 0)),
        )


class _Graph:
    def __init__(self, graph: Any, options: Mapping[str, Any] | None) -> None:
        # Checked at the call, since PyTorch wraps an error raised here, or even suppresses it.
        self._options = options
        nodes = graph.graph.find_nodes(op="placeholder")
        sources = [getattr(node.meta.get("grapharg"), "source", None) for node in nodes]
        self._names = [
            (source and dotted(source.name)) or node.name
            for node, source in zip(nodes, sources, strict=True)
        ]
        self._weights = [
            "_dynamo_static_input_type" in node.meta.get("tensor_dict", ()) for node in nodes
        ]
        self._floats = [
            at
            for at, node in enumerate(nodes)
            if getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
            and all(user.target == "item" for user in node.users)
        ]
        self._module = _with_plain_floats(graph, self._floats)
        self._builds: dict[tuple[object, ...], Compiled] = {}

    def __call__(self, *given: Any) -> Sequence[Any]:
        arguments = list(given)
        for at in self._floats:
            arguments[at] = arguments[at].item()
        key = tuple(
            (x.shape, x.stride(), x.dtype, x.requires_grad)
            if isinstance(x, torch.Tensor)
            else repr(x)
            for x in arguments
        )
        if (built := self._builds.pop(key, None)) is None:
            options = Options.of(self._options or {})
            built = Compiled(self._module, arguments, self._names, self._weights, options)
        self._builds[key] = built
        if len(self._builds) > _MOST_SHAPES_KEPT:
            del self._builds[next(iter(self._builds))]
        return call_with_gradients(built, arguments)


def _with_plain_floats(module: Any, places: Sequence[int]) -> Any:
    """Dynamo passes a float that has changed as a tensor, and takes it out again in the graph."""
    if not places:
        return module
    graph = copy.deepcopy(module.graph)
    nodes = graph.find_nodes(op="placeholder")
    for node in (nodes[at] for at in places):
        for user in list(node.users):
            user.replace_all_uses_with(node)
            graph.erase_node(user)
    return torch.fx.GraphModule(module, graph)
