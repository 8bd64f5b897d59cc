"""Host arrays: data in any hcl type, converted exactly to and from NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from hcl.ir import arithmetic, storage
from hcl.ir.storage import Cells
from hcl.ir.types import FLOAT32, FLOAT64, INT32, INT64, FixedPoint, Float, Type
from hcl.lang.types import TypeLike, named_type, stored_type
from hcl.support.errors import APIError, ArgumentTypeError, UnsupportedOperationError
from hcl.support.guard import guarded_once
from hcl.trace.inference import type_for_range

_EXACT_IN_FLOAT64 = 2.0**53
# Adding a half before rounding down would itself round.
_ROUNDERS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "down": np.floor,
    "toward_zero": np.trunc,
    "nearest": lambda x: np.floor(x) + (x - np.floor(x) >= 0.5),
    "nearest_even": np.rint,
    "nearest_away": lambda x: np.trunc(x) + np.sign(x) * (np.abs(x - np.trunc(x)) >= 0.5),
}


class Array:
    """What `asarray` returns. A built module reads and writes it in place."""

    def __init__(self, data: object, dtype: TypeLike | None = None) -> None:
        self.dtype = named_type(dtype) or _unnamed_type(data)
        self.cells = to_cells(data, stored_type(self.dtype))

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each dimension."""
        return tuple(self.cells.shape)

    def asnumpy(self) -> NDArray[Any]:
        """A copy: int64, uint64 or float64, or Python integers for more than 64 bits."""
        return from_cells(self.cells, stored_type(self.dtype))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.asnumpy(), dtype)

    def __getitem__(self, *arguments: object) -> NoReturn:
        raise UnsupportedOperationError(
            "an hcl.asarray is for passing to a built module; index its .asnumpy(), or in a "
            "program an hcl.const_tensor of it"
        )

    __setitem__ = __getitem__
    __iter__ = None

    def __repr__(self) -> str:
        return repr(self.asnumpy())

    def __str__(self) -> str:
        return str(self.asnumpy())


def _unnamed_type(data: object) -> Type:
    """Floats become Int(32), since HeteroCL programs pass them so to Int(32) parameters."""
    dtype = type_of_data(as_numbers(data))
    return INT32 if isinstance(dtype, Float) else dtype


def asarray(data: object, dtype: TypeLike | None = None) -> Array:
    """Copy a list or an ndarray into `dtype`, or the default type, casting each value.

    If neither is named, the type is Int(32), or a wider one for integers that need it.
    """
    return Array(data, dtype)


def cast_np(data: object, dtype: TypeLike | None) -> NDArray[Any]:
    """The values that `data` has once it is stored in `dtype`."""
    return asarray(data, dtype).asnumpy()


def refuse_masked(data: object, receiver: str) -> None:
    """NumPy would hand over whatever lies under the mask."""
    # Only a subclass is asked about, since np.ma is slow to load.
    if isinstance(data, np.ndarray) and type(data) is not np.ndarray and np.ma.is_masked(data):
        raise ArgumentTypeError(f"{receiver} cannot take a masked array; pass .filled(0)")


def as_numbers(data: object) -> NDArray[Any]:
    """An ndarray of the same values, with Python objects where NumPy's types would round."""
    if isinstance(data, Array):
        return data.asnumpy()
    refuse_masked(data, "an array")
    try:
        array = np.asarray(data)
        # NumPy turns a list into floats, losing bits, if no one integer type holds it all.
        if array.dtype.kind == "f" and not isinstance(data, (np.ndarray, np.generic)):
            if (np.abs(array) >= _EXACT_IN_FLOAT64).any():
                array = np.asarray(data, object)
    except (ValueError, TypeError, RuntimeError) as error:
        raise APIError(f"cannot make an array of this: {error}") from None
    if array.dtype.kind not in "biufO":
        raise APIError(f"an array holds real numbers, not {array.dtype}")
    return array


@guarded_once
def type_of_data(data: object) -> Type:
    """The type of a constant that was given none: Int(32), unless that would lose something."""
    if isinstance(data, Array):
        return data.dtype
    array = as_numbers(data)
    # A broadcast array may be far larger than memory, so each stored value is read just once.
    array = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    if array.dtype.kind == "O":
        items = [_python_number(item) for item in array.ravel()]
        if all(isinstance(item, int) for item in items):
            return type_for_range((int(min(items, default=0)), int(max(items, default=0))))
        return FLOAT64
    if array.dtype.kind != "f":
        return type_for_range((int(array.min(initial=0)), int(array.max(initial=0))))
    return FLOAT32 if array.itemsize <= 4 else FLOAT64


@guarded_once
def to_cells(data: object, dtype: Type) -> Cells:
    array = as_numbers(data)
    with np.errstate(over="ignore", invalid="ignore"):
        values = _converted_at_once(array.ravel(), dtype)
        if values is not None:
            return values.astype(storage.cell_dtype(dtype)).reshape(array.shape)
    items = map(_python_number, array.ravel().tolist())
    cells = storage.encode([arithmetic.from_number(item, dtype) for item in items], dtype)
    return cells.reshape(array.shape)


