"""The lanes of a timeline, as the report holds them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from hcl.codegen.llvm.span_log import Span
from hcl.report.rows import Row

# The lanes of a timeline share this many spans, within the bounds for one lane.
_SPANS, _FEWEST, _MOST = 4096, 32, 512


def span_lane(name: str, kind: str, spans: Iterable[Span], level: int = 0) -> Row:
    """Spans that overlap are merged."""
    apart: list[Span] = []
    for span in sorted(spans):
        overlaps = bool(apart) and span.start < apart[-1].end
        apart.append(_merged(apart.pop(), span) if overlaps else span)
    return {"name": name, "kind": kind, "level": level, "spans": apart}


def thinned(lanes: Sequence[Row]) -> list[Row]:
    """In a lane with more than its share of spans, those that end close together are merged."""
    ends = (span.end for lane in lanes for span in lane.get("spans", ()))
    length, most = max(ends, default=0) + 1, min(max(_SPANS // (len(lanes) or 1), _FEWEST), _MOST)

    def thin(spans: Sequence[Span]) -> list[list[int]]:
        kept: dict[int, Span] = {}
        for at, span in enumerate(spans):
            key = at if len(spans) <= most else span.end * min(most, _MOST // 4) // length
            kept[key] = _merged(kept[key], span) if key in kept else span
        return list(map(list, kept.values()))

    return [lane | {"spans": thin(lane["spans"])} if "spans" in lane else lane for lane in lanes]


def _merged(first: Span, second: Span) -> Span:
    sums = (a + b for a, b in zip(first[2:], second[2:], strict=True))
    return Span(first.start, max(first.end, second.end), *sums)
