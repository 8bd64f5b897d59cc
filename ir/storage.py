"""How elements lie in memory: row-major and little-endian, extended to a whole cell.

A cell has 1, 2, 4 or 8 bytes, or a multiple of 16 for types wider than 64 bits. LLVM pads wide
integers to that, and steps by the padded size when it splits a masked vector access into lanes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hcl.ir.arithmetic import Number, wrap
from hcl.ir.types import Float, Type

Cells: TypeAlias = NDArray[Any]


def cell_bits(bits: int) -> int:
    return next((cell for cell in (8, 16, 32, 64) if bits <= cell), -(-bits // 128) * 128)


def cell_bytes(dtype: Type) -> int:
    return cell_bits(dtype.bits) // 8


@lru_cache(maxsize=1024)
def cell_dtype(dtype: Type) -> np.dtype[Any]:
    if isinstance(dtype, Float):
        kind = "f"
    elif dtype.bits > 64:
        kind = "V"
    else:
        kind = "i" if dtype.signed else "u"
    return np.dtype(f"{kind}{cell_bytes(dtype)}")


def encode(values: Sequence[Number], dtype: Type) -> Cells:
    """A flat array of cells that hold these floats or raw integers."""
    if dtype.bits <= 64:
        return np.array(values, cell_dtype(dtype))
    size = cell_bytes(dtype)
    data = b"".join(int(value).to_bytes(size, "little", signed=dtype.signed) for value in values)
    return np.frombuffer(data, cell_dtype(dtype)).copy()


def decode(cells: Cells | bytes, dtype: Type) -> list[Number]:
    """The floats or raw integers in some cells, in row-major order. Spare high bits are ignored."""
    data = cells if isinstance(cells, bytes) else cells.tobytes()
    values = np.frombuffer(data, cell_dtype(dtype)).tolist()
    if dtype.bits > 64:
        return [wrap(int.from_bytes(value, "little"), dtype) for value in values]
    if dtype.bits == cell_bits(dtype.bits):
        return list(values)
    return [wrap(value, dtype) for value in values]
