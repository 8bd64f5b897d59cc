"""Describes a user's function, so that a resumed search notices when it was edited."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType

# How far helpers that call further helpers are followed.
_DEPTH = 4


def describe_function(value: object, depth: int = _DEPTH) -> str:
    """Its code and the values that it uses, as text that is the same in any process."""
    if isinstance(value, FunctionType):
        code = value.__code__
        names = _names(code) & value.__globals__.keys()
        parts: list[object] = [code, value.__defaults__, value.__kwdefaults__]
        with suppress(ValueError):  # A variable may have no value yet.
            parts += [cell.cell_contents for cell in value.__closure__ or ()]
        parts += (value.__globals__[name] for name in sorted(names))
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, *value.co_consts]
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    else:
        return re.sub(r" at 0x\w+", "", repr(value))
    return " ".join(describe_function(part, depth - 1) for part in parts if depth)


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)
