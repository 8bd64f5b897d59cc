"""The errors, under the module name that HeteroCL's older dialect uses."""

from hcl.ir.errors import (
    APIError,
    AssertError,
    BoundsError,
    DeadlockError,
    DeviceError,
    DivisionByZeroError,
    DSLError,
    DTypeError,
    HCLError,
    HCLNotImplementedError,
    HCLValueError,
    IRError,
    MLIRLimitationError,
    ScheduleError,
    TensorError,
)

__all__ = [
    "APIError",
    "AssertError",
    "BoundsError",
    "DSLError",
    "DTypeError",
    "DeadlockError",
    "DeviceError",
    "DivisionByZeroError",
    "HCLError",
    "HCLNotImplementedError",
    "HCLValueError",
    "IRError",
    "MLIRLimitationError",
    "ScheduleError",
    "TensorError",
]
