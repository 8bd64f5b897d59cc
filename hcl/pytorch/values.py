"""The values of a graph while it is imported: formulas, which get memory only when they need it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypeAlias

from hcl.ir.types import Type
from hcl.ops.arguments import Shape
from hcl.ops.stages import At, Formula
from hcl.pytorch.elements import converted, element_type
from hcl.pytorch.origins import Origin
from hcl.trace.tensors import Tensor
from hcl.trace.values import Value, to_value

Order: TypeAlias = tuple[int, ...]


@dataclass
class Layout:
    """How a value is to lie in memory, and the loops that are to fill it."""

    # Its dimensions, outermost first.
    order: Order
    loops: Sequence[str] = ()
    # A dimension whose loop is split, and the lanes in each part: see `rules.products`.
    panel: tuple[int, int] | None = None

    @staticmethod
    def plain(rank: int) -> Layout:
        return Layout(tuple(range(rank)))


@dataclass(eq=False)
class Work:
    """What reading an element of a formula sets off."""

    # Operations that no stage has carried out yet, in the graph's order.
    origins: list[Origin] = field(default_factory=list)
    # The one among them that is a sum, and so must be evaluated just once for each element.
    anchor: Origin | None = None
    # Whether it only moves indices around, so that reading it costs what reading memory does.
    is_view: bool = True
    # Whether its indices are divided, as those of a reshape may be.
    divides: bool = False
    depth: int = 0


class Allocator(Protocol):
    """Gives a value memory, when it turns out to need some."""

    def store(self, value: Lazy, order: Order | None = None) -> Lazy: ...

    def bind(self, recipe: Recipe) -> Callable[[At], object]: ...


class Lazy(Formula):
    def __init__(
        self,
        memory: Allocator,
        shape: Shape,
        body: Callable[[At], object],
        dtype: Type,
        layout: Layout | None = None,
        work: Work | None = None,
    ) -> None:
        super().__init__(shape, body, dtype)
        self.memory, self.work = memory, work or Work()
        self.layout = layout or Layout.plain(len(shape))
        # The stage's tensor, once there is one.
        self.tensor: Tensor | None = None
        self._latest: tuple[At, Value] | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: object) -> Value:
        """Several readers of one element get one expression, and so share its evaluation."""
        at = tuple(key) if isinstance(key, (tuple, list)) else (key,)
        if self._latest is None or not all(map(operator.is_, at, self._latest[0])):
            self._latest = at, converted(self.body(tuple(map(to_value, at))), self.dtype)
        return self._latest[1]

    def read_from(self, tensor: Tensor, order: Order) -> Lazy:
        self.body = lambda at: tensor[[at[dim] for dim in order] or 0]
        self.tensor, self.layout, self.work, self._latest = tensor, Layout(order), Work(), None
        return self

    def in_memory(self) -> Lazy:
        """For a reader that takes each element many times."""
        return self if self.work.is_view else self.memory.store(self)

    def without_sums(self) -> Lazy:
        return self.memory.store(self) if self.work.anchor else self


@dataclass(eq=False)
class Recipe:
    """A tensor that depends on no input: a weight, or what PyTorch computes from others, once."""

    name: str
    function: Callable[..., Any] | None = None
    operands: Sequence[Recipe] = ()
    # For a weight, its place among the graph's placeholders.
    position: int | None = None

    @cached_property
    def weights(self) -> frozenset[int]:
        own = frozenset(() if self.position is None else [self.position])
        return own.union(*(each.weights for each in self.operands))

    def __post_init__(self) -> None:
        # Worked out now, while those of the operands are known, so that no chain recurses.
        self.weights  # noqa: B018


def evaluate(recipes: Sequence[Recipe], arguments: Sequence[Any]) -> list[Any]:
    """Their tensors, given a value for each of the graph's placeholders."""
    values: dict[Recipe, Any] = {}
    pending = list(recipes)
    while pending:
        recipe = pending[-1]
        if missing := [each for each in recipe.operands if each not in values]:
            pending += missing
        elif pending.pop() not in values:
            if recipe.function is None:
                values[recipe] = arguments[recipe.position or 0].detach()
            else:
                values[recipe] = recipe.function(*(values[each] for each in recipe.operands))
    return [values[recipe] for recipe in recipes]


class Constant(Lazy):
    """It becomes a bound parameter when it is first read, and a literal if it is one number."""

    def __init__(
        self, memory: Allocator, recipe: Recipe, shape: Sequence[int], dtype: Type
    ) -> None:
        super().__init__(memory, tuple(shape), lambda at: self._reader(at), dtype)
        self.recipe = recipe

    @staticmethod
    def like(memory: Allocator, recipe: Recipe, example: Any) -> Constant:
        return Constant(memory, recipe, example.shape, element_type(example.dtype))

    @cached_property
    def _reader(self) -> Callable[[At], object]:
        return self.memory.bind(self.recipe)

    def changed(self, function: Callable[[Any], Any], shape: Sequence[int]) -> Constant:
        recipe = Recipe(self.recipe.name, function, [self.recipe])
        return Constant(self.memory, recipe, shape, self.dtype)
