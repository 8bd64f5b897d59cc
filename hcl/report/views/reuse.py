"""Draws the steps of a reuse buffer as an SVG that plays by itself, with no script."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

import numpy as np

from hcl.report.reuse_steps import Chain, Element, ReuseStep
from hcl.report.views.markup import Markup, tag
from hcl.report.views.tables import cell, shortened

_WAITING, _FETCHED, _KEPT, _DROPPED, _GONE = "#ffffff", "#f2a922", "#7db3f5", "#f08a82", "#dfe3e8"
_KEYS = {_FETCHED: "fetched", _KEPT: "kept", _DROPPED: "dropped", _GONE: "done with"}
_INK, _FAINT, _GRID = "#1f2328", "#59636e", "#c3cad2"
_MARGIN, _TOP, _BETWEEN = 20, 44, 44
# The pixels that the widest grid aims at, and the bounds on one cell.
_ACROSS, _SMALLEST, _LARGEST = 380, 6, 28
_SECONDS_A_STEP, _MOST_SECONDS = 0.35, 60


class _Grid:
    """The last dimension runs across, and the others down, with a gap between planes."""

    def __init__(self, shape: Sequence[int], cell: int, x: int, y: int) -> None:
        self.shape, self.cell, self.x, self.y = shape, cell, x, y
        self._plane = shape[-2] if len(shape) > 1 else 1
        self.right = x + shape[-1] * cell
        self.bottom = self.corner(math.prod(shape) - 1)[1] + cell

    def corner(self, offset: int) -> tuple[int, int]:
        row, column = divmod(offset, self.shape[-1])
        return self.x + column * self.cell, self.y + row * self.cell + row // self._plane * 6

    def outline(self, offsets: Iterator[int]) -> str:
        """The edges that belong to just one of these cells."""
        edges, size = set[str](), self.cell
        for x, y in map(self.corner, offsets):
            edges ^= {f"M{x} {y}h{size}", f"M{x} {y + size}h{size}"}
            edges ^= {f"M{x} {y}v{size}", f"M{x + size} {y}v{size}"}
        return "".join(sorted(edges))


def reuse_svg(name: str, chain: Chain, steps: Sequence[ReuseStep], still: int | None) -> str:
    """`name` is the tensor's. With `still`, only that step is drawn."""
    return str.__str__(_Drawing(name, chain, steps, still).svg())


