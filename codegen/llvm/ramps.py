"""Index arithmetic across lanes. A ramp is one scalar plus a constant for each lane.

Arithmetic on a ramp costs one scalar instruction, and the constants give a load its stride.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from hcl.codegen.llvm.builder import Builder, Val, constant
from hcl.ir import arithmetic
from hcl.ir.expr import DIVISIONS
from hcl.ir.types import INDEX, INT32

_LARGEST_OFFSET = 1 << 30


def ramp(base: Val, offsets: Sequence[int], multiple: int = 1) -> Val:
    """`base` is a scalar, known to be a multiple of `multiple`."""
    if (start := base.known) is not None:
        base, offsets, multiple = constant(0, INDEX), [start + each for each in offsets], 0
    return Val(base.ref, INDEX, len(offsets), tuple(offsets), multiple)


def _parts(value: Val, lanes: int) -> tuple[Val, Sequence[int], int]:
    if value.offsets is not None:
        return Val(value.ref, INDEX), value.offsets, value.multiple
    if value.known is not None:
        return constant(0, INDEX), [value.known] * lanes, 0
    return value, [0] * lanes, 1


def _sum(b: Builder, op: str, left: Val, right: Val, flags: str) -> Val:
    if right.known == 0:
        return left
    return right if left.known == 0 and op == "add" else b.op(op + flags, left, right)


def arithmetic_on(
    b: Builder, op: str, left: Val, right: Val, *, is_small: bool = False
) -> Val | None:
    """The result, if it is a constant, a ramp again, or a scalar that `is_small`.

    Told that small indices cannot overflow, LLVM spends far less time on proving it.
    """
    lanes, flags = max(left.lanes, right.lanes), " nsw" * is_small
    if left.dtype != INDEX or right.dtype != INDEX:
        return None
    if not lanes:
        if left.known is None or right.known is None or (op in DIVISIONS and not right.known):
            return b.op(op + flags, left, right) if op in ("add", "sub", "mul") else None
        return constant(arithmetic.binary(op, left.known, right.known, INDEX), INDEX)
    if any(value.lanes and value.offsets is None for value in (left, right)):
        return None
    if op == "mul" and left.known is not None:
        left, right = right, left
    (x, xs, m), (y, ys, n), k = _parts(left, lanes), _parts(right, lanes), right.known
    if op in DIVISIONS and 0 in ys:
        return None
    if op in ("add", "sub"):
        base, multiple = _sum(b, op, x, y, flags), math.gcd(m, n)
    elif m == n == 0:
        base, multiple = x, 0
    elif op == "mul" and k is not None:
        base, multiple = b.op("mul" + flags, x, k), m * abs(k)
    elif op == "floordiv" and k is not None and k > 0 and m % k == 0:
        base, multiple = b.op("sdiv exact", x, k), m // k
    elif op == "mod" and k is not None and k > 0 and m % k == 0:
        base, multiple = constant(0, INDEX), 0
    else:
        return None
    offsets = [int(arithmetic.binary(op, i, j, INDEX)) for i, j in zip(xs, ys, strict=True)]
    if len(set(offsets)) > 1:
        return ramp(base, offsets, multiple)
    same = constant(offsets[0], INDEX)
    return _sum(b, "add", base, same, flags)


def weighted_sum(b: Builder, terms: Sequence[tuple[Val, int]], start: int) -> Val | None:
    """Adds up scalars and ramps that cannot overflow. Returns None for any other vector.

    Neighbouring elements then differ only in the constant that is added last.
    """
    if any(value.lanes and value.offsets is None for value, _ in terms):
        return None
    base, multiple = constant(0, INDEX), 0
    offsets = [start] * max((value.lanes or 1 for value, _ in terms), default=1)
    for value, step in terms:
        scalar, steps, known_factor = _parts(value, len(offsets))
        offsets = [offset + step * each for offset, each in zip(offsets, steps, strict=True)]
        if scalar.known != 0:
            term = scalar if step == 1 else b.op("mul nsw", scalar, step)
            base = _sum(b, "add", base, term, " nsw")
            multiple = math.gcd(multiple, known_factor * step)
    if len(set(offsets)) > 1:
        return ramp(base, offsets, multiple)
    return _sum(b, "add", base, constant(offsets[0], INDEX), " nsw")


def compare(b: Builder, op: str, left: Val, right: Val) -> Val | None:
    """Compares in 32-bit lanes, of which a register holds twice as many as of an Index."""
    difference = arithmetic_on(b, "sub", left, right) if left.lanes or right.lanes else None
    if difference is None or difference.offsets is None:
        return None
    least = min(difference.offsets)
    steps = [each - least for each in difference.offsets]
    if max(steps) >= _LARGEST_OFFSET:
        return None
    limit = b.op("sub", constant(-least, INDEX), Val(difference.ref, INDEX))
    limit = b.intrinsic("smin", b.intrinsic("smax", limit, -1), _LARGEST_OFFSET)
    return b.compare(op, b.vector(steps, INT32), b.resize(limit, INT32))
