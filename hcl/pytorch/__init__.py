"""Imports PyTorch models as hcl programs. PyTorch is loaded only when a model is imported."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from hcl.support.errors import APIError

if TYPE_CHECKING:
    from hcl.devices.platforms import DeviceLike, Platform
    from hcl.report.model import Report
    from hcl.runtime.executable import Executable
    from hcl.schedule.schedule import Schedule

__all__ = ["FallbackWarning", "from_torch", "last_report", "reports"]


class FallbackWarning(UserWarning):
    """A part of a compiled model runs in PyTorch, and not on hcl's target."""


def from_torch(
    model: Any,
    example_inputs: object = (),
    example_kwargs: Mapping[str, object] | None = None,
    *,
    target: str | Platform | None = None,
    device: DeviceLike | None = None,
) -> Schedule:
    """Imports a module, a function or an exported program, for the examples' shapes and types.

    The parameters are the input tensors and then the outputs. A copy of the weights is bound. With
    a `target`, tensors are laid out for it and the result has been through `autoschedule`.
    """
    if find_spec("torch") is None:
        raise APIError('from_torch needs PyTorch: pip install "hcl-dsl[torch]"')
    from hcl.pytorch.models import import_model

    return import_model(model, example_inputs, example_kwargs, target, device)


class _Runs(threading.local):
    """What `torch.compile` has run in this thread."""

    def __init__(self) -> None:
        self.latest: Executable | None = None
        self.collectors: list[list[Report]] = []

    def note(self, built: Executable) -> None:
        self.latest = built
        for collected in self.collectors:
            collected.append(built.report())


runs = _Runs()


def last_report() -> Report:
    """Returns the report of the graph that `torch.compile(..., backend="hcl")` ran last."""
    if runs.latest is None:
        raise APIError('there is no report yet; call a model compiled with backend="hcl" first')
    return runs.latest.report()


@contextmanager
def reports() -> Iterator[list[Report]]:
    """Yields a list that collects the report of each graph that runs inside the block."""
    runs.collectors.append([])
    try:
        yield runs.collectors[-1]
    finally:
        runs.collectors.pop()
