"""Draws the stages in program order, with an arc for each tensor and a bar for their cycles."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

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
# In pixels: the height of a row, and the width of the margin in which the arcs run.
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
    return join([legend(keys), _arcs(nodes, width)])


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
