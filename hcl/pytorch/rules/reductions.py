"""Rules for reductions, normalisations, scans and sorting."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from hcl import ops
from hcl.ir.types import BOOL, FLOAT64, INT32, INT64, Type, integer
from hcl.lang import reductions
from hcl.lang.compute import cast, mutate, scalar, select
from hcl.lang.control_flow import and_, else_, for_, if_, or_
from hcl.lang.intrinsics import exp, log, maximum, minimum, sqrt
from hcl.lang.printing import assert_
from hcl.lang.reductions import ReduceAxis
from hcl.ops.stages import At, Formula, axes_over, replaced, stage
from hcl.pytorch.dtypes import converted
from hcl.pytorch.rules.elementwise import element_of, promoted_type
from hcl.pytorch.rules.functions import log1p
from hcl.pytorch.rules.indexing import within
from hcl.pytorch.rules.registry import Kind, Op, dimension, rule, stored
from hcl.pytorch.rules.views import at_least_1d, reshaped
from hcl.pytorch.values import Layout, Lazy
from hcl.trace.values import Value

Dims: TypeAlias = int | Sequence[int] | None
_BYTE = integer(False, 8)
# A longer sequential float32 sum would be less accurate than PyTorch's pairwise sum.
_LONGEST_SINGLE_SUM = 1 << 14
# PyTorch accumulates every scan in float64. A short scan is accurate enough without that buffer.
_LONGEST_SINGLE_SCAN = 64


class _Reduction:
    """A reduction over `dims` of `x`, or over all dimensions if there are none."""

    def __init__(self, op: Op, x: Lazy, dims: Dims, keepdim: bool) -> None:
        listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
        reduced = {dimension(dim, x) for dim in listed}
        self._op, self._x = op, x
        self._dims = [dim for dim in x.layout.order if dim in reduced]
        self._kept = [dim for dim in range(x.rank) if keepdim or dim not in reduced]
        self.count = math.prod(x.shape[dim] for dim in self._dims)
        op.layout = Layout(tuple(self._kept.index(d) for d in x.layout.order if d in self._kept))

    def _term(self, at: At) -> tuple[Value, list[ReduceAxis]]:
        axes = axes_over([self._x.shape[dim] for dim in self._dims])
        place = dict(zip((*self._kept, *self._dims), (*at, *axes), strict=True))
        return self._x[[place[dim] for dim in range(self._x.rank)]], axes

    def formula(
        self, fold: Callable[[Value, list[ReduceAxis], At], object], dtype: Type
    ) -> Formula:
        return Formula(self._op.shape, lambda at: fold(*self._term(at), at), dtype)

    def total(self, term: Value, axes: list[ReduceAxis]) -> Value:
        dtype = self._op.dtype
        is_long = dtype == "float32" and self.count > _LONGEST_SINGLE_SUM
        accumulator = "float64" if is_long else INT64 if dtype == BOOL else dtype
        return reductions.sum(converted(term, dtype), axes, dtype=accumulator)

    def mean(self) -> Formula:
        return self.formula(lambda x, axes, _: self.total(x, axes) / self.count, self._op.dtype)

    def extreme(self, fold: Callable[..., Value]) -> Formula:
        dtype = _BYTE if self._x.dtype == BOOL else self._x.dtype
        return self.formula(lambda x, axes, _: fold(x, axes, dtype=dtype), self._x.dtype)

    def first_place(self, values: Lazy) -> Formula:
        """Finds the first index of `values`, flattened over the reduced dimensions."""

        def fold(x: Value, axes: list[ReduceAxis], at: At) -> Value:
            place: Any = 0
            for dim, axis in sorted(zip(self._dims, axes, strict=True), key=lambda pair: pair[0]):
                place = place * self._x.shape[dim] + axis
            found = or_(x == values[at], x != x)
            return reductions.min(select(found, place, self.count), axes, dtype=INT64)

        return self.formula(fold, INT64)


@rule("sum", Kind.SUM, whole=True)
def _sum(op: Op, x: Lazy, dim: Dims = None, keepdim: bool = False, **_: Any) -> Formula:
    over = _Reduction(op, x, dim, keepdim)
    return over.formula(lambda term, axes, _: over.total(term, axes), op.dtype)


@rule("mean", Kind.SUM, whole=True)
def _mean(op: Op, x: Lazy, dim: Dims = None, keepdim: bool = False, **_: Any) -> Formula:
    return _Reduction(op, x, dim, keepdim).mean()


@rule("prod", Kind.SUM)
def _prod(op: Op, x: Lazy, dim: Dims = None, keepdim: bool = False, **_: Any) -> Formula:
    product = reductions.reducer(1, operator.mul, op.dtype, "prod")
    over = _Reduction(op, x, dim, keepdim)
    return over.formula(lambda term, axes, _: product(converted(term, op.dtype), axes), op.dtype)


@rule("any", Kind.SUM, whole=True)
def _any(op: Op, x: Lazy, dim: Dims = None, keepdim: bool = False) -> Any:
    if dim is not None and not isinstance(dim, int) and not dim:
        return lambda at: x[at] != 0
    over = _Reduction(op, x, dim, keepdim)
    return over.formula(lambda x, axes, _: reductions.max(x != 0, axes, dtype=_BYTE), op.dtype)


def _variance_and_mean(
    finish: Callable[[Value], Value],
    op: Op,
    x: Lazy,
    dim: Dims = None,
    correction: Any = None,
    keepdim: bool = False,
) -> tuple[Formula, Formula]:
    """Two passes in float64, so that a large mean cancels nothing and no square overflows."""
    over = _Reduction(op, x.in_memory(), dim, keepdim)
    freedom = float(max(over.count - (1 if correction is None else correction), 0))

    def average(x: Value, axes: list[ReduceAxis], at: At) -> Value:
        return reductions.sum(cast(FLOAT64, x), axes, dtype=FLOAT64) / float(over.count)

    def deviation(x: Value, axes: list[ReduceAxis], at: At) -> Value:
        return finish(reductions.sum((x - mean[at]) ** 2, axes, dtype=FLOAT64) / freedom)

    mean = stored(op, over.formula(average, FLOAT64), x)
    return over.formula(deviation, op.dtype), Formula(op.shape, mean.__getitem__, op.dtype)


def _variance(*args: Any, **options: Any) -> Formula:
    return _variance_and_mean(*args, **options)[0]


for _name, _finish in (("var", lambda variance: variance), ("std", sqrt)):
    rule(f"{_name}_mean.correction", Kind.SUM, whole=True)(partial(_variance_and_mean, _finish))
    rule(f"{_name}.correction", Kind.SUM, whole=True)(partial(_variance, _finish))


def _extreme(fold: Any, op: Op, x: Lazy, dim: Dims = None, keepdim: bool = False) -> Formula:
    return _Reduction(op, x, dim, keepdim).extreme(fold)


def _extreme_with_index(fold: Any, op: Op, x: Lazy, dim: Dims = None, keepdim: bool = False) -> Any:
    over = _Reduction(op, x.in_memory(), dim, keepdim)
    values = stored(op, over.extreme(fold), x)
    return values, over.first_place(values)


def _arg_extreme(fold: Any, *args: Any, **options: Any) -> Any:
    return _extreme_with_index(fold, *args, **options)[1]


for _name, _fold in (("max", reductions.max), ("min", reductions.min)):
    rule(f"a{_name} {_name}.default", Kind.SUM)(partial(_extreme, _fold))
    rule(f"{_name}.dim", Kind.SUM)(partial(_extreme_with_index, _fold))
    rule(f"arg{_name}", Kind.SUM)(partial(_arg_extreme, _fold))


def _rows(x: Lazy) -> Formula:
    return at_least_1d(x.without_sums())


@rule("_softmax", Kind.STAGES)
def _softmax(op: Op, x: Lazy, dim: int, half_to_float: bool = False) -> Any:
    return ops.softmax(_rows(x.in_memory()), dim, name=op.name())


@rule("_log_softmax", Kind.FORMULA)
def _log_softmax(op: Op, x: Lazy, dim: int, half_to_float: bool = False) -> Any:
    rows, dim, name = _rows(x.in_memory()), dimension(dim, x), op.memory.name(f"{op.origin.layer}_")
    shape = replaced(rows.shape, dim, 1)

    def along(fold: Callable[..., Value], term: Callable[[At], Value], at: At) -> Value:
        (k,) = axes_over([rows.shape[dim]])
        return fold(term(replaced(at, dim, k)), k)

    def shifted(at: At) -> Any:
        return rows[at] - top[replaced(at, dim, 0)]

    def log_of_sum(at: At) -> Value:
        return log(along(reductions.sum, lambda at: exp(shifted(at)), at))

    top = stage(shape, partial(along, reductions.max, rows.__getitem__), f"{name}max", x.dtype)
    logs = stage(shape, log_of_sum, f"{name}sum", x.dtype)
    return lambda at: shifted(at or (0,)) - logs[replaced(at, dim, 0)]


@rule("layer_norm", Kind.STAGES, whole=True)
def _layer_norm(
    op: Op, x: Lazy, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    gain, offset = (None if each is None else each.in_memory() for each in (weight, bias))
    return ops.layer_norm(x.in_memory(), shape, gain, offset, eps, name=op.name())


def _log_add_exp(a: Value, b: Value) -> Value:
    high, low = maximum(a, b), minimum(a, b)
    return select(and_(low == high, abs(high) == math.inf), high, high + log1p(exp(low - high)))


def _scan(combine: Any, op: Op, x: Lazy, dim: int, **_: Any) -> Any:
    rows = _rows(x)
    terms = Formula(rows.shape, lambda at: converted(rows[at], op.dtype), op.dtype)
    is_long = op.dtype == "float32" and rows.shape[dim] > _LONGEST_SINGLE_SCAN
    return ops.scan(terms, dim, combine, dtype=FLOAT64 if is_long else op.dtype, name=op.name())


def _scan_extreme(combine: Any, op: Op, x: Lazy, dim: int) -> Any:
    """Among equal elements, the index is that of the last."""
    rows, dim = _rows(x.in_memory()), dimension(dim, x)
    values = ops.scan(rows, dim, combine, name=op.name())

    def place(at: At) -> Value:
        return select(or_(rows[at] == values[at], rows[at] != rows[at]), cast(INT32, at[dim]), 0)

    return values, ops.scan(Formula(rows.shape, place, INT32), dim, maximum, name=op.name())


for _name, _combine in (("sum", operator.add), ("prod", operator.mul)):
    rule(f"cum{_name}", Kind.STAGES, whole=True)(partial(_scan, _combine))
rule("logcumsumexp", Kind.STAGES, whole=True)(partial(_scan, _log_add_exp))
rule("cummax", Kind.STAGES)(partial(_scan_extreme, maximum))
rule("cummin", Kind.STAGES)(partial(_scan_extreme, minimum))


@rule("sort", Kind.STAGES)
def _sort(op: Op, x: Lazy, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return ops.sort(_rows(x), dim, descending, name=op.name())


@rule("topk", Kind.STAGES)
def _topk(op: Op, x: Lazy, k: int, dim: int = -1, largest: bool = True, sorted: Any = None) -> Any:
    return ops.topk(_rows(x.in_memory()), k, dim, largest, name=op.name())


@rule("searchsorted", Kind.STAGES, whole=True)
def _search(
    op: Op,
    edges: Lazy,
    x: Any,
    right: bool = False,
    side: str | None = None,
    sorter: Lazy | None = None,
    out_int32: bool = False,
) -> Any:
    """Bisects at the same points as PyTorch, which decides the result if an edge is NaN."""
    count, dtype = edges.shape[-1], promoted_type(op)
    is_beyond = operator.gt if right or side == "right" else operator.ge

    def element(at: At) -> Value:
        row = at[:-1] if edges.rank > 1 else ()
        value = scalar(element_of(x, op, at[: len(op.shape)], dtype), dtype=dtype)
        low, high = scalar(0, dtype=INT64), scalar(count, dtype=INT64)
        with for_(0, count.bit_length(), name="halving"), if_(low.v < high.v):
            middle = scalar((low.v + high.v) >> 1, dtype=INT64)
            place = within(middle.v, count)
            place = place if sorter is None else within(sorter[(*row, place)], count)
            with if_(is_beyond(converted(edges[(*row, place)], dtype), value.v)):
                high.v = middle.v
            with else_():
                low.v = middle.v + 1
        return low.v

    for each in (edges, x, sorter):
        if isinstance(each, Lazy):
            each.without_sums() if each is x else each.in_memory()
    return stage(op.shape or (1,), element, op.name(), op.dtype) if count else lambda at: 0


@rule("bucketize", Kind.STAGES, whole=True)
def _bucketize(op: Op, x: Any, edges: Lazy, **options: Any) -> Any:
    return _search(op, edges, x, **options)


@rule("_assert_async", Kind.STAGES)
def _assert(op: Op, x: Lazy, message: str = "an assertion failed") -> None:
    holds = reshaped(x.without_sums(), (1,))
    mutate((1,), lambda i: assert_(holds[i], message.replace("%", "%%")), op.name())
