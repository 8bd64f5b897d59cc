"""Integer sets over named unknowns: the only module that asks isl a question.

Every unknown is an isl parameter, so sets combine by name and have no shapes to match.
Names are generated from ids, since users' names may be isl keywords.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import TypeAlias

import islpy as isl

from hcl.ir import make
from hcl.ir.expr import FALSE, TRUE, Const, Expr, Select
from hcl.passes.analysis.budget import TooComplexError as TooComplexError
from hcl.passes.analysis.budget import budget as budget
from hcl.passes.analysis.budget import next_question as next_question

Set: TypeAlias = isl.Set
Value: TypeAlias = isl.PwAff

_PARAM, _DIM = isl.dim_type.param, isl.dim_type.set


@lru_cache(maxsize=4096)
def unknown(name: str) -> Value:
    return isl.PwAff(f"[{name}] -> {{ [({name})] }}")


@lru_cache(maxsize=4096)
def number(value: int) -> Value:
    return isl.PwAff(f"{{ [({value})] }}")


def scalar(value: int) -> isl.Val:
    return isl.Val(str(value))


def _integer(value: isl.Val) -> int:
    """Printing takes operations too, and where they run out islpy gives None and no error."""
    if (digits := value.to_str()) is None:
        raise isl.Error("could not print a value")
    return int(digits)


@lru_cache(maxsize=1)
def everything() -> Set:
    return isl.Set("{ : }")


@lru_cache(maxsize=1)
def nothing() -> Set:
    return everything().subtract(everything())


def intersection(parts: Iterable[Set]) -> Set:
    listed = list(parts)
    return reduce(isl.Set.intersect, listed) if listed else everything()


def union(parts: Iterable[Set]) -> Set:
    result = nothing()
    for part in parts:
        next_question()
        result = result.union(part).coalesce()
    return result


def between(value: Value, low: int, high: int) -> Set:
    return value.ge_set(number(low)).intersect(value.le_set(number(high)))


def box(spans: Iterable[tuple[str, int, int]]) -> Set:
    """Where each unknown lies from its low to its high value."""
    # In a question of its own, since whether it is cached must not change the cost of another.
    next_question()
    points = _box(tuple(spans))
    next_question()
    return points


@lru_cache(maxsize=4096)
def _box(spans: tuple[tuple[str, int, int], ...]) -> Set:
    return intersection(between(unknown(name), low, high) for name, low, high in spans)


def lex_less(pairs: Sequence[tuple[Value, Value]], *, or_equal: bool) -> Set:
    """Where the left values come before the right ones in dictionary order."""
    result = everything() if or_equal else nothing()
    for left, right in reversed(pairs):
        result = left.lt_set(right).union(left.eq_set(right).intersect(result))
    return result


def names_in(points: Set) -> list[str]:
    return [str(points.get_dim_name(_PARAM, at)) for at in range(points.dim(_PARAM))]


def rename(points: Set, names: Mapping[str, str]) -> Set:
    for position, name in enumerate(names_in(points)):
        if name in names:
            points = points.set_dim_name(_PARAM, position, names[name])
    return points


def forget(points: Set, names: Collection[str]) -> Set:
    """Where some values of `names` complete a point of the set."""
    for position, name in reversed(list(enumerate(names_in(points)))):
        if name in names:
            points = points.project_out(_PARAM, position, 1)
    return points.coalesce()


def primed(points: Set, names: Sequence[str]) -> Set:
    """The same set over a second copy of some unknowns, for comparing two of its points."""
    return rename(points, {name: f"{name}p" for name in names})


def before_primed(names: Sequence[str], *, or_equal: bool = False, backwards: bool = False) -> Set:
    pairs = [(unknown(name), unknown(f"{name}p")) for name in names]
    return lex_less([(b, a) for a, b in pairs] if backwards else pairs, or_equal=or_equal)


def ever(events: Set, time: Sequence[str], *, ahead: bool) -> Set:
    """The points whose event is at this time or `ahead` of it, or else at it or behind."""
    ordered = before_primed(time, or_equal=True, backwards=not ahead)
    return forget(primed(events, time).intersect(ordered), [f"{name}p" for name in time])


def pieces(points: Set) -> list[Set]:
    """Disjoint convex parts."""
    return [part.to_set() for part in points.coalesce().make_disjoint().get_basic_sets()]


def _as_dimensions(points: Set, names: Sequence[str]) -> Set:
    next_question()
    points = points.from_params()
    for count, name in enumerate(names):
        if (position := points.find_dim_by_name(_PARAM, name)) < 0:
            points = points.add_dims(_DIM, 1)
        else:
            points = points.move_dims(_DIM, count, _PARAM, position, 1)
    return points


def first(points: Set, names: Sequence[str], *, backwards: bool = False) -> Set:
    """For each value of the other unknowns, the least (or greatest) `names` in dictionary order."""
    if not names:
        return points
    space = _as_dimensions(points, names)
    try:
        best = space.lexmax() if backwards else space.lexmin()
    except isl.Error:
        # isl's own search fails on some sets with quotients. The definition is slower, and works.
        beaten = primed(points, names).intersect(before_primed(names, backwards=not backwards))
        return points.subtract(forget(beaten, [f"{name}p" for name in names])).coalesce()
    for position, name in enumerate(names):
        best = best.set_dim_name(_DIM, position, name)
    return best.move_dims(_PARAM, best.dim(_PARAM), _DIM, 0, len(names)).params().coalesce()


def least(points: Set, name: str) -> Value:
    """The least value of one unknown, as a function of the others."""
    return _as_dimensions(points, [name]).dim_min(0).coalesce()


def greatest(points: Set, name: str) -> Value:
    return _as_dimensions(points, [name]).dim_max(0).coalesce()


def limits(points: Set, value: Value) -> tuple[int, int] | None:
    """The least and greatest `value` over a set, unless that is empty or unbounded."""
    return _extremes(_with_value_first(points, value), 0)


def _with_value_first(points: Set, value: Value) -> Set:
    points = points.intersect(unknown("limit").eq_set(value))
    others = [name for name in names_in(points) if name != "limit"]
    return _as_dimensions(points, ["limit", *others])


def _parts(space: Set) -> list[Set]:
    # Asked about a whole union, isl counts a 0 for a part that turns out to be empty.
    return [part.to_set() for part in space.get_basic_sets() if not part.is_empty()]


def _extremes(space: Set, at: int) -> tuple[int, int] | None:
    parts = _parts(space)
    ends = [end for part in parts for end in (part.dim_min_val(at), part.dim_max_val(at))]
    if not ends or not all(end.is_int() for end in ends):
        return None
    values = [_integer(end) for end in ends]
    return min(values), max(values)


def spreads(points: Set, names: Sequence[str]) -> list[int]:
    """How wide the set is along each of `names`, at most, when the other unknowns are fixed."""
    widths = []
    for name in names:
        line = forget(points, set(names) - {name})
        pairs = line.intersect(rename(line, {name: "other"}))
        # The pairs come both ways round, so the greatest distance tells the least too.
        parts = _parts(_with_value_first(pairs, unknown(name).sub(unknown("other"))))
        ends = [part.dim_max_val(0) for part in parts]
        is_bounded = ends and all(end.is_int() for end in ends)
        widths.append(max(map(_integer, ends)) + 1 if is_bounded else 1)
    return widths


def example(points: Set, order: Sequence[str] = ()) -> dict[str, int]:
    """One point of a set that is not empty: the least by `order`, where there is a least."""
    names = [*order, *(name for name in names_in(points) if name not in order)]
    space = _as_dimensions(points, names)
    for at in range(len(names)):
        if span := _extremes(space, at):
            space = space.fix_val(_DIM, at, scalar(span[0]))
    point = space.sample_point()
    return {name: _integer(point.get_coordinate_val(_DIM, at)) for at, name in enumerate(names)}


def condition_expr(points: Set, given: Set, variables: Mapping[str, Expr]) -> Expr:
    """A condition that, at the points of `given`, holds just for those in the set."""
    points, given = _aligned(points, given)
    if given.is_subset(points):
        return TRUE
    if given.is_disjoint(points):
        return FALSE
    tree = isl.AstBuild.from_context(given).expr_from_set(points.gist(given).coalesce())
    return _as_condition(_from_ast(tree, variables))


def value_expr(value: Value, given: Set, variables: Mapping[str, Expr]) -> Expr:
    """An expression for a value that is defined at every point of `given`."""
    given = _aligned(given, value.domain())[0]
    value = value.align_params(given.get_space()).gist(given).coalesce()
    return _from_ast(isl.AstBuild.from_context(given).expr_from_pw_aff(value), variables)


def _aligned(a: Set, b: Set) -> tuple[Set, Set]:
    next_question()
    a = a.align_params(b.get_space())
    return a, b.align_params(a.get_space())


_AST_ARITHMETIC = {name: name for name in ("add", "sub", "mul", "min", "max")}
_AST_ARITHMETIC |= dict.fromkeys(("div", "fdiv_q", "pdiv_q"), "floordiv")
_AST_ARITHMETIC |= dict.fromkeys(("pdiv_r", "zdiv_r"), "mod")


def _as_condition(expr: Expr) -> Expr:
    return expr if expr.dtype == TRUE.dtype else make.compare("ne", expr, 0)


def _from_ast(tree: isl.AstExpr, variables: Mapping[str, Expr]) -> Expr:
    kind = isl.ast_expr_type(tree.get_type())
    if kind == isl.ast_expr_type.int:
        return Const(_integer(tree.get_val()))
    if kind == isl.ast_expr_type.id:
        return variables[tree.get_id().get_name()]
    op = isl.ast_expr_op_type(tree.get_op_type()).name
    operands = [_from_ast(tree.get_op_arg(at), variables) for at in range(tree.get_op_n_arg())]
    if op in _AST_ARITHMETIC:
        return reduce(lambda a, b: make.binary(_AST_ARITHMETIC[op], a, b), operands)
    if op == "minus":
        return make.sub(Const(0), operands[0])
    if op in ("cond", "select"):
        return Select(_as_condition(operands[0]), operands[1], operands[2])
    if op.startswith(("and", "or")):
        return make.logical(op.partition("_")[0], *map(_as_condition, operands))
    return make.compare(op, operands[0], operands[1])
