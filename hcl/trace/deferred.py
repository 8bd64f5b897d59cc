"""Integer values with no useful bound, which are computed in the type that they are stored in.

`x ** n` with a traced `n` is a Float(64), and a reducer of Int(32) values is an Int(32). Neither
holds every result. So when one is converted to a wider integer type, it is computed again in that
type, together with the sums, products and selects that it is part of, as in `2 ** n - 1`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from hcl.ir.types import Type, is_integer
from hcl.trace.values import Value


class Recipe(NamedTuple):
    # Takes the integer type to compute in, and then the operands.
    build: Callable[..., Value]
    operands: tuple[Value, ...]
    # A destination of up to this many whole bits gains nothing from a second computation.
    enough_bits: int
    # Where the recipe does not apply: a negative exponent makes a fraction.
    has_fraction: Value | None = None


class Deferred(Value):
    __slots__ = ("ir_recipe",)
    ir_recipe: Recipe

    def __init__(self, value: Value, recipe: Recipe) -> None:
        super().__init__(value.ir_node, value.dtype, value.raw_span, origin=value.ir_origin)
        object.__setattr__(self, "ir_recipe", recipe)

    def computed_in(self, dtype: Type) -> Value:
        # A Python loop can make a chain that is too long for recursion.
        done: dict[int, Value] = {}
        pending = [self]
        while pending:
            build, operands = pending[-1].ir_recipe[:2]
            if waiting := [x for x in operands if isinstance(x, Deferred) and id(x) not in done]:
                pending.append(waiting[0])
            else:
                done[id(pending.pop())] = build(dtype, *(done.get(id(x), x) for x in operands))
        return done[id(self)]


def combined(
    result: Value,
    build: Callable[..., Value],
    *operands: Value,
    join: Callable[..., Value] = operator.or_,
) -> Value:
    """Gives the result of an operator a recipe, if each operand is an integer or has one.

    `join` tells from the `has_fraction` of each operand whether the result may have one.
    """
    recipes = [each.ir_recipe if isinstance(each, Deferred) else None for each in operands]
    if not all(recipe or is_integer(x.dtype) for recipe, x in zip(recipes, operands, strict=True)):
        return result
    tests = [recipe.has_fraction if recipe else None for recipe in recipes]
    has_fraction = None
    if any(test is not None for test in tests):
        has_fraction = join(*(False if test is None else test for test in tests))
    enough_bits = min(recipe.enough_bits for recipe in recipes if recipe)
    return Deferred(result, Recipe(build, operands, enough_bits, has_fraction))
