"""Warns at each graph break, where Dynamo leaves a line for eager PyTorch to run."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslatorBase

from hcl.pytorch import FallbackWarning
from hcl.pytorch.origins import calling_line, innermost_user_frame

_WARNED: dict[Any, int] = {}


def warn_of_breaks(backend: Callable[..., Any]) -> None:
    """Hooks Dynamo's log, since a backend is not told of a break that leaves no graph."""
    log = InstructionTranslatorBase.log_graph_break

    @functools.wraps(log)
    def logged(translator: Any, code_options: Any, reason: str, exc: Any) -> None:
        if _unwrapped(translator.output.compiler_fn) is backend and not exc.logged:
            _warn(exc)
        log(translator, code_options, reason, exc)

    InstructionTranslatorBase.log_graph_break = logged


def _unwrapped(backend: Any) -> Any:
    for attribute in ("_torchdynamo_orig_backend", "compiler_fn"):
        backend = getattr(backend, attribute, backend)
    return backend


def _warn(cause: Any) -> None:
    frames = getattr(cause, "real_stack", None) or torch._guards.TracingContext.extract_stack()
    loc = (
        innermost_user_frame([(frame.filename, frame.lineno) for frame in frames]) or calling_line()
    )
    lines = [line.strip() for line in str(cause.msg).splitlines()]
    explained = (line.partition(": ")[2] for line in lines if line.startswith("Explanation: "))
    warnings.warn_explicit(
        "graph break: PyTorch runs this line and any loop around it, outside hcl and its reports; "
        f"pass fullgraph=True to make this an error. {next(explained, lines[0])}",
        FallbackWarning,
        loc.file if loc else "<model>",
        loc.line if loc else 0,
        registry=_WARNED,
    )
