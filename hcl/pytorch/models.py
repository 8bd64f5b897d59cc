"""Implements `hcl.from_torch`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from hcl.devices.platforms import DeviceLike, Platform
from hcl.pytorch import capture
from hcl.pytorch.origins import RecordSourceLines
from hcl.pytorch.programs import Argument, arguments_of, import_program, mutations
from hcl.schedule.schedule import Schedule
from hcl.support.errors import APIError, ArgumentTypeError


class _Function(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        return self.function(*inputs, **keywords)


def import_model(
    model: Any,
    examples: object,
    keywords: Mapping[str, object] | None,
    target: str | Platform | None,
    device: DeviceLike | None,
) -> Schedule:
    if target is None and device is not None:
        raise APIError("device= needs a target; pass target= too, or leave the device out")
    program = capture.decompose(_exported(model, examples, keywords))
    specs = program.graph_signature.input_specs
    nodes = zip(program.graph.find_nodes(op="placeholder"), specs, strict=True)
    inputs = [node for node, spec in nodes if spec.kind.name == "USER_INPUT"]
    if not all(isinstance(n, int) for x in inputs for n in getattr(x.meta["val"], "shape", ())):
        raise APIError("hcl's shapes are static; export the model without dynamic_shapes")
    arguments = arguments_of(program, [Argument(x.name, x.meta["val"], False) for x in inputs])
    # The schedule snapshots the weights. Unlike a clone, a deep copy keeps the strides and the
    # offset that the graph's views were traced for.
    weights = copy.deepcopy([x.value.detach() if x.is_weight else None for x in arguments])
    pairs = zip(arguments, weights, strict=True)
    arguments = [replace(x, value=weight) if x.is_weight else x for x, weight in pairs]
    results, changed = program.graph.output_node().args[0], mutations(program)
    tensors = (x for at, x in enumerate(results) if at not in changed and _is_tensor(x))
    updates = {place: results[at] for at, place in changed.items()}
    return import_program(program, arguments, list(tensors), updates, target, device).schedule


def _is_tensor(result: Any) -> bool:
    return isinstance(result, torch.fx.Node) and isinstance(result.meta["val"], torch.Tensor)


def _exported(model: Any, examples: object, keywords: Mapping[str, object] | None) -> Any:
    if isinstance(model, torch.export.ExportedProgram):
        return model
    if not callable(model) or isinstance(model, type):
        raise ArgumentTypeError(f"expected a torch.nn.Module or a function, not {model!r}")
    if isinstance(examples, Mapping) and keywords is None:
        return _exported(model, (), examples)
    args = tuple(examples) if isinstance(examples, (tuple, list)) else (examples,)
    # One tensor given for two inputs would make them one input.
    args, keywords = pytree.tree_map_only(
        torch.Tensor, lambda x: x.detach().clone(), (args, dict(keywords or {}))
    )
    model = getattr(model, "_orig_mod", model)
    module = model if isinstance(model, torch.nn.Module) else _Function(model)
    with RecordSourceLines(), _assigned_attributes(module) as assigned:
        program = capture.export(module, args, keywords)
    read = {spec.target for spec in program.graph_signature.input_specs}
    if lost := sorted(assigned & read):
        raise APIError(
            f"the model reads {', '.join(lost)} and assigns to it, but an exported model keeps no "
            "such state from one call to the next; declare it with register_buffer"
        )
    return program


@contextmanager
def _assigned_attributes(model: Any) -> Iterator[set[str]]:
    """Collects the plain tensor attributes that a call of the model replaces."""

    def attributes() -> dict[str, object]:
        return {
            f"{path}.{name}".removeprefix("."): value
            for path, layer in model.named_modules()
            for name, value in vars(layer).items()
            if isinstance(value, torch.Tensor)
        }

    def compare(*_: object) -> None:
        assigned.update(
            name for name, now in attributes().items() if before.get(name, now) is not now
        )

    before, assigned = dict[str, object](), set[str]()
    # The export swaps attributes in and out, so both snapshots are taken inside its call.
    with model.register_forward_pre_hook(lambda *_: before.update(attributes())):
        with model.register_forward_hook(compare):
            yield assigned
