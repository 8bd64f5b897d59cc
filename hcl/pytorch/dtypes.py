"""PyTorch's element types, and its conversions between them."""

from __future__ import annotations

from typing import Any

import torch

from hcl.ir.types import BOOL, FLOAT32, FLOAT64, Type, integer
from hcl.lang.compute import cast
from hcl.support.errors import APIError, HCLNotImplementedError
from hcl.trace.values import Value, to_value

_TYPES: dict[Any, Type] = {
    torch.bool: BOOL,
    torch.float32: FLOAT32,
    torch.float64: FLOAT64,
    **{getattr(torch, f"int{bits}"): integer(True, bits) for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): integer(False, bits) for bits in (8, 16, 32, 64)},
}


def element_type(dtype: Any) -> Type:
    if dtype not in _TYPES:
        raise HCLNotImplementedError(
            f"hcl has no {dtype}; it takes float32, float64, integers and bool, so convert the "
            "model and its inputs with .float()"
        )
    return _TYPES[dtype]


def require_on_cpu(name: str, tensor: Any) -> None:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        raise APIError(
            f"{name} is a {kind} tensor on {tensor.device}; hcl needs a dense tensor on the CPU"
        )


def converted(operand: object, dtype: Type) -> Value:
    """Converts as PyTorch does: any nonzero value is true, where a cast keeps the low bit."""
    value = to_value(operand)
    return value != 0 if dtype == BOOL and value.dtype != BOOL else cast(dtype, value)
