"""Schemes: trying other types for a program's tensors without editing it."""

from __future__ import annotations

from collections.abc import Callable

from hcl.ir.types import FixedPoint, Int, Type, UInt
from hcl.lang.functions import Function
from hcl.lang.program import trace_program
from hcl.lang.types import TypeLike, dtype_to_hcl
from hcl.schedule.schedule import Schedule
from hcl.support.errors import APIError
from hcl.trace.handles import BufferHandle, StageHandle
from hcl.trace.keys import Key
from hcl.trace.nodes import Storage
from hcl.trace.state import checked_name
from hcl.trace.tensors import Tensor


class Scheme:
    """A function and its inputs, with other types for some of its tensors."""

    def __init__(self, inputs: object, func: Callable[..., object]) -> None:
        if func is None:
            raise APIError("a scheme needs the function to trace again")
        self.inputs, self.func = inputs, func
        self.overrides: dict[Key, Type] = {}
        self._known = trace_program(inputs, func, "").retypeable

    def downsize(self, targets: object, dtype: TypeLike) -> None:
        """Give an integer type to tensors, to a `def_`'s result, or to its parameters."""
        if not isinstance(new := dtype_to_hcl(dtype), (Int, UInt)):
            raise APIError(f"downsize takes Int or UInt, not {new}; for fixed point use quantize")
        self._override(targets, new)

    def quantize(self, targets: object, dtype: TypeLike) -> None:
        """Give a fixed-point type to tensors, to a `def_`'s result, or to its parameters."""
        if not isinstance(new := dtype_to_hcl(dtype), FixedPoint):
            raise APIError(f"quantize takes Fixed or UFixed, not {new}; for integers use downsize")
        self._override(targets, new)

    def _override(self, targets: object, dtype: Type) -> None:
        keys = []
        for target in targets if isinstance(targets, (list, tuple)) else [targets]:
            handle = target.storage if isinstance(target, Tensor) else target
            is_handle = isinstance(handle, (Storage, BufferHandle, StageHandle, Function))
            keys.append(getattr(handle, "key", ()))
            if not is_handle or keys[-1] not in self._known:
                raise APIError(f"{target!r} is not a tensor, def_ or parameter of this scheme")
        self.overrides |= dict.fromkeys(keys, dtype)


def create_scheme(inputs: object, func: Callable[..., object]) -> Scheme:
    """Trace `func`, so that its attributes name what `downsize` and `quantize` can change."""
    return Scheme(inputs, func)


def create_schedule_from_scheme(scheme: Scheme, name: str = "") -> Schedule:
    """Trace the scheme's function again with its types."""
    if not isinstance(scheme, Scheme):
        raise APIError(f"expected a scheme from hcl.create_scheme, not {scheme!r}")
    return Schedule(trace_program(scheme.inputs, scheme.func, checked_name(name), scheme.overrides))
