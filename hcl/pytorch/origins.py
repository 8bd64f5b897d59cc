"""Where in the user's model an operation came from."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import torch

from hcl.ir.source import Location

T = TypeVar("T")

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+), in ', re.MULTILINE)
_LIBRARIES = tuple(f"{Path(file).parent}/" for file in (torch.__file__, Path(__file__).parent))
# Dynamo's path starts with a variable, and reaches submodules through their dictionaries.
_VARIABLE = re.compile(r"^[LG]\['(\w+)'\]")
_SUBSCRIPT = re.compile(r"(?:\._(?:modules|parameters|buffers))?\['?([^]']*)'?\]")


@dataclass(frozen=True)
class Origin:
    layer: str
    kind: str
    operation: str
    loc: Location | None

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls from the model's line, so that what is traced or raised there points at it."""
        result: T = _caller_at(self.loc)(function, arguments)
        return result


@cache
def _caller_at(loc: Location | None) -> Callable[..., Any]:
    caller = lambda function, arguments: function(*arguments)  # noqa: E731
    if loc is None:
        return caller
    code = caller.__code__.replace(co_filename=loc.file, co_firstlineno=loc.line, co_name="forward")
    return FunctionType(code, {"__name__": "model"})


def dotted(path: str) -> str:
    """`L['self']._modules['fc']` as `fc`."""
    path = _SUBSCRIPT.sub(r".\1", _VARIABLE.sub(r"\1", path))
    return re.sub(r"^(self|fn)(\.|$)", "", path)


def origin_of(node: Any) -> Origin:
    """The innermost module around a node. Outside any, the operation is a layer of its own."""
    operation = operation_name(node)
    modules = [(dotted(path), kind) for path, kind in node.meta.get("nn_module_stack", {}).values()]
    layer, kind = modules[-1] if modules else ("", "")
    if layer:
        kind = kind.__name__ if isinstance(kind, type) else kind.rpartition(".")[2]
    else:
        layer = kind = operation
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return Origin(layer, kind, operation, own_frame([(file, int(n)) for file, n in frames]))


def own_frame(frames: Sequence[tuple[str, int]]) -> Location | None:
    """The innermost that lies in neither PyTorch nor hcl, nor in code that they generated."""
    own = [each for each in frames if not each[0].startswith((*_LIBRARIES, "<eval_with_key>"))]
    return Location(*own[-1]) if own else None


def location_of(error: BaseException) -> Location | None:
    frames = traceback.walk_tb(error.__traceback__)
    named = ((frame.f_code.co_filename, line) for frame, line in frames)
    return own_frame([each for each in named if each[0] != contextlib.__file__])


def operation_name(node: Any) -> str:
    """The name that the user called it by, before any decomposition."""
    if called := node.meta.get("torch_fn"):
        return str(called[1].rpartition(".")[2].strip("_"))
    return target_name(node.target).partition(".")[0].strip("_")


def target_name(target: Any) -> str:
    """Such as `add.Tensor`."""
    return str(getattr(target, "__name__", target))