class _Drawing:
    def __init__(
        self, name: str, chain: Chain, steps: Sequence[ReuseStep], still: int | None
    ) -> None:
        self._name, self._chain, self._steps, self._still = name, chain, steps, still
        # It opens on a step with a full window, which is all that some viewers show.
        middle = len(steps) // 2
        fullest = max(range(len(steps)), key=lambda n: (len(steps[n].window), -abs(n - middle)))
        self._shown = fullest if still is None else still
        self._seconds = min(_SECONDS_A_STEP * len(steps), _MOST_SECONDS)
        shape = chain.source.shape
        longest = max(shape[-1], math.prod(shape[:-1]))
        size = min(max(_ACROSS // longest, _SMALLEST), _LARGEST)
        self._source, self._levels = _Grid(shape, size, _MARGIN, _TOP), list[_Grid]()
        x, y = max(self._source.right, 160) + _BETWEEN, _TOP
        if len(shape) == 1:
            x, y = _MARGIN, self._source.bottom + _BETWEEN
        for level in chain.levels:
            self._levels.append(_Grid(level.shape, size, x, y))
            y = self._levels[-1].bottom + _BETWEEN

    def svg(self) -> Markup:
        grids, steps, chain = [self._source, *self._levels], self._steps, self._chain
        caption = 460 + sum(7 * min(len(name), 12) + 42 for name, _ in steps[0].position)
        width = max(*(max(grid.right, grid.x + 160) for grid in grids), caption) + _MARGIN
        floor = max(grid.bottom for grid in grids) + 28
        elements = list(np.ndindex(chain.source.shape))
        cells = [self._cells(self._source, [self._history(each) for each in elements])]
        for at, grid in enumerate(self._levels):
            slots = zip(*(step.slots[at] for step in steps), strict=True)
            cells.append(self._cells(grid, [list(map(_slot_colour, x, steps)) for x in slots]))
        names = [self._name, *(level.name for level in chain.levels)]
        return tag(
            "svg",
            tag("title", f"{self._name} passing through {' and '.join(names[1:])}"),
            tag("rect", width="100%", height="100%", rx=8, fill="#fff", stroke=_GRID),
            map(_heading, names, grids),
            tag("g", cells, stroke=_GRID),
            tag("g", self._captions(floor + 26), stroke_linecap="square"),
            _legend(floor),
            xmlns="http://www.w3.org/2000/svg",
            viewBox=f"0 0 {width} {floor + 44}",
            width=width,
            font_family="system-ui,sans-serif",
            font_size=13,
            fill=_INK,
        )

    def _history(self, element: Element) -> list[str]:
        colours, idle = [], _WAITING
        for step in self._steps:
            states = (step.fetched, _FETCHED), (step.kept, _KEPT), (step.dropped, _DROPPED)
            colours.append(next((colour for those, colour in states if element in those), idle))
            idle = idle if colours[-1] == _WAITING else _GONE
        return colours

    def _cells(self, grid: _Grid, histories: Sequence[Sequence[str]]) -> list[Markup]:
        corners, size = map(grid.corner, range(len(histories))), grid.cell
        return [
            self._changing("rect", "fill", colours, x=x, y=y, width=size, height=size)
            for (x, y), colours in zip(corners, histories, strict=True)
        ]

    def _captions(self, y: int) -> Iterator[Markup]:
        """For each step, the window's outline and a line of figures."""
        steps, shape = self._steps, self._chain.source.shape
        fetches = accumulate(len(step.fetched) for step in steps)
        uses = accumulate(len(step.window) for step in steps)
        for at, (step, fetched, used) in enumerate(zip(steps, fetches, uses, strict=True)):
            if self._still not in (None, at):
                continue
            path = self._source.outline(int(np.ravel_multi_index(x, shape)) for x in step.window)
            taps = (n for n, element in enumerate(step.slots[-1]) if element in step.window)
            path += self._levels[-1].outline(taps)
            where = ", ".join(f"{shortened(name, 12)} = {value}" for name, value in step.position)
            counts = f"{len(step.fetched)} fetched, {len(step.kept)} kept, "
            counts += f"{len(step.dropped)} dropped"
            so_far = tag("tspan", f" So far {fetched} fetches for {used} uses.", fill=_FAINT)
            yield self._changing(
                "g",
                "display",
                ["inline" if n == at else "none" for n in range(len(steps))],
                tag("path", d=path, stroke=_INK, stroke_width=3) if path else None,
                tag("text", f"{where}: {counts}.", so_far, x=_MARGIN, y=y),
            )

    def _changing(
        self, name: str, attribute: str, values: Sequence[str], *children: object, **fixed: object
    ) -> Markup:
        """An element with one attribute that has a value for each step."""
        runs = [next(run) for _, run in groupby(enumerate(values), lambda pair: pair[1])]
        animation = tag(
            "animate",
            attributeName=attribute,
            values=";".join(value for _, value in runs),
            keyTimes=";".join(f"{at / len(values):.4g}" for at, _ in runs),
            calcMode="discrete",
            dur=f"{self._seconds:.4g}s",
            begin=f"-{self._seconds * self._shown / len(values):.4g}s",
            repeatCount="indefinite",
        )
        moves = self._still is None and len(runs) > 1
        now = {attribute: values[self._shown]}
        return tag(name, animation if moves else None, children, **fixed, **now)


def _slot_colour(element: Element | None, step: ReuseStep) -> str:
    return _WAITING if element is None else _FETCHED if element in step.fetched else _KEPT


def _heading(name: str, grid: _Grid) -> Markup:
    shape = tag("tspan", f" {cell(list(grid.shape))}", fill=_FAINT, font_weight=400)
    return tag("text", shortened(name, 18), shape, x=grid.x, y=grid.y - 10, font_weight=600)


def _legend(y: int) -> Iterator[Markup]:
    x = _MARGIN
    for colour, label in {**_KEYS, "none": "window"}.items():
        outline = {"stroke": _INK, "stroke_width": 2} if colour == "none" else {"stroke": _GRID}
        yield tag("rect", x=x, y=y - 11, width=13, height=13, fill=colour, **outline)
        yield tag("text", label, x=x + 19, y=y, fill=_FAINT)
        x += 40 + 7 * len(label)
