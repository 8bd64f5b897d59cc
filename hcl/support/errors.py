"""Every error that hcl raises on purpose."""

from __future__ import annotations

from hcl.support.source import Location, user_location

_LONGEST_SOURCE_LINE = 200


class HCLError(Exception):
    """An error at a line of the user's program: `loc`, or else the line now running."""

    def __init__(self, message: str = "", loc: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.loc = loc or user_location()

    def __str__(self) -> str:
        if self.loc is None:
            return self.message
        source = self.loc.text()[:_LONGEST_SOURCE_LINE]
        return f"{self.loc}: {self.message.rstrip()}" + (f"\n    {source}" if source else "")


class APIError(HCLError):
    """A function was called in a way that it does not support."""


class DTypeError(HCLError):
    """A type is malformed, or wrong for its place."""


class TensorError(HCLError):
    """A tensor was indexed or assigned wrongly."""


class DSLError(HCLError):
    """A statement stands where it has no meaning."""


class DeviceError(HCLError):
    """A device or platform is unknown or badly described."""


class ScheduleError(HCLError):
    """A schedule request cannot be proven to leave the results unchanged."""


class AssertError(HCLError):
    """An `assert_` failed while the program ran."""


class HCLValueError(HCLError):
    """An argument has the right type and an impossible value."""


class HCLNotImplementedError(HCLError):
    """The request is meaningful, but hcl cannot carry it out."""


class MLIRLimitationError(HCLError):
    """Never raised; HeteroCL programs name it in `except` clauses."""


class IRError(HCLError):
    """IR text does not parse, or a module breaks a rule of the IR."""


class BoundsError(TensorError, IndexError):
    """An index is out of range: certainly, at build time, or in fact, at run time."""


class DivisionByZeroError(HCLError, ZeroDivisionError):
    """An integer or fixed-point divisor was zero while the program ran."""


class OutOfMemoryError(HCLError, MemoryError):
    """The memory that a build or a run needs is not to be had."""


class DeadlockError(HCLError):
    """On a simulated device, every unfinished stage waits for a FIFO that another must serve."""


class ArgumentError(APIError, HCLValueError, ValueError):
    """A bad argument value, which HeteroCL programs catch under any of these names."""


class LimitError(APIError):
    """A program or a file is past one of the stated limits."""


class UnsupportedOperationError(APIError, TypeError):
    """Python or NumPy asked a traced value or a statement for what it cannot give."""


class CallError(APIError, TypeError):
    """A call with too few or too many arguments, or with one of a class that it cannot take."""


class NoSuchAxisError(APIError, IndexError):
    """A position past the last loop of a stage."""


class StatementError(APIError, DSLError):
    """A misplaced statement, which HeteroCL's two dialects report under different names."""


class TargetError(APIError, RuntimeError):
    """An unknown target."""


class UnknownMemberError(APIError, AttributeError):
    """A stage has no nested stage, loop or tensor of that name."""


class WholeTensorError(APIError, TensorError):
    """A tensor stands where one element is needed."""


class ArgumentTypeError(APIError, DTypeError):
    """An argument is of the wrong type or kind."""


class UnknownHandleError(APIError, ScheduleError):
    """A handle belongs to another program or another schedule."""


class LayoutError(ScheduleError, RuntimeError):
    """A `reshape` or `reform` that does not fit its tensor."""


class ReaderInBetweenError(ScheduleError):
    """A `compute_at` passes a reader of the stage, which a later call may yet move along."""
