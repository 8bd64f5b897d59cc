"""Host arrays: data in any hcl type, converted exactly to and from NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hcl.ir import arithmetic, storage
from hcl.ir.errors import APIError
from hcl.ir.storage import Cells
from hcl.ir.types import FLOAT64, FixedPoint, Float, Type
from hcl.types import TypeLike, dtype_to_hcl, stored_type


class Array:
    """What `asarray` returns. A built module reads and writes it in place."""

    def __init__(self, data: object, dtype: TypeLike | None = None) -> None:
        self.dtype = dtype_to_hcl(dtype)
        self.cells = to_cells(data, stored_type(self.dtype))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.cells.shape)

    def asnumpy(self) -> NDArray[Any]:
        """A copy: int64, uint64 or float64, or Python integers for more than 64 bits."""
        return from_cells(self.cells, stored_type(self.dtype))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.asnumpy(), dtype)

    def __repr__(self) -> str:
        return repr(self.asnumpy())

    def __str__(self) -> str:
        return str(self.asnumpy())


def asarray(data: object, dtype: TypeLike | None = None) -> Array:
    """Copy a list or an ndarray into `dtype`, or the default type, as `cast` converts floats."""
    return Array(data, dtype)


def cast_np(data: object, dtype: TypeLike | None) -> NDArray[Any]:
    """The values that `data` has once it is stored in `dtype`."""
    return asarray(data, dtype).asnumpy()


def _numbers(data: object) -> NDArray[Any]:
    if isinstance(data, Array):
        return data.asnumpy()
    try:
        array = np.asarray(data)
        # NumPy turns a list into floats, losing bits, if no one integer type holds it all.
        if array.dtype.kind == "f" and not isinstance(data, (np.ndarray, np.generic)):
            if (np.abs(array) >= 2.0**53).any():
                array = np.asarray(data, object)
    except ValueError as error:
        raise APIError(f"cannot make an array of this: {error}") from None
    if array.dtype.kind not in "biufO":
        raise APIError(f"an array holds real numbers, not {array.dtype}")
    return array


def to_cells(data: object, dtype: Type) -> Cells:
    array = _numbers(data)
    shape, array = array.shape, array.ravel()
    cell = storage.cell_dtype(dtype)
    has_modes = dtype.rounding is not None or dtype.overflow != "wrap"
    if array.dtype.kind != "O" and dtype.bits <= 64 and not has_modes:
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(dtype, Float):
                return array.astype(cell).reshape(shape)
            if array.dtype.kind != "f":
                raw = array.astype(np.uint64) << np.uint64(dtype.fracs)
                return _wrapped(raw, dtype).astype(cell).reshape(shape)
            scaled = np.ldexp(array.astype(np.float64), dtype.fracs)
            if (np.abs(scaled) < 2.0**63).all():
                return _wrapped(scaled.astype(np.int64), dtype).astype(cell).reshape(shape)
    values = [arithmetic.from_number(_python_number(item), dtype) for item in array.tolist()]
    return storage.encode(values, dtype).reshape(shape)


def _python_number(item: object) -> int | float:
    if isinstance(item, (int, np.integer, np.bool_)):
        return int(item)
    if isinstance(item, (float, np.floating)):
        return float(item)
    raise APIError(f"an array holds real numbers, not {type(item).__name__}")


def _wrapped(raw: NDArray[Any], dtype: Type) -> NDArray[Any]:
    """The low bits of each integer, extended to 64."""
    spare = 64 - dtype.bits
    high = raw.astype(np.uint64) << np.uint64(spare)
    result: NDArray[Any] = (
        high.view(np.int64) >> spare if dtype.signed else high >> np.uint64(spare)
    )
    return result


def from_cells(cells: Cells, dtype: Type) -> NDArray[Any]:
    if isinstance(dtype, Float):
        return cells.astype(np.float64)
    is_fixed = isinstance(dtype, FixedPoint)
    if dtype.bits <= 64:
        raw = _wrapped(cells.ravel(), dtype)
        return (np.ldexp(raw.astype(np.float64), -dtype.fracs) if is_fixed else raw).reshape(
            cells.shape
        )
    values = storage.decode(cells, dtype)
    if is_fixed:
        values = [arithmetic.cast(value, dtype, FLOAT64) for value in values]
    return np.array(values, np.float64 if is_fixed else object).reshape(cells.shape)
