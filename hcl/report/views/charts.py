"""Draws the timeline, the map of banks and the roofline."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from hcl.report.rows import Row
from hcl.report.views.markup import Markup, join, legend, tag
from hcl.report.views.tables import Point, cell, fifo_steps, is_conflict, lane_label

# A lane is drawn in these units, and stretched to the page.
_LANE_WIDTH, _LANE_HEIGHT = 1000, 16
_LANE_KEYS = {
    "stage": "stage at work",
    "stalled": "stalled",
    "fifo": "how full a FIFO is",
    "dma": "DMA",
    "array": "systolic array",
    "vector": "vector unit",
}
# More stages than this are also shown together, in a first row.
_MOST_AT_A_GLANCE = 24
_MOST_STACKED = 12
SERIES = ("first", "second", "array", "host", "dma", "scalar")


def timeline_chart(lanes: Sequence[Row], end: int) -> Markup | None:
    if not lanes:
        return None
    used = {lane["kind"] for lane in lanes}
    used |= {"stalled" for lane in lanes for span in lane.get("spans", ()) if span[3]}
    scale = 10 ** math.floor(math.log10(max(end / 5, 1)))
    step = next(scale * n for n in (1, 2, 5, 10) if scale * n >= end / 5)
    times = (time for time in range(0, end, step) if time < 0.9 * end)
    ticks = (tag("span", _short(time), style=f"left:{time / end:.2%}") for time in times)
    rows = [tag("small", "cycle"), tag("div", ticks, kind="ticks")]
    stages = [lane for lane in lanes if lane["kind"] == "stage" and not lane.get("level")]
    if len(stages) > _MOST_AT_A_GLANCE:
        rows += [tag("b", f"{len(stages):,} stages"), _lane(stages, end)]
    for lane in lanes:
        rows += [tag("span", lane_label(lane), title=lane["name"]), _lane([lane], end)]
    keys = legend({kind: label for kind, label in _LANE_KEYS.items() if kind in used})
    return join([keys, tag("div", tag("div", rows, kind="lanes"), kind="scroll")])


def _lane(lanes: Sequence[Row], end: int) -> Markup:
    """Draws one row. If it holds several lanes, they alternate between two shades."""
    shapes = (
        tag("g", _bars(lane, end), opacity=0.55 if at % 2 else None)
        for at, lane in enumerate(lanes)
    )
    box = f"0 0 {_LANE_WIDTH} {_LANE_HEIGHT}"
    return tag("svg", shapes, viewBox=box, preserveAspectRatio="none")


def _bars(lane: Row, end: int) -> Iterator[Markup]:
    """Where a span was busy for a share of its time, its bar has that share of the height."""

    def bar(start: int, stop: int, low: float, high: float) -> str:
        x, width = _LANE_WIDTH * start / end, max(_LANE_WIDTH * (stop - start) / end, 0.5)
        y, height = _LANE_HEIGHT * (1 - min(high, 1)), _LANE_HEIGHT * (min(high, 1) - min(low, 1))
        return f"M{x:.1f} {y:.3g}h{width:.1f}v{height:.3g}h-{width:.1f}z" if height else ""

    busy, stalled = [], []
    if "levels" in lane:
        steps = list(fifo_steps(lane, end))
        busy = [bar(a, b, 0, level / (lane["depth"] or 1)) for a, b, level in steps]
        summary = f"holds up to {max([0, *(step[2] for step in steps)]):,} of {lane['depth']:,}"
    else:
        for start, stop, working, waiting, _ in lane["spans"]:
            share = max(working / max(stop - start, 1), 0.06 * bool(working))
            busy.append(bar(start, stop, 0, share))
            stalled.append(bar(start, stop, share, share + waiting / max(stop - start, 1)))
        working, waiting = (sum(span[at] for span in lane["spans"]) for at in (2, 3))
        summary = f"busy for {working:,} cycles, stalled for {waiting:,}"
    yield tag("title", f"{lane['name']}: {summary}")
    yield tag("path", kind=f"is-{lane['kind']}", d="".join(busy))
    if any(stalled):
        yield tag("path", kind="is-stalled", d="".join(stalled))


def bank_maps(rows: Sequence[Row]) -> Markup | None:
    if not rows:
        return None
    keys = legend({"good": "has a port in time", "bad": "waits for one"})
    maps = map(_bank_map, sorted(rows, key=lambda row: not is_conflict(row)))
    return join([keys, tag("div", maps, kind="maps scroll")])


def _bank_map(row: Row) -> Markup:
    """A column for each bank, and a brick for each access, or for several if there are many."""
    demands, served = row["accesses"], row["ports"] * row["requested_ii"]
    each = -(-max([1, *demands]) // _MOST_STACKED)
    width, brick = 30 if len(demands) <= 8 else 18 if len(demands) <= 20 else 6, 9
    levels = -(-max([1, *demands, min(served, _MOST_STACKED)]) // each)
    floor, across = 15 + levels * brick, len(demands) * (width + 3) + 3

    def shapes() -> Iterator[Markup]:
        for bank, count in enumerate(demands):
            x = 3 + bank * (width + 3)
            for level in range(bricks := -(-count // each)):
                kind = "is-bad" if min((level + 1) * each, count) > served else "is-good"
                y = floor - (level + 1) * brick + 1
                yield tag("rect", kind=kind, x=x, y=y, width=width, height=brick - 2, rx=1)
            top = floor - bricks * brick - 3
            if width > 6:
                yield tag("text", count or None, x=x + width / 2, y=top)
            if len(demands) == row["banks"] and (width > 6 or bank % 8 == 0):
                yield tag("text", bank, kind="faint", x=x + width / 2, y=floor + 13)
        yield tag("path", kind="rule", d=f"M0 {floor + 0.5}h{across}")

    cycles = f"{row['cycles']:,} cycle" + "s" * (row["cycles"] != 1)
    banks = f"{row['banks']:,} bank" + "s" * (row["banks"] != 1)
    banks += "" if len(demands) == row["banks"] else ", the busiest shown"
    return tag(
        "div",
        tag("svg", shapes(), width=across, height=floor + 16, text_anchor="middle", role="img"),
        tag("div", tag("b", row["buffer"]), f" in {row['loop']} of {row['stage']}"),
        tag("small", f"{banks}, {row['ports']} port{'s' * (row['ports'] != 1)} each: {cycles}"),
    )


def roofline_chart(reports: Mapping[str, Row]) -> Markup | None:
    """The roofs of the first report's device, a point for each report, and one for each stage."""
    runs = {name: Point.of(f["roofline"]) for name, f in reports.items() if "roofline" in f}
    if not (points := {name: point for name, point in runs.items() if point}):
        return None
    figures = reports[next(iter(points))]
    stages = figures.get("stages", ()) if len(reports) == 1 else ()
    parts = [(row["name"], point) for row in stages if (point := Point.of(row))]
    peaks = {name: peak for name, peak in figures["roofline"]["peaks"].items() if peak}
    bandwidth, everything = figures["roofline"]["bytes_per_cycle"] or 1, [*points.values()]
    everything += [point for _, point in parts] + [Point(p / bandwidth, p) for p in peaks.values()]
    x, y = _Axis([p[0] for p in everything], 52, 540), _Axis([p[1] for p in everything], 240, 12)

    def shapes() -> Iterator[Markup]:
        for value in x.ticks():
            yield tag("path", kind="rule", d=f"M{x(value):.0f} {y.start}V{y.stop}")
            yield tag("text", _short(value), kind="faint", x=x(value), y=y.start + 15)
        for value in y.ticks():
            yield tag("path", kind="rule", d=f"M{x.start} {y(value):.0f}H{x.stop}")
            yield tag("text", _short(value), kind="faint", x=x.start - 16, y=y(value) + 4)
        yield tag("text", "operations a byte", x=(x.start + x.stop) / 2, y=y.start + 32)
        yield tag("text", "operations a cycle", transform="translate(12 126)rotate(-90)")
        low = max(x.low, y.low / bandwidth)
        high = min(x.high, max(peaks.values(), default=y.high) / bandwidth)
        slope = f"M{x(low):.1f} {y(low * bandwidth):.1f}L{x(high):.1f} {y(high * bandwidth):.1f}"
        yield tag("path", kind="edge is-dram", d=slope)
        for name, peak in peaks.items():
            yield tag("path", kind="edge", d=f"M{x(peak / bandwidth):.1f} {y(peak):.1f}H{x.stop}")
            yield tag("text", f"{name}: {peak:,}", x=x.stop - 4, y=y(peak) - 5, text_anchor="end")
        for name, point in parts if len(parts) > 1 else ():
            at = {"cx": x(point.per_byte), "cy": y(point.per_cycle)}
            yield tag("circle", tag("title", name), kind="is-wire", r=3, opacity=0.7, **at)
        for (name, point), colour in zip(points.items(), SERIES, strict=False):
            at = {"cx": x(point.per_byte), "cy": y(point.per_cycle)}
            yield tag("circle", tag("title", name), kind=f"is-{colour}", r=6, **at)

    keys = {colour: name or "this run" for colour, name in zip(SERIES, points, strict=False)}
    keys |= {"wire": "a stage"} if len(parts) > 1 else {}
    keys["dram"] = f"DRAM at {cell(float(bandwidth))} bytes a cycle"
    drawing = tag("svg", shapes(), viewBox="0 0 560 280", width=560, text_anchor="middle")
    return join([legend(keys), drawing])


class _Axis:
    """A logarithmic scale over whole powers of ten, with a margin around the values."""

    def __init__(self, values: Sequence[float], start: int, stop: int) -> None:
        self.start, self.stop = start, stop
        self._first = math.floor(math.log10(min(values) / 1.5))
        self._last = math.ceil(math.log10(max(values) * 2))
        self.low, self.high = 10.0**self._first, 10.0**self._last

    def __call__(self, value: float) -> float:
        share = (math.log10(value) - self._first) / (self._last - self._first)
        return self.start + share * (self.stop - self.start)

    def ticks(self) -> list[float]:
        return [10.0**power for power in range(self._first, self._last + 1)]


def _short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
