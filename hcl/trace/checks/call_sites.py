"""Tells a mistake from a sound use of the same call by the instructions around it."""

from __future__ import annotations

import inspect
import numbers
from collections import ChainMap
from collections.abc import Mapping, Set
from itertools import islice
from types import FrameType

from hcl.trace.checks.bytecode import Op, running

_DROPS_TESTS_OR_ITERATES = ("POP_TOP", "TO_BOOL", "IF_FALSE", "IF_TRUE", "GET_ITER")
_LITERALS = ("CONST", "NOP", "BUILD_", "MAP_ADD", "SET_UPDATE", "DICT_UPDATE")
# So that a look-up takes the same time in a dict of any size.
_ENTRIES_SAMPLED = 8


def keeps_result(caller: FrameType) -> bool:
    """False if the call under way is a whole statement, a condition, or the subject of a `for`."""
    code, at = running(caller)
    return not code.ops[code.next_step(at + 1)].name.endswith(_DROPS_TESTS_OR_ITERATES)


def assigns_to_result(caller: FrameType | None) -> bool:
    """Whether `(x + 1)[k] = v` is under way. Nothing can see that result again, as in Python."""
    if caller is None:
        return False
    code, at = running(caller)
    is_store = code.ops[at].name in ("STORE_SUBSCR", "STORE_SLICE")
    start = code.operands_start(at, 2 if code.ops[at].name == "STORE_SLICE" else 1)
    return is_store and code.ops[start - 1].name == "BINARY_OP"


def follows_a_store(caller: FrameType | None) -> bool:
    """Whether a later target of `a.v, b.v = x, y` is being assigned."""
    if caller is None:
        return False
    code, at = running(caller)
    operands = {"STORE_ATTR": 1, "STORE_SUBSCR": 2}.get(code.ops[at].name)
    before = code.ops[code.operands_start(at, operands) - 1] if operands else None
    return before is not None and before.name.startswith("STORE")


def searches_numbers(caller: FrameType) -> bool:
    """Whether `x in table`, `table[x]` or `table.get(x)` is under way, on a table of numbers.

    A dict that holds traced values is a memo, in which a look-up by identity is what is meant.
    """
    code, at = running(caller)
    op = code.ops[at]
    if op.name == "CONTAINS_OP":
        end = at
    elif op.name in ("LOAD_SUBSCR", "CALL"):
        end = code.operands_start(at, op.argument if op.name == "CALL" else 1)
        if op.name == "CALL" and code.ops[end := end - 1][1:3] != ("LOAD_ATTR", "get"):
            return False
    else:
        return False
    table = _table(code.ops[code.operands_start(end, 1) : end], caller)
    entries = table.items() if isinstance(table, Mapping) else table
    sample = tuple(islice(entries, _ENTRIES_SAMPLED)) if isinstance(entries, Set) else ()
    return bool(sample) and _is_numeric(sample)


def _table(ops: list[Op], frame: FrameType) -> object:
    """The constants of a literal, or the value of a dotted name. None of the user's code runs."""
    if all(op.name.startswith(_LITERALS) for op in ops):
        return {op.argument for op in ops if op.name == "CONST"}
    value = None
    for op in ops:
        if op.name == "LOAD" and value is None:
            value = ChainMap(frame.f_locals, frame.f_globals).get(op.argument)
        elif op.name == "LOAD_ATTR":
            value = inspect.getattr_static(value, op.argument, None)
        elif op.name != "NOP":
            return None
    return value


def _is_numeric(item: object) -> bool:
    if isinstance(item, (tuple, frozenset)):
        return all(map(_is_numeric, item))
    return isinstance(item, numbers.Number)
