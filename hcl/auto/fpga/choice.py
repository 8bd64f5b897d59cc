"""Picks a recipe for each nest: the fewest cycles for their price, within a share of the device."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from hcl.auto.fpga.nests import Nest, Program
from hcl.auto.fpga.pricing import Price, Pricer
from hcl.auto.fpga.recipes import Recipe, recipes_for
from hcl.ir.stmt import For, Stage
from hcl.ir.walk import path_to
from hcl.support.errors import HCLError

# Of each resource, what the recipe of one nest may add, and its most "copies" and "lanes".
Share: TypeAlias = Mapping[str, float]

# Recipes that are lowered and timed: for a whole program, and at least and at most for a nest.
_TRIALS, _LEAST_TRIALS, _MOST_TRIALS = 120, 3, 10
_LEAST_GAIN = 0.02


@dataclass(frozen=True)
class Pick:
    recipe: Recipe
    # Of the nest, and what that is less than before.
    cycles: float
    saved: float
    added: Mapping[str, int]
    meets_interval: bool

    def fits(self, share: Share) -> bool:
        return all(count <= share[key] for key, count in self.added.items())


class Picker:
    def __init__(self, program: Program, pricer: Pricer) -> None:
        self._program, self._pricer = program, pricer
        self._tried: dict[Recipe, Pick | None] = {}
        self._recipes: dict[Nest, list[Recipe]] = {}
        self._before: dict[int, Price | None] = {}

    def recipes(self, nest: Nest) -> list[Recipe]:
        if nest not in self._recipes:
            self._recipes[nest] = recipes_for(nest)
        return self._recipes[nest]

    def saved_by(self, recipe: Recipe) -> float:
        return pick.saved if (pick := self._try(recipe)) else 0

    @cached_property
    def _trials_each(self) -> int:
        count = sum(1 for _ in _all(self._program.nests))
        return min(max(_TRIALS // max(count, 1), _LEAST_TRIALS), _MOST_TRIALS)

    def picks(self, nests: Sequence[Nest], share: Share, *, in_order: bool) -> list[Pick]:
        """With `in_order`, no loop is moved, so that whatever could be streamed still can."""
        found = []
        for nest in nests:
            own = self._best(nest, share, in_order)
            if own is not None and own.recipe.is_whole_window and own.meets_interval:
                found.append(own)
                continue
            inner = self.picks(nest.children, share, in_order=in_order)
            is_better = own is not None and own.saved > sum(each.saved for each in inner)
            found += [own] if own and is_better else inner
        return found

    def _best(self, nest: Nest, share: Share, in_order: bool) -> Pick | None:
        recipes = [x for x in self.recipes(nest) if not x.is_for_searches]
        recipes = [x for x in recipes if x.keeps_order or not in_order]
        recipes = [x for x in recipes if x.windows or x.copies <= share["copies"]]
        recipes = [x for x in recipes if x.lanes <= share["lanes"]]
        # Banks can always buy speed, but only a window reads each element once.
        windowed = self._search([x for x in recipes if x.is_whole_window], share, None)
        if windowed is not None and windowed.meets_interval and windowed.recipe.interval == 1:
            return windowed
        return self._search([x for x in recipes if not x.is_whole_window], share, windowed)

    def _search(self, recipes: Sequence[Recipe], share: Share, best: Pick | None) -> Pick | None:
        """Branch and bound: a recipe is tried only if at its very best it would win."""
        pending, trials, hopeless = list(recipes), 0, set[Recipe]()
        while pending and trials < self._trials_each:
            recipe = pending.pop(0)
            if best and not _beats(recipe.least_cycles, recipe, best):
                break
            shape = replace(recipe, lanes=1)
            if shape in hopeless or self._is_far_too_large(recipe, share):
                continue
            trials += 1
            if (pick := self._try(recipe)) is None:
                hopeless.add(shape)
            elif not pick.fits(share):
                pending += _slowed(pick, share)
                pending.sort(key=lambda each: each.least_cycles * each.price)
            elif pick.saved > _LEAST_GAIN * pick.cycles:
                if not best or _beats(pick.cycles, recipe, best):
                    best = pick
        return best

    def _is_far_too_large(self, recipe: Recipe, share: Share) -> bool:
        """Judged by its products, or by the same recipe with more lanes."""
        if recipe.copies > 1 and recipe.products > share["dsp"]:
            return True
        alike = (self._tried.get(replace(recipe, lanes=recipe.lanes << n)) for n in range(1, 5))
        return any(
            pick and pick.added["dsp"] * recipe.lanes / pick.recipe.lanes > 1.5 * share["dsp"] + 16
            for pick in alike
        )

    def _try(self, recipe: Recipe) -> Pick | None:
        if recipe not in self._tried:
            self._tried[recipe] = None
            part = self._part(recipe.nest)
            if (before := self._priced(part)) is None:
                return None
            try:
                recipe.apply(trial := self._program.draft.fork())
                after = self._pricer.banked(trial, [part])
            except HCLError:
                return None
            saved = before.cycles.busy - after.cycles.busy
            own = before.cycles.loops.get(recipe.nest.loops[0].id, before.cycles.busy)
            added = {key: count - before.used[key] for key, count in after.used.items()}
            rows = (
                x for x in after.design.loops.values() if recipe.order[recipe.level] in x.loop_ids
            )
            is_met = all(row.pipeline and not row.pipeline.limits for row in rows)
            cycles = max(own - saved, recipe.least_cycles)
            self._tried[recipe] = Pick(recipe, cycles, saved, added, is_met)
        return self._tried[recipe]

    def _part(self, nest: Nest) -> int:
        """What is priced with a nest: the stage around the outermost loop that holds it."""
        path = path_to(self._program.draft.module.body, nest.loops[0].id)
        outermost = next(at for at, stmt in enumerate(path) if isinstance(stmt, For))
        return next(
            s.id
            for s in (*reversed(path[:outermost]), path[outermost])
            if isinstance(s, (For, Stage))
        )

    def _priced(self, part: int) -> Price | None:
        if part not in self._before:
            try:
                self._before[part] = self._pricer.of(self._program.draft.module, [part])
            except HCLError:
                self._before[part] = None
        return self._before[part]


def _beats(cycles: float, recipe: Recipe, other: Pick) -> bool:
    return cycles * recipe.price * (1 + _LEAST_GAIN) < other.cycles * other.recipe.price


def _slowed(pick: Pick, share: Share) -> list[Recipe]:
    """At a longer interval, operations take turns at the same cores."""
    recipe, needed = pick.recipe, pick.added["dsp"]
    if recipe.lanes > 1 or recipe.interval > 1 or not 0 < share["dsp"] < needed:
        return []
    if recipe.loops[recipe.level].hint("pipeline"):
        return []
    return [replace(recipe, interval=math.ceil(needed / share["dsp"]))]


def _all(nests: Sequence[Nest]) -> Iterator[Nest]:
    for nest in nests:
        yield nest
        yield from _all(nest.children)
