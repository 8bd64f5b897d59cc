"""The types that programs declare, the default type, and HeteroCL's helpers for them."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, TypeAlias

from hcl.ir.types import INT32, Type, integer, parse_type
from hcl.support.errors import DTypeError

TypeLike: TypeAlias = Type | str


class _Config(threading.local):
    """A thread has the settings that were last made on any thread, until it makes its own."""

    # None until the user names one. Types are then inferred, starting from Int(32).
    default_type: Type | None = None
    raise_assert_exception: bool = True

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name != "init_dtype":
            setattr(_Config, name, value)

    def snapshot(self) -> dict[str, Any]:
        """What this thread sees, whichever thread set it."""
        return {name: getattr(self, name) for name in _Config.__annotations__}

    @property
    def init_dtype(self) -> Type:
        """HeteroCL's older dialect sets the default type as `hcl.config.init_dtype`."""
        return self.default_type or INT32

    @init_dtype.setter
    def init_dtype(self, dtype: TypeLike | None) -> None:
        self.default_type = None if dtype is None else dtype_to_hcl(dtype)


config = _Config()


class UnknownFieldError(DTypeError, AttributeError):
    """Also an AttributeError, so that `hasattr` works on structs and their values."""


class Struct(Type):
    """Named fields packed into one word, the first at bit 0."""

    __slots__ = ("dtype_dict",)
    signed = False
    dtype_dict: dict[str, Type]

    def __init__(self, dtype_dict: Mapping[str, TypeLike]) -> None:
        is_named = isinstance(dtype_dict, Mapping) and all(isinstance(n, str) for n in dtype_dict)
        if not is_named or not dtype_dict:
            raise DTypeError("a Struct takes a dict from field names to types, with one at least")
        fields = {name: dtype_to_hcl(dtype) for name, dtype in dtype_dict.items()}
        object.__setattr__(self, "dtype_dict", fields)
        self._declare(sum(dtype.bits for dtype in fields.values()), 0)

    def _spell(self) -> str:
        return f"struct({', '.join(f'{name}: {t}' for name, t in self.dtype_dict.items())})"

    def __repr__(self) -> str:
        return f"Struct({self.dtype_dict!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Struct, (self.dtype_dict,)

    def __getitem__(self, name: str) -> Type:
        if name not in self.dtype_dict:
            raise UnknownFieldError(
                f"no field {name!r}; this struct has {', '.join(self.dtype_dict)}"
            )
        return self.dtype_dict[name]

    def __getattr__(self, name: str) -> Type:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]


def field_offset(struct: Struct, name: str) -> int:
    """The position of a field's lowest bit."""
    position = list(struct.dtype_dict).index(name)
    return sum(dtype.bits for dtype in list(struct.dtype_dict.values())[:position])


def stored_type(dtype: Type) -> Type:
    """The type as the IR knows it: a struct is its packed word."""
    return integer(False, dtype.bits) if isinstance(dtype, Struct) else dtype


def dtype_to_hcl(dtype: TypeLike | None) -> Type:
    """The type itself, the one that a string spells, or for None the default type."""
    if dtype is None:
        return config.init_dtype
    if isinstance(dtype, str):
        return parse_type(dtype)
    if not isinstance(dtype, Type) or type(dtype) is Type:
        raise DTypeError(f'{dtype!r} is not a type; write one like hcl.Int(8) or "int8"')
    return dtype


def named_type(dtype: TypeLike | None) -> Type | None:
    """The type that the user gave, either here or to `init`."""
    return config.default_type if dtype is None else dtype_to_hcl(dtype)


def dtype_to_str(dtype: TypeLike) -> str:
    """A type as a string, such as "fixed8_4"."""
    return str(stored_type(dtype_to_hcl(dtype)))


def get_bitwidth(dtype: TypeLike) -> int:
    """All the bits of a type."""
    return dtype_to_hcl(dtype).bits


def get_fractional_bitwidth(dtype: TypeLike) -> int:
    """The bits of a type that follow its binary point."""
    return dtype_to_hcl(dtype).fracs