def _converted_at_once(array: NDArray[Any], dtype: Type) -> NDArray[Any] | None:
    """The floats or raw integers of `dtype`, if NumPy's own types can find them exactly."""
    if array.dtype.kind == "O" or dtype.bits > 64:
        return None
    if isinstance(dtype, Float):
        return array
    if array.dtype.kind != "f" and dtype.overflow == "wrap":
        return _wrapped(array.astype(np.uint64) << np.uint64(dtype.fracs), dtype)
    reals = array.astype(np.float64)
    scaled = np.ldexp(reals, dtype.fracs)
    is_exact = array.dtype.kind == "f" or (np.abs(reals) < _EXACT_IN_FLOAT64).all()
    if not is_exact or not (np.abs(scaled) < 2.0**63).all():
        return None
    raw = _ROUNDERS[dtype.rounding or "toward_zero"](scaled).astype(np.int64)
    if dtype.overflow == "saturate":
        raw = np.clip(raw, dtype.lowest, min(dtype.highest, INT64.highest))
    return _wrapped(raw, dtype)


def first_misfit(array: NDArray[Any], dtype: Type) -> tuple[int, ...] | None:
    """The index of the first value that `dtype` cannot hold, if there is one.

    Floats and fixed point may round a value, and a saturating type may clamp it. Anything else
    that would change it is a misfit: a wrap, an overflow to infinity, or a lost fraction.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        fits = _fitting(array.ravel(), dtype)
    if fits is None or fits.all():
        return None
    return tuple(map(int, np.unravel_index(fits.argmin(), array.shape)))


def _fitting(array: NDArray[Any], dtype: Type) -> Any:
    """A mask of the values that fit, or None if all do."""
    if array.dtype.kind == "O":
        return np.array([_fits(_python_number(item), dtype) for item in array], bool)
    if array.dtype.kind == "b":
        array = array.astype(np.uint8)
    if isinstance(dtype, Float):
        return np.isfinite(array.astype(storage.cell_dtype(dtype))) == np.isfinite(array)
    if dtype.overflow == "saturate":
        return ~np.isnan(array)
    lowest, highest = -(-dtype.lowest >> dtype.fracs), dtype.highest >> dtype.fracs
    is_whole, is_fixed = array.dtype.kind != "f", isinstance(dtype, FixedPoint)
    if (is_whole or is_fixed) and lowest <= array.min(initial=0).item():
        if array.max(initial=0).item() <= highest:
            return None
    if is_whole:
        return (array >= lowest) & (array <= highest)
    raw = _ROUNDERS[dtype.rounding or "toward_zero"](np.ldexp(array.astype(float), dtype.fracs))
    # The limit is a power of two, so it is exact as a float.
    limit = np.ldexp(1.0, dtype.bits - dtype.signed)
    in_range = np.isfinite(raw) & (raw >= (-limit if dtype.signed else 0)) & (raw < limit)
    return in_range if is_fixed else in_range & (raw == array)


def _fits(number: int | float, dtype: Type) -> bool:
    if isinstance(number, float) and not math.isfinite(number):
        return isinstance(dtype, Float) or (dtype.overflow == "saturate" and math.isinf(number))
    stored = arithmetic.from_number(number, dtype)
    if isinstance(dtype, Float):
        return math.isfinite(stored)
    error = abs(Fraction(number) * 2**dtype.fracs - stored)
    return dtype.overflow == "saturate" or (
        error < 1 if isinstance(dtype, FixedPoint) else not error
    )


def _python_number(item: object) -> int | float:
    if isinstance(item, (int, np.integer, np.bool_)):
        return int(item)
    if isinstance(item, (float, np.floating)):
        return float(item)
    raise APIError(f"an array holds real numbers, not {type(item).__name__}")


def _wrapped(raw: NDArray[Any], dtype: Type) -> NDArray[Any]:
    """The low bits of each integer, extended to 64."""
    spare = 64 - dtype.bits
    high = raw.astype(np.uint64) << spare
    result: NDArray[Any] = (high.view(np.int64) if dtype.signed else high) >> spare
    return result


def from_cells(cells: Cells, dtype: Type) -> NDArray[Any]:
    return _decoded(cells.ravel(), dtype).reshape(cells.shape)


def _decoded(cells: Cells, dtype: Type) -> NDArray[Any]:
    if isinstance(dtype, Float):
        # NumPy warns when it widens a signalling NaN.
        with np.errstate(invalid="ignore"):
            return cells.astype(np.float64)
    is_fixed = isinstance(dtype, FixedPoint)
    if dtype.bits <= 64:
        raw = _wrapped(cells, dtype)
        return np.ldexp(raw.astype(np.float64), -dtype.fracs) if is_fixed else raw
    values = storage.decode(cells, dtype)
    if is_fixed:
        return np.array([arithmetic.cast(value, dtype, FLOAT64) for value in values], np.float64)
    return np.array(values, object)
