"""Words Python's own error from a public function, if a wrong call was its cause."""

from __future__ import annotations

import functools
import inspect
import numbers
import sys
import traceback
from collections.abc import Callable
from types import UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from hcl.support.errors import CallError, HCLError

P = ParamSpec("P")
R = TypeVar("R")

_LIBRARIES = frozenset({"hcl", "numpy", *sys.stdlib_module_names})
_STANDS_FOR = {int: numbers.Integral, float: numbers.Real, bool: numbers.Integral}


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Looks at the arguments only after a failure, so it refuses no call that would work."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            return function(*arguments, **keywords)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            if not isinstance(error, HCLError) and not _came_from_a_body(error):
                _check_types(function, bound_arguments(function, arguments, keywords))
            raise

    return call


def bound_arguments(
    function: Callable[..., object], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> inspect.BoundArguments:
    signature = inspect.signature(function)
    try:
        return signature.bind(*arguments, **keywords)
    except TypeError as error:
        shown = (each for each in signature.parameters.values() if each.name != "self")
        usage = inspect.Signature([each.replace(annotation=each.empty) for each in shown])
        raise CallError(f"{_name(function)}: {error}; it takes {usage}") from None


def _name(function: Callable[..., object]) -> str:
    return function.__qualname__.removesuffix(".__init__").rpartition(".")[2].lstrip("_")


def _came_from_a_body(error: Exception) -> bool:
    """What the user's own function raises is theirs to see."""
    modules = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    return any(str(name).partition(".")[0] not in _LIBRARIES for name in modules)


def _check_types(function: Callable[..., object], bound: inspect.BoundArguments) -> None:
    try:
        hints = get_type_hints(function)
    except NameError:
        return
    for name, value in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        is_starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        kinds = () if is_starred else _classes(hints.get(name, object))
        if kinds and not isinstance(value, tuple(_STANDS_FOR.get(kind, kind) for kind in kinds)):
            wanted = " or ".join(kind.__name__ for kind in kinds if kind is not type(None))
            raise CallError(
                f"{_name(function)}: {name} takes {wanted}, not {type(value).__name__}; "
                "is an argument out of place?"
            )


def _classes(hint: Any) -> tuple[type, ...]:
    if get_origin(hint) in (Union, UnionType):
        return tuple(kind for each in get_args(hint) for kind in _classes(each))
    kind = get_origin(hint) or hint
    return (kind if isinstance(kind, type) and kind is not Any else object,)
