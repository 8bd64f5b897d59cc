"""Reads the user's bytecode, which exists even where the source does not, as at a prompt.

This is the only module that knows how the instructions differ between versions of Python.
"""

from __future__ import annotations

import dis
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FrameType
from typing import Any, NamedTuple

_VARIABLE = re.compile(r"(LOAD|STORE)_(?:FAST(?!_AND_CLEAR)|NAME|GLOBAL|DEREF|CLOSURE)")
_RENAMED = {
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT"), "CONST"),
    **dict.fromkeys(("EXTENDED_ARG", "NOT_TAKEN"), "NOP"),
    **dict.fromkeys(("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"), "JUMP"),
    "LOAD_METHOD": "LOAD_ATTR",
    "BINARY_SUBSCR": "LOAD_SUBSCR",
    "PRECALL": "CALL",
}


class Op(NamedTuple):
    """An instruction. Every access to a variable is a LOAD or a STORE."""

    offset: int
    name: str
    argument: Any
    # By how much it changes the depth of the stack.
    effect: int
    line: int | None


def _decode(code: CodeType) -> Iterator[Op]:
    precall = None
    for each in dis.get_instructions(code):
        offset, line = each.offset, each.positions.lineno if each.positions else None
        name, argument = _RENAMED.get(each.opname, each.opname), each.argval
        effect = dis.stack_effect(each.opcode, each.arg, jump=False)
        if each.opname == "PRECALL":
            precall = Op(offset, name, argument, effect - 1, line)
            yield precall
        elif name == "CALL" and precall:
            continue
        elif kinds := _VARIABLE.findall(name):
            # One instruction may access two variables.
            variables = argument if len(kinds) > 1 else [argument]
            for kind, variable in zip(kinds, variables, strict=True):
                pushes = effect if len(kinds) == 1 else 1
                yield Op(offset, kind, variable, -1 if kind == "STORE" else pushes, line)
        elif name == "RETURN_CONST":
            yield Op(offset, "CONST", argument, 1, line)
            yield Op(offset, "RETURN_VALUE", None, -1, line)
        elif name == "BINARY_OP":
            name = "LOAD_SUBSCR" if each.argrepr == "[]" else name
            yield Op(offset, name, each.argrepr, effect, line)
        else:
            yield Op(offset, name, argument, effect, line)


class Code:
    """The instructions of a code object. Positions are indices into `ops`."""

    def __init__(self, code: CodeType) -> None:
        self.source = code
        self.ops = list(_decode(code))
        self.offsets = [op.offset for op in self.ops]

    def position(self, offset: int) -> int:
        return bisect_left(self.offsets, offset)

    def next_step(self, at: int) -> int:
        """The first instruction from here on that does something, following plain jumps."""
        for _ in self.ops:
            if self.ops[at].name not in ("NOP", "JUMP"):
                break
            at = self.position(self.ops[at].argument) if self.ops[at].name == "JUMP" else at + 1
        return at

    def operands_start(self, at: int, count: int) -> int:
        """Where the code begins that pushes the top `count` operands of an instruction."""
        while count > 0 and at > 0:
            at -= 1
            count -= self.ops[at].effect
        return at

    @cached_property
    def _handlers(self) -> dict[int, int]:
        """Where an exception at each instruction goes."""
        entries = dis.Bytecode(self.source).exception_entries  # type: ignore[attr-defined]
        return {
            at: self.position(entry.target)
            for entry in entries
            for at in range(self.position(entry.start), self.position(entry.end))
        }

    @cached_property
    def _bodies(self) -> dict[int, list[int]]:
        """The instructions inside each `with`, by its exception handler."""
        bodies = defaultdict(list)
        for at in self._handlers:
            handler = self._handlers.get(at)
            while handler is not None:
                if self.ops[handler + 1].name == "WITH_EXCEPT_START":
                    bodies[handler].append(at)
                outer = self._handlers.get(handler)
                handler = None if outer == handler else outer
        return bodies

    def with_handler(self, at: int) -> int | None:
        """If an instruction enters a `with`, the exception handler that identifies that block."""
        if self.ops[at].name != "BEFORE_WITH" and self.ops[at - 1].name != "LOAD_SPECIAL":
            return None
        handler = self._handlers.get(at + 1)
        return handler if handler in self._bodies else None

    def header(self, at: int) -> range:
        """The expression of the `with` that an instruction enters."""
        end = at if self.ops[at].name == "BEFORE_WITH" else at - 5
        return range(self.operands_start(end, 1), end)

    def body(self, handler: int) -> list[int]:
        return self._bodies[handler]

    def after_with(self, handler: int) -> int:
        """Where the code after a `with` begins. Its handler goes there to swallow an exception."""
        at = next(at for at in range(handler, len(self.ops)) if "IF_TRUE" in self.ops[at].name)
        at = self.position(self.ops[at].argument)
        # It drops the exception, then `__exit__` and the saved position, and in 3.14 `self` too.
        for _ in range(5 if self.ops[self._bodies[handler][0] - 1].name == "CALL" else 4):
            at = self.next_step(at) + 1
        return at


# By address, because hashing a code object takes time in proportion to its size. Each entry holds
# its code object, so the address cannot be reused.
_decoded: dict[int, Code] = {}
_MOST_DECODED = 512


def decoded(code: CodeType) -> Code:
    if (found := _decoded.get(id(code))) is None:
        if len(_decoded) >= _MOST_DECODED:
            _decoded.clear()
        found = _decoded[id(code)] = Code(code)
    return found


def running(frame: FrameType) -> tuple[Code, int]:
    """The code of a frame, and the position that it has reached."""
    code = decoded(frame.f_code)
    return code, bisect_right(code.offsets, frame.f_lasti) - 1
