"""Python takes a `return`, `break` or `continue` while tracing, whatever block it stands in."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import FrameType

from hcl.support.errors import StatementError
from hcl.support.source import Location
from hcl.trace.checks.bytecode import Code, running

_BRANCHES = frozenset(dis.opname[opcode] for opcode in dis.hasjrel)


def refuse_jump(caller: FrameType, handler: int, *, in_loop: bool, may_return: bool) -> None:
    """Raises if `caller` is leaving a `with` by a jump that changes what is traced.

    A jump is harmless if it leads to what follows the block anyway, and leaves no traced loop.
    """
    code, at = running(caller)
    outcome = _outcome(code, at, handler)
    if outcome == "stays" or (outcome == "leaves" and not in_loop):
        return
    if outcome == "returns" and may_return and not in_loop:
        return
    own_line = code.ops[at].line
    lines = (op.line for op in reversed(code.ops[code.body(handler)[0] : at]))
    raise StatementError(
        "Python takes this return, break or continue while tracing, whatever the condition or the "
        "loop around it. For break write hcl.break_() in an hcl.for_ or hcl.while_, for continue "
        "put the rest under hcl.else_(), and in a def_ or a compute write hcl.return_(value)",
        Location(
            caller.f_code.co_filename,
            next((line for line in lines if line not in (None, own_line)), None) or caller.f_lineno,
        ),
    )


@lru_cache(maxsize=4096)
def _outcome(code: Code, exit_call: int, handler: int) -> str:
    """Compares what runs after a call of `__exit__` with what follows the `with`.

    It "stays" on the usual path, "leaves" outer blocks just as that path would, "returns" a value
    where that path only returns None, or "skips" some code.
    """
    taken, usual, has_left = exit_call + 2, code.after_with(handler), False
    while (taken := code.next_step(taken)) != (usual := code.next_step(usual)):
        ours, theirs = code.ops[taken], code.ops[usual]
        if ours[1:3] != theirs[1:3] or ours.name in _BRANCHES:
            return "returns" if _only_returns(code, usual) else "skips"
        if ours.name in ("RETURN_VALUE", "RAISE_VARARGS", "RERAISE"):
            break
        has_left |= ours.name == "CALL"
        taken, usual = taken + 1, usual + 1
    return "leaves" if has_left else "stays"


def _only_returns(code: Code, at: int) -> bool:
    """Whether nothing is left to do but to close outer blocks and return None."""
    while (op := code.ops[at := code.next_step(at)]).name in ("CONST", "CALL", "POP_TOP"):
        if op.name == "CONST" and op.argument is not None:
            return False
        at += 1
    return op.name == "RETURN_VALUE"
