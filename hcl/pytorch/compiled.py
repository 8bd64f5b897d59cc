"""One of Dynamo's graphs, built for one set of shapes and called with PyTorch's tensors."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch

from hcl.building import RUNNABLE_TARGETS, Executable, build
from hcl.ir.errors import APIError, HCLNotImplementedError, TargetError
from hcl.pytorch import capture, runs
from hcl.pytorch.memory import cells_of
from hcl.pytorch.programs import Argument, arguments_of, import_program, mutations
from hcl.pytorch.weights import Weights
from hcl.simulators import DeviceLike, simulated_device


@dataclass(frozen=True)
class Options:
    target: str = "cpu"
    device: DeviceLike | None = None
    clock_ns: float | None = None
    # A file that each call's report is saved to.
    report: str | os.PathLike[str] | None = None

    @staticmethod
    def of(given: Mapping[str, Any]) -> Options:
        known = [field.name for field in fields(Options)]
        if unknown := [name for name in given if name not in known]:
            raise APIError(f"hcl has no option {unknown[0]!r}; choose from {', '.join(known)}")
        options = Options(**given)
        if options.target not in RUNNABLE_TARGETS:
            raise TargetError(
                f"torch.compile cannot run {options.target!r}; choose from "
                f"{', '.join(RUNNABLE_TARGETS)}, or take hcl.from_torch for source text"
            )
        simulated_device(options.target, options.device, options.clock_ns)
        return options


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


class Compiled:
    def __init__(
        self,
        module: Any,
        arguments: Sequence[Any],
        names: Sequence[str],
        weights: Sequence[bool],
        options: Options,
    ) -> None:
        self.module, self.names, self.options = module, names, options
        examples = [x.detach() if isinstance(x, torch.Tensor) else x for x in arguments]
        exported = capture.export(module, examples)
        program = capture.decompose(exported)
        given = list(map(Argument, names, examples, weights))
        everything = arguments_of(program, given)
        # The graph's own constants come before its inputs.
        self._constants = [each.value for each in everything[: len(everything) - len(given)]]
        changed = mutations(program)
        self.changed = [place - len(self._constants) for place in changed.values()]

        # Eager PyTorch's strides, and which tensors share memory, show before decomposition.
        inputs = exported.graph.find_nodes(op="placeholder")[-len(given) or len(everything) :]
        self._inputs = [node.meta.get("val") for node in inputs]
        results = exported.graph.output_node().args[0]
        self._eager = [x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in results]
        sources = {_storage(x): at for at, x in enumerate(self._inputs) if torch.is_tensor(x)}
        self._viewed = {
            at: sources[_storage(x)]
            for at, x in enumerate(self._eager)
            if torch.is_tensor(x) and _storage(x) in sources
        }
        tensors = (at for at, x in enumerate(self._eager) if torch.is_tensor(x))
        # The outputs that the program computes, after the new value of each changed input.
        self.computed = [at for at in tensors if at not in self._viewed]
        nodes = program.graph.output_node().args[0]
        outputs = [*nodes[: len(changed)], *(nodes[len(changed) + at] for at in self.computed)]
        self._outputs = [(tuple(x.meta["val"].shape), x.meta["val"].dtype) for x in outputs]

        imported = import_program(program, everything, outputs, {}, options.target, options.device)
        self._passed = imported.inputs
        bound = [p.bound for p in imported.schedule.module.params if p.bound is not None]
        self._weights = Weights(imported.recipes, bound, [each.value for each in everything])
        self._built: Executable = build(
            imported.schedule, options.target, device=options.device, clock_ns=options.clock_ns
        )

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Changes nothing. Gives the changed inputs' new values, then the computed outputs."""
        self._require_separate(arguments)
        values = [*self._constants, *arguments]
        results = [torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in self._outputs]
        inputs = (cells_of(values[at]) for at in self._passed)
        self._built(*inputs, *map(cells_of, results), *self._weights.current(values))
        runs.note(self._built)
        if self.options.report is not None:
            self._built.report().save(self.options.report)
        return results

    def _require_separate(self, arguments: Sequence[Any]) -> None:
        for at in self.changed:
            for other, tensor in enumerate(arguments):
                if other != at and torch.is_tensor(tensor) and _overlap(arguments[at], tensor):
                    raise HCLNotImplementedError(
                        f"{self.names[at]} is changed in place and shares memory with "
                        f"{self.names[other]}; pass a clone of one of them"
                    )

    def finish(self, arguments: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """Updates the inputs, and gives the outputs the strides and the sharing of eager ones."""
        for at, new in zip(self.changed, results, strict=False):
            target = arguments[at]
            is_parameter = target.is_leaf and target.requires_grad
            with torch.set_grad_enabled(new.requires_grad and not is_parameter):
                target.copy_(new)
        outputs = list(self._eager)
        for at, place in self._viewed.items():
            view, base, given = outputs[at], self._inputs[place], arguments[place]
            offset = given.storage_offset() + view.storage_offset() - base.storage_offset()
            is_same = (view.shape, view.stride(), offset) == _place(given)
            outputs[at] = given if is_same else given.as_strided(view.shape, view.stride(), offset)
        groups: dict[int, dict[int, Any]] = {}
        for at, result in zip(self.computed, results[len(self.changed) :], strict=True):
            groups.setdefault(_storage(outputs[at]), {})[at] = result
        for group in groups.values():
            likes = [self._eager[at] for at in group]
            for at, result in zip(group, _laid_out(list(group.values()), likes), strict=True):
                outputs[at] = result
        return outputs


def _place(tensor: Any) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _overlap(a: Any, b: Any) -> bool:
    is_shared = _storage(a) == _storage(b)
    return is_shared and bool(np.shares_memory(a.detach().numpy(), b.detach().numpy()))


def _laid_out(results: Sequence[Any], likes: Sequence[Any]) -> Sequence[Any]:
    """The results as views of one memory, in which they lie as `likes` do in theirs."""
    first = likes[0]
    if len(likes) == 1 and (first.is_contiguous() or not first.numel()):
        return results
    if any(like.dtype != first.dtype for like in likes):
        return results
    size = first.untyped_storage().nbytes() // first.element_size()
    memory = torch.empty(size, dtype=first.dtype, device="cpu")
    for result, like in zip(results, likes, strict=True):
        once = tuple(slice(None if stride else 1) for stride in like.stride())
        memory.as_strided(*_place(like))[once].copy_(result[once])
    return [memory.as_strided(*_place(like)) for like in likes]
