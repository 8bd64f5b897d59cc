"""Finds the layer and the source line of the user's model that an operation came from."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import torch

from hcl.support.source import LIBRARIES, Location, raised_at, user_location

T = TypeVar("T")

# Annotates operations with the (name, type) of a submodule that the graph does not show.
SUBLAYER = "hcl_sublayer"
_FRAME = re.compile(r'^\s*File "(.+)", line (\d+), in ', re.MULTILINE)
_PACKAGES = LIBRARIES | {"torch"}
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
        """Calls `function` as if from the model's line, so that locations and errors cite it."""
        return call_at(self.loc, function, *arguments)


def call_at(loc: Location | None, function: Callable[..., T], *arguments: Any) -> T:
    result: T = _caller_at(loc)(function, arguments)
    return result


@cache
def _caller_at(loc: Location | None) -> Callable[..., Any]:
    caller = lambda function, arguments: function(*arguments)  # noqa: E731
    if loc is None:
        return caller
    code = caller.__code__.replace(co_filename=loc.file, co_firstlineno=loc.line, co_name="forward")
    return FunctionType(code, {"__name__": "model"})


def dotted(path: str) -> str:
    """Turns Dynamo's `L['self']._modules['fc']` into `fc`."""
    path = _SUBSCRIPT.sub(r".\1", _VARIABLE.sub(r"\1", path))
    return re.sub(r"^(self|fn)(\.|$)", "", path)


def origin_of(node: Any) -> Origin:
    """The innermost module around a node. Outside any, the operation is a layer of its own."""
    operation = operation_name(node)
    modules = [(dotted(path), kind) for path, kind in node.meta.get("nn_module_stack", {}).values()]
    layer, kind = modules[-1] if modules else ("", "")
    if part := node.meta.get("custom", {}).get(SUBLAYER):
        layer, kind = f"{layer}.{part[0]}".lstrip("."), part[1]
    if layer:
        kind = kind.__name__ if isinstance(kind, type) else kind.rpartition(".")[2]
    else:
        layer = kind = operation
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return Origin(
        layer, kind, operation, innermost_user_frame([(file, int(n)) for file, n in frames])
    )


class RecordSourceLines(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """PyTorch records lines only in `forward` methods, so this makes each call from one."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return call_at(calling_line(), lambda: function(*args, **(kwargs or {})))


def innermost_user_frame(frames: Sequence[tuple[str, int]]) -> Location | None:
    """The innermost that lies in neither PyTorch nor hcl, nor in code that they generated."""
    own = [each for each in frames if not each[0].startswith((*_LIBRARIES, "<eval_with_key>"))]
    return Location(*own[-1]) if own else None


def calling_line(error: BaseException | None = None) -> Location | None:
    """The user's innermost line, where an error was raised or else on the stack now."""
    raised = raised_at(error, _PACKAGES) if error else []
    return raised[-1] if raised else user_location(_PACKAGES)


def operation_name(node: Any) -> str:
    """Returns the name that the user called, before any decomposition."""
    called = str(node.meta.get("torch_fn", ("", ""))[1])
    name = called.removesuffix(".default").rpartition(".")[2]
    # Attention is one call to PyTorch, and its parts are worth telling apart.
    if not name or called.startswith("OpOverload") or name == "multi_head_attention_forward":
        name = base_name(node.target)
    return name.strip("_")


def base_name(target: Any) -> str:
    """Returns the name without its overload, such as `add`."""
    return target_name(target).partition(".")[0]


def target_name(target: Any) -> str:
    """Returns the name with its overload, such as `add.Tensor`."""
    return str(getattr(target, "__name__", target))
