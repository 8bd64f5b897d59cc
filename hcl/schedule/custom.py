"""Primitives that users write in terms of the built-in ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from hcl.schedule.schedule import REGISTERED, Schedule
from hcl.support.errors import APIError


class Primitive:
    """Subclass with a `name` and a static `apply(schedule, ...)`, and register it."""

    name: ClassVar[str]
    apply: ClassVar[Callable[..., Any]]


P = TypeVar("P", bound=type[Primitive])


def register_primitive(*mistaken: object) -> Callable[[P], P]:
    """Decorate a Primitive, to make `s.<name>(...)` call its `apply(s, ...)`."""
    if mistaken:
        raise APIError("write @hcl.register_primitive(), with the parentheses")

    def register(primitive: P) -> P:
        name = getattr(primitive, "name", None)
        name = name() if callable(name) else name
        if not isinstance(name, str) or not callable(getattr(primitive, "apply", None)):
            raise APIError("a primitive is a class with a name and a static apply(schedule, ...)")
        if hasattr(Schedule, name):
            raise APIError(f"schedules have a {name} already; choose another name")
        REGISTERED[name] = primitive.apply
        return primitive

    return register
