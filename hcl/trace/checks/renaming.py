"""`n += 1` on a scalar makes the name mean `n + 1`, and leaves the scalar as it was."""

from __future__ import annotations

from collections.abc import Callable

from hcl.support.errors import APIError
from hcl.trace.state import Frame
from hcl.trace.values import Operand, Value


def _in_place(op: str) -> Callable[[Renamable, object], Value]:
    def method(self: Renamable, other: object) -> Value:
        result: Value = getattr(self, f"__{op}__")(other)
        frame = self._control_frame()
        return result if frame is None else _Renamed(result, frame)

    return method


class Renamable(Operand):
    __slots__ = ()

    def _control_frame(self) -> Frame | None:
        """The loop or branch after which a user would expect `+=` to have counted."""
        raise NotImplementedError

    __iadd__, __isub__ = _in_place("add"), _in_place("sub")
    __imul__, __ipow__ = _in_place("mul"), _in_place("pow")
    __itruediv__, __ifloordiv__ = _in_place("truediv"), _in_place("floordiv")
    __imod__, __ixor__ = _in_place("mod"), _in_place("xor")
    __iand__, __ior__ = _in_place("and"), _in_place("or")
    __ilshift__, __irshift__ = _in_place("lshift"), _in_place("rshift")


class _Renamed(Value, Renamable):
    """A value that may be used only in the loop or branch that made it."""

    __slots__ = ("_frame",)
    _frame: Frame

    def __init__(self, value: Value, frame: Frame) -> None:
        super().__init__(value.ir_node, value.dtype, value.raw_span)
        object.__setattr__(self, "_frame", frame)

    def _control_frame(self) -> Frame:
        return self._frame

    def as_value(self) -> Value:
        if not self._frame.is_open:
            raise APIError(
                "`n += 1` in a loop or a branch only renames a value, and leaves the scalar n as "
                "it was; write `n.v += 1`"
            )
        return self
