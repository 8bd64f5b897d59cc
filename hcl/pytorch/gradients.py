"""Autograd through a compiled graph. The backward pass is a second graph, built when first needed.

It computes the forward pass again, so a forward pass keeps no activations and stays fused.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from hcl.pytorch.capture import exporting
from hcl.pytorch.compiled import Compiled
from hcl.pytorch.origins import call_at, calling_line


def call_with_gradients(built: Compiled, arguments: Sequence[Any]) -> Sequence[Any]:
    is_recorded = torch.is_grad_enabled()
    has_gradients = any(getattr(x, "requires_grad", False) for x in arguments)
    if not (has_gradients and (is_recorded or built.viewed)):
        return built.finish(arguments, built.run(arguments))
    if built not in _BACKWARDS:
        _BACKWARDS[built] = _Backward(built, arguments)
    results = _Call.apply(built, *arguments) if is_recorded else built.run(arguments)
    outputs = built.finish(arguments, results)
    detached = _BACKWARDS[built].detached
    return [x.detach() if at in detached and x.requires_grad else x for at, x in enumerate(outputs)]


class _Backward:
    def __init__(self, forward: Compiled, arguments: Sequence[Any]) -> None:
        self._module, self._names, self._options = forward.module, forward.names, forward.options
        self._changed, self._computed = forward.changed, forward.computed
        self.needed = [at for at, x in enumerate(arguments) if getattr(x, "requires_grad", False)]
        with exporting(), FakeTensorMode(allow_non_fake_inputs=True) as mode:
            fakes = [mode.from_tensor(x.detach()) if torch.is_tensor(x) else x for x in arguments]
            _, results, outputs = self._forward(fakes)
        # Which results have gradients: the model may detach some.
        self.tracked = [each.requires_grad for each in results]
        # These outputs get none from a tensor whose memory they share.
        self.detached = [
            at for at, x in enumerate(outputs) if torch.is_tensor(x) and not x.requires_grad
        ]
        self._built: Compiled | None = None

    def _forward(self, arguments: Sequence[Any]) -> tuple[list[Any], list[Any], Sequence[Any]]:
        """The leaves, what `Compiled.run` gives, and the graph's outputs."""
        values = list(arguments)
        for at in self.needed:
            values[at] = values[at].detach().requires_grad_()
        leaves = [values[at] for at in self.needed]
        with torch.enable_grad():
            for at in self._changed:
                values[at] = values[at].clone()
            outputs = self._module(*values)
        results = [*(values[at] for at in self._changed), *(outputs[n] for n in self._computed)]
        return leaves, results, outputs

    def _gradients(self, *values: Any) -> tuple[Any, ...]:
        count = len(self._names)
        leaves, results, _ = self._forward(values[:count])
        tracked = [result for result in results if result.requires_grad]
        return tuple(torch.autograd.grad(tracked, leaves, values[count:], allow_unused=True))

    def __call__(self, arguments: Sequence[Any], gradients: Sequence[Any]) -> Sequence[Any]:
        given = [g.contiguous() for g, kept in zip(gradients, self.tracked, strict=True) if kept]
        values = [x.detach() if torch.is_tensor(x) else x for x in (*arguments, *given)]
        tensors = [at for at, x in enumerate(values) if torch.is_tensor(x)]
        passed = [values[at] for at in tensors]
        if self._built is None:

            def traced(*fakes: Any) -> tuple[Any, ...]:
                own = dict(zip(tensors, fakes, strict=True))
                return self._gradients(*(own.get(at, x) for at, x in enumerate(values)))

            with exporting(), sdpa_kernel(SDPBackend.MATH):
                graph = make_fx(traced, tracing_mode="fake", _allow_non_fake_inputs=True)(*passed)
            names = [*self._names, *["gradient"] * len(given)]
            labels = [names[at] for at in tensors]
            self._built = Compiled(graph, passed, labels, [False] * len(passed), self._options)
        return self._built.finish(passed, self._built.run(passed))


_BACKWARDS: WeakKeyDictionary[Compiled, _Backward] = WeakKeyDictionary()


class _Call(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, built: Compiled, *arguments: Any) -> tuple[Any, ...]:
        results = built.run(arguments)
        context.backward_pass = backward = _BACKWARDS[built]
        context.others = {at: x for at, x in enumerate(arguments) if not torch.is_tensor(x)}
        tensors = [None if at in context.others else x for at, x in enumerate(arguments)]
        for at in built.changed:
            tensors[at] = arguments[at].clone()
        context.save_for_backward(*tensors)
        pairs = zip(results, backward.tracked, strict=True)
        context.mark_non_differentiable(*(result for result, kept in pairs if not kept))
        return tuple(results)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        arguments = [context.others.get(at, x) for at, x in enumerate(context.saved_tensors)]
        backward = context.backward_pass
        found = torch.compiler.disable(call_at)(calling_line(), backward, arguments, gradients)
        by_place = dict(zip(backward.needed, found, strict=True))
        return None, *(by_place.get(at) for at in range(len(arguments)))
