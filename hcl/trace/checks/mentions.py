"""Lists the variables, items and attributes that some bytecode reads and assigns, in order."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import NamedTuple, TypeAlias

from hcl.trace.checks.bytecode import Code, decoded

# A variable, then the attributes and items that lead from it: `p.x[0]` is ("p", ".x", 0).
Path: TypeAlias = tuple[object, ...]
# An item whose key is not a constant.
_ANY_ITEM = Ellipsis
# The instructions after the load of `n` in `n += 1`, `n[0] += 1`, f"{n}" and f"{n:02d}".
_COUNTING = re.compile(r"(\S+ COPY COPY LOAD_SUBSCR )?CONST \+=|(CONST )?(FORMAT|CONVERT)_")


class Mention(NamedTuple):
    """A place in the code that reads or assigns a variable, or something inside one."""

    path: Path
    is_store: bool = False
    # Whether it may change the object: by a store, an augmented assignment or a method.
    may_change: bool = False
    # Whether it only increments or formats the value, as code does that numbers its stages.
    only_counts: bool = False

    def overlaps(self, path: Path) -> bool:
        pairs = zip(self.path, path, strict=False)
        return all(a == b or a is _ANY_ITEM or (isinstance(a, int) and a < 0) for a, b in pairs)


class Mentions(NamedTuple):
    in_order: Sequence[Mention]
    # Each variable, with whether the code visibly changes its object.
    variables: dict[str, bool]


@lru_cache(maxsize=4096)
def in_block(code: Code, at: int, with_header: bool) -> Mentions:
    """What the `with` that begins here mentions. If there is none, any variable may be involved."""
    if (handler := code.with_handler(at)) is None:
        return _collected(list(_scan(code, range(len(code.ops)))))._replace(in_order=())
    header = code.header(at) if with_header else ()
    return _collected(list(_scan(code, [*header, *code.body(handler)])))


@lru_cache(maxsize=4096)
def in_function(code: Code) -> Mentions:
    """What a function mentions of its globals and closure variables."""
    own = {*code.source.co_varnames, *code.source.co_cellvars}
    found = _scan(code, range(len(code.ops)))
    return _collected([each for each in found if each.path[0] not in own])


@lru_cache(maxsize=4096)
def in_method(code: Code, receiver: Path) -> list[Mention]:
    """What a method mentions of `self`, as paths from the object that it is called on."""
    name = code.source.co_varnames[:1]
    found = (each for each in _scan(code, range(len(code.ops))) if each.path[:1] == name)
    return [each._replace(path=receiver + each.path[1:]) for each in found]


def _collected(mentions: list[Mention]) -> Mentions:
    changed = {each.path[0] for each in mentions if each.may_change}
    return Mentions(mentions, {str(each.path[0]): each.path[0] in changed for each in mentions})


def _scan(code: Code, positions: Sequence[int]) -> Iterator[Mention]:
    ops = code.ops
    subscripts = [at for at in positions if ops[at].name.endswith("_SUBSCR")]
    by_key_start = {code.operands_start(at, 1): at for at in subscripts}
    for at in positions:
        op = ops[at]
        before = [each.argument for each in ops[max(at - 2, 0) : at]]
        if op.name == "STORE":
            # The load in `n += 1` stands for the whole statement.
            if before[-1:] != ["+="]:
                yield Mention((op.argument,), is_store=True)
        elif op.name == "LOAD":
            mention, end = _follow(code, at, by_key_start)
            following = [
                x.argument if x.name == "BINARY_OP" else x.name for x in ops[end : end + 6]
            ]
            is_argument = following[:1] == ["CALL"]
            # Taking the length of a container reads none of its items.
            if is_argument and "len" in before:
                continue
            only_counts = (
                _COUNTING.match(" ".join(following))
                or (is_argument and ("str" in before or "format" in before))
                or (following[:1] == ["%"] and ops[at - 1].name == "CONST")
            )
            yield mention._replace(only_counts=bool(only_counts))
        elif isinstance(op.argument, CodeType):
            # A lambda or a comprehension. Loads before it have named its closure variables.
            inner = in_function(decoded(op.argument)).in_order
            yield from (each for each in inner if each.path[0] not in op.argument.co_freevars)


def _follow(code: Code, at: int, subscripts: dict[int, int]) -> tuple[Mention, int]:
    """What a LOAD and the attributes and subscripts after it name, and where those end."""
    path: list[object] = [code.ops[at].argument]
    may_change = False
    while True:
        op = code.ops[at := at + 1]
        if op.name == "NOP" or op[1:3] == ("COPY", 1):
            may_change |= op.name == "COPY"
        elif op[1:3] == ("LOAD_ATTR", "clear"):
            return Mention(tuple(path), True, True), at
        elif op.name in ("LOAD_ATTR", "STORE_ATTR"):
            path.append(f".{op.argument}")
            # Loading a method pushes its object too.
            may_change |= op.effect > 0
        elif at in subscripts:
            is_constant = op.name == "CONST" and subscripts[at] == at + 1
            path.append(op.argument if is_constant else _ANY_ITEM)
            at = subscripts[at]
        else:
            is_augmented = ("COPY", 2) in (each[1:3] for each in code.ops[at : at + 8])
            return Mention(tuple(path), False, may_change or is_augmented), at
        if code.ops[at].name.startswith(("STORE", "DELETE")):
            return Mention(tuple(path), True, True), at + 1
