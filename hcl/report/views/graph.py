"""Draws the stage graph: as boxes in columns if they fit, and otherwise as a list with arcs."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from hcl.report.rows import Row
from hcl.report.views.markup import Markup, join, legend, tag
from hcl.report.views.tables import ENDS, shortened

_PLACES = {
    "host": "host",
    "fpga": "FPGA",
    "cpu": "CPU",
    "array": "systolic array",
    "vector": "vector unit",
    "scalar": "scalar unit",
    "dma": "DMA alone",
}
_THROUGH = {"fifo": "FIFO", "dram": "through DRAM"}
_BOX, _TALL, _GAP, _PITCH, _MOST_ROWS = 112, 40, 36, 54, 6
_LINE, _ARCS = 20, 70


def graph_chart(figures: Row, width: int) -> Markup | None:
    if not (nodes := figures.get("graph")):
        return None
    timed: defaultdict[str, deque[int]] = defaultdict(deque)
    for row in figures.get("stages", ()):
        timed[row["name"]].append(row["cycles"])
    is_timed = (node["place"] not in (*ENDS, "host") for node in nodes)
    nodes = [
        node | {"cycles": timed[node["name"]].popleft() if has and timed[node["name"]] else None}
        for node, has in zip(nodes, is_timed, strict=True)
    ]
    used = {edge["through"] for node in nodes for edge in node["inputs"]} & _THROUGH.keys()
    used |= {node["place"] for node in nodes}
    keys = {kind: label for kind, label in (_PLACES | _THROUGH).items() if kind in used}
    return join([legend(keys), _boxes(nodes, width) or _arcs(nodes, width)])


def _ranks(nodes: Sequence[Row]) -> list[int]:
    """An input stands just before its first reader."""
    ranks: list[int] = []
    for at, node in enumerate(nodes):
        earlier = (ranks[edge["node"]] + 1 for edge in node["inputs"] if edge["node"] < at)
        ranks.append(max(earlier, default=0))
    for at in (at for at, node in enumerate(nodes) if node["place"] == "input"):
        readers = (n for n, x in enumerate(nodes) if any(e["node"] == at for e in x["inputs"]))
        ranks[at] = max(min((ranks[reader] for reader in readers), default=1) - 1, 0)
    return ranks


def _boxes(nodes: Sequence[Row], width: int) -> Markup | None:
    # Scaled down by more than this, the labels are too small to read.
    most_columns = int(1.3 * width) // (_BOX + _GAP)
    if len(nodes) > most_columns * _MOST_ROWS or max(ranks := _ranks(nodes)) >= most_columns:
        return None
    # An edge that skips columns takes a slot in each, so that it passes behind no box.
    slots, routes, before = list(ranks), [], defaultdict(list)
    for at, node in enumerate(nodes):
        for edge in node["inputs"]:
            skipped = range(ranks[edge["node"]] + 1, ranks[at])
            route = [edge["node"], *range(len(slots), len(slots) + len(skipped)), at]
            slots += skipped
            routes.append((edge, route))
            for source, target in pairwise(route):
                before[target].append(source)
    columns = [[n for n, at in enumerate(slots) if at == rank] for rank in range(max(ranks) + 1)]
    if (rows := max(map(len, columns))) > _MOST_ROWS:
        return None
    ys: dict[int, float] = {}
    for column in columns:
        column.sort(key=lambda n: fmean([ys[x] for x in before[n] if x in ys] or [0]))
        ys |= {n: _PITCH * (at + (rows - len(column) + 1) / 2) for at, n in enumerate(column)}
    xs = [1 + rank * (_BOX + _GAP) for rank in slots]

    def wire(edge: Row, route: Sequence[int]) -> Markup:
        path = f"M{xs[route[0]] + _BOX} {ys[route[0]]:g}"
        for source, target in pairwise(route):
            middle, x, y = xs[target] - _GAP // 2, xs[target], ys[target]
            path += f"C{middle} {ys[source]:g} {middle} {y:g} {x - 2} {y:g}"
            path += "m-5 -4l5 4l-5 4" if target == route[-1] else f"h{_BOX + 2}"
        return _edge(edge, path)

    boxes = (_box(node, xs[at], ys[at]) for at, node in enumerate(nodes))
    across = max(xs) + _BOX + 1
    shapes = [wire(*each) for each in routes], boxes
    return tag("svg", shapes, viewBox=f"0 0 {across} {rows * _PITCH}", width=across, role="img")


def _box(node: Row, x: int, y: float) -> Markup:
    radius, middle = _TALL // 2 if node["place"] in ENDS else 6, x + _BOX // 2
    under = node["place"] if node["cycles"] is None else f"{node['cycles']:,} cycles"
    return tag(
        "g",
        _tooltip(node),
        tag("rect", kind="node", x=x, y=y - _TALL / 2, width=_BOX, height=_TALL, rx=radius),
        tag("text", shortened(node["name"], 13), x=middle, y=y - 3, font_weight=600),
        tag("text", under, kind="faint", x=middle, y=y + 12),
        kind=f"is-{node['place']}",
        text_anchor="middle",
    )


def _arcs(nodes: Sequence[Row], width: int) -> Markup:
    most = max(node["cycles"] or 1 for node in nodes)
    bars, longest = _ARCS + min(width // 3, 280), width // 3

    def shapes() -> Iterator[Markup]:
        for at, node in enumerate(nodes):
            y = (at + 0.5) * _LINE
            for edge in node["inputs"]:
                rise = (at - edge["node"]) * _LINE
                bulge = 0 if rise == _LINE else min(10 * abs(rise / _LINE) ** 0.6, 1.25 * _ARCS)
                yield _edge(
                    edge, f"M{_ARCS} {y - rise:g}c{-bulge:.0f} 0 {-bulge:.0f} {rise} 0 {rise}"
                )
        for at, node in enumerate(nodes):
            y, length = (at + 0.5) * _LINE, longest * (node["cycles"] or 0) / most
            figure = node["place"] if node["cycles"] is None else node["cycles"]
            yield tag(
                "g",
                _tooltip(node),
                tag("circle", cx=_ARCS, cy=y, r=5),
                tag("text", shortened(node["name"], (bars - _ARCS) // 8), x=_ARCS + 12, y=y + 4),
                tag("rect", x=bars, y=y - 5, width=length, height=10),
                tag("text", figure, kind="faint", x=bars + length + 5, y=y + 4),
                kind=f"is-{node['place']}",
            )

    across = bars + longest + 90
    drawing = tag("svg", shapes(), viewBox=f"0 0 {across} {len(nodes) * _LINE}", width=across)
    return tag("div", drawing, kind="scroll")


def _edge(edge: Row, path: str) -> Markup:
    colour = edge["through"] if edge["through"] in _THROUGH else "wire"
    return tag("path", tag("title", edge["tensor"]), kind=f"edge is-{colour}", d=path)


def _tooltip(node: Row) -> Markup:
    source = node.get("source")
    where = f" ({source['file']}:{source['line']}) {source['text']}" if source else ""
    return tag("title", node["name"] + where)
