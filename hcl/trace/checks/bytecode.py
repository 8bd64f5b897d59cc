"""Reads the user's bytecode, which exists even where the source does not, as at a prompt.

This is the only module that knows how the instructions differ between versions of Python.
"""

from __future__ import annotations

import dis
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias

# A variable, then the attributes and items that lead from it: `p.x[0]` is ("p", ".x", 0).
Path: TypeAlias = tuple[object, ...]
# An item whose key is not a constant.
ANY_ITEM = Ellipsis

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


class Mention(NamedTuple):
    """A place in the code that reads or assigns a variable, or something inside one."""

    path: Path
    is_store: bool
    # Whether it may change the object: by a store, an augmented assignment or a method.
    may_change: bool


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
        else:
            is_subscript = name == "BINARY_OP" and each.argrepr == "[]"
            yield Op(offset, "LOAD_SUBSCR" if is_subscript else name, argument, effect, line)


class Code:
    """The instructions of a code object. Positions are indices into `ops`."""

    def __init__(self, code: CodeType) -> None:
        self._code = code
        self.ops = list(_decode(code))
        self._offsets = [op.offset for op in self.ops]

    def running(self, frame: FrameType) -> int:
        return bisect_right(self._offsets, frame.f_lasti) - 1

    def position(self, offset: int) -> int:
        return bisect_left(self._offsets, offset)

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
        entries = dis.Bytecode(self._code).exception_entries  # type: ignore[attr-defined]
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

    @cached_property
    def _subscripts(self) -> dict[int, int]:
        """Each subscript, by where its key begins."""
        found = (at for at, op in enumerate(self.ops) if op.name.endswith("_SUBSCR"))
        return {self.operands_start(at, 1): at for at in found}

    def mention(self, at: int) -> tuple[Mention, int]:
        """What a LOAD and the attributes and subscripts after it name, and where those end."""
        path: list[object] = [self.ops[at].argument]
        may_change, at = False, at + 1
        while True:
            op = self.ops[at]
            if op.name == "NOP" or (op.name, op.argument) == ("COPY", 1):
                may_change, at = may_change or op.name == "COPY", at + 1
                continue
            if op.name in ("LOAD_ATTR", "STORE_ATTR"):
                path.append(f".{op.argument}")
                may_change |= op.effect > 0
            elif at in self._subscripts:
                is_constant = op.name == "CONST" and self._subscripts[at] == at + 1
                path.append(op.argument if is_constant else ANY_ITEM)
                at = self._subscripts[at]
            else:
                is_augmented = ("COPY", 2) in (each[1:3] for each in self.ops[at : at + 8])
                return Mention(tuple(path), False, may_change or is_augmented), at
            if self.ops[at].name.startswith("STORE"):
                return Mention(tuple(path), True, True), at + 1
            at += 1

    def mentions(self, positions: list[int]) -> Iterator[Mention]:
        for at in positions:
            op = self.ops[at]
            if op.name == "STORE":
                yield Mention((op.argument,), True, False)
            elif op.name == "LOAD":
                # Taking the length of a container reads none of its items.
                before = (each.argument for each in self.ops[max(at - 2, 0) : at])
                mention, end = self.mention(at)
                if "len" not in before or self.ops[end].name != "CALL":
                    yield mention
            elif isinstance(op.argument, CodeType):
                yield from (Mention((name,), False, False) for name in _outer_names(op.argument))


def _outer_names(code: CodeType) -> Iterator[str]:
    """The globals that a nested function reads."""
    for each in dis.get_instructions(code):
        if each.opname == "LOAD_GLOBAL":
            yield each.argval
        elif isinstance(each.argval, CodeType):
            yield from _outer_names(each.argval)


class _ByIdentity:
    """Hashing a code object takes time in proportion to its size."""

    def __init__(self, code: CodeType) -> None:
        self.code = code

    def __hash__(self) -> int:
        return id(self.code)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and self.code is other.code


@lru_cache(maxsize=512)
def _read(key: _ByIdentity) -> Code:
    return Code(key.code)


def running(frame: FrameType) -> tuple[Code, int]:
    """The code of a frame, and the position that it has reached."""
    code = _read(_ByIdentity(frame.f_code))
    return code, code.running(frame)
