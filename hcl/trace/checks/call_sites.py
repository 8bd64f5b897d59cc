"""Reads the user's own code, where only that tells a slip from a sound use of the same call."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import numbers
from collections import ChainMap
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType

_PADDING = (dis.opmap["CACHE"], dis.EXTENDED_ARG)
_DROPS_TESTS_OR_ITERATES = ("POP_TOP", "TO_BOOL", "IF_FALSE", "IF_TRUE", "GET_ITER")
# So that a look-up takes the same time in a dict of any size.
_ENTRIES_SAMPLED = 8


def keeps_result(caller: FrameType) -> bool:
    """False if the call under way is a whole statement, a condition, or the subject of a `for`."""
    code = caller.f_code.co_code
    following = (code[at] for at in range(caller.f_lasti + 2, len(code), 2))
    opcode = next((each for each in following if each not in _PADDING), _PADDING[0])
    return not dis.opname[opcode].endswith(_DROPS_TESTS_OR_ITERATES)


def searches_numbers(caller: FrameType) -> bool:
    """Whether `x in table`, `table[x]` or `table.get(x)` is under way, on a table of numbers.

    A dict that holds traced values is a memo, in which a look-up by identity is what is meant.
    """
    code = caller.f_code
    if (searched := _searched(code, code.co_filename, caller.f_lasti)) is None:
        return False
    table = _value_of(searched, caller)
    entries = table.items() if isinstance(table, Mapping) else table
    sample = tuple(islice(entries, _ENTRIES_SAMPLED)) if isinstance(entries, Set) else ()
    return bool(sample) and _is_numeric(sample)


@lru_cache(maxsize=256)
def _searched(code: CodeType, file: str, offset: int) -> ast.expr | None:
    """The container of the look-up at an instruction. None also where there is no source."""
    first, last, start, stop = next(islice(code.co_positions(), offset // 2, None))
    if first is None or last is None:
        return None
    lines = [linecache.getline(file, number).encode() for number in range(first, last + 1)]
    lines[-1] = lines[-1][:stop]
    with suppress(SyntaxError, ValueError):
        match ast.parse(b"(%b\n)" % b"".join(lines)[start:], mode="eval").body:
            case (
                ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[table])
                | ast.Subscript(value=table)
                | ast.Call(func=ast.Attribute(value=table, attr="get"))
            ):
                return table
    return None


def _value_of(node: ast.expr, frame: FrameType) -> object:
    """Of a literal or a dotted name, without running any of the user's code."""
    if isinstance(node, ast.Name):
        return ChainMap(frame.f_locals, frame.f_globals).get(node.id)
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_value_of(node.value, frame), node.attr, None)
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return None


def _is_numeric(item: object) -> bool:
    if isinstance(item, tuple):
        return all(map(_is_numeric, item))
    return isinstance(item, numbers.Number)
