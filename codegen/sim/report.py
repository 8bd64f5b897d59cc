"""The report of a simulated run: as JSON values, as tables in a terminal, and as HTML."""

from __future__ import annotations

import copy
import html
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hcl.codegen.files import write_whole
from hcl.ir.errors import APIError

REPORT_VERSION = 1

# The heading of each column, and the key of its values.
_COLUMNS = {
    "buffers": {
        "buffer": "name",
        **{key: key for key in ("kind", "space", "shape", "banks", "reads", "writes")},
    },
    "loops": {
        "stage": "stage",
        "loop": "name",
        "trips": "trip_count",
        "II": "ii",
        "depth": "iteration_latency",
        "cycles": "latency",
        "II set by": "ii_limit",
    },
    "tasks": {
        "task": "name",
        **{key: key for key in ("start", "finish")},
        "busy": "busy_cycles",
        "stalled": "stall_cycles",
    },
    "fifos": {
        "FIFO": "name",
        **{key: key for key in ("depth", "peak")},
        "best depth": "smallest_depth",
        "cycles full": "full_cycles",
        "cycles empty": "empty_cycles",
    },
}
_RESOURCES = {"bram_18k": "BRAM18K", "uram": "URAM", "dsp": "DSP"}
_STYLE = "table{border-collapse:collapse;margin:1em 0}th,td{padding:.2em .8em;text-align:left}"


class Report:
    def __init__(self, figures: dict[str, Any]) -> None:
        self._figures = {"version": REPORT_VERSION, **figures}

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._figures)

    def to_json(self) -> str:
        return json.dumps(self._figures, indent=2) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.json` or an `.html` file."""
        file = Path(path)
        if file.suffix.lower() == ".json":
            write_whole(file, self.to_json())
        elif file.suffix.lower() in (".html", ".htm"):
            head = f'<meta charset="utf-8"><title>hcl report</title><style>{_STYLE}</style>'
            write_whole(file, f"<!DOCTYPE html>\n{head}\n{self._repr_html_()}\n")
        else:
            raise APIError(f"cannot save a report as {file.name}; end the name in .json or .html")

    def _summary(self) -> str:
        figures = self._figures
        if "cycles" not in figures:
            return f"{figures['target']}: {figures['seconds'] * 1e3:.3f} ms"
        used = figures["resources"]
        shown = (key for key in _RESOURCES if used[key] or key == "bram_18k")
        return (
            f"{figures['target']} on {figures['device']} at {figures['clock_ns']:g} ns: "
            f"{figures['cycles']:,} cycles, "
            + ", ".join(
                f"{used[key]:,} of {used['total'][key]:,} {_RESOURCES[key]}" for key in shown
            )
        )

    def _remarks(self) -> Iterator[tuple[str, Sequence[str]]]:
        """Sentences, each with the lines of code that go with it."""
        for loop in self._figures.get("loops", ()):
            if (loop.get("requested_ii") or loop.get("ii")) != loop.get("ii"):
                yield _advice(loop)
        if (host := self._figures.get("host")) and host["transfers"]:
            yield (
                (
                    f"host: {host['to_device_bytes']:,} bytes to the device and "
                    f"{host['from_device_bytes']:,} back, in about {host['microseconds']:,.0f} us"
                ),
                (),
            )
        yield from ((f"note: {note}", ()) for note in self._figures["notes"])

    def _tables(self) -> Iterator[tuple[list[str], list[list[object]]]]:
        for key, columns in _COLUMNS.items():
            if rows := self._figures.get(key):
                yield list(columns), [[row[name] for name in columns.values()] for row in rows]

    def __str__(self) -> str:
        notes = "\n".join(
            "\n    ".join(map(_cell, (text, *code))) for text, code in self._remarks()
        )
        parts = [self._summary(), *(_text_table(*table) for table in self._tables()), notes]
        return "\n\n".join(part for part in parts if part)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[object]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(_cell(c))}</{tag}>' for c in cells)}</tr>"

        parts = [f"<p><b>{html.escape(self._summary())}</b></p>"]
        for headings, rows in self._tables():
            parts += [
                "<table>",
                row("th", headings),
                *(row("td", cells) for cells in rows),
                "</table>",
            ]
        for text, code in self._remarks():
            parts.append(f"<p>{html.escape(text)}</p>")
            parts += ["<pre>" + html.escape("\n".join(code)) + "</pre>"] if code else []
        return "\n".join(parts)


def _advice(loop: dict[str, Any]) -> tuple[str, Sequence[str]]:
    subject = f"cure: {loop['name']} of {loop['stage']}"
    if (cure := loop["cure"]) is None:
        return f"{subject} misses II {loop['requested_ii']}, and no call was found that helps", ()
    lines = " and ".join(map(str, cure["replaces_lines"]))
    how = f"with these calls in place of the one at line {lines}" if lines else "if you add"
    return f"{subject} reaches II {cure['ii']} {how}", cure["calls"]


def _cell(value: object) -> str:
    if isinstance(value, list):
        return "x".join(map(str, value))
    if isinstance(value, int):
        return f"{value:,}"
    text = "-" if value is None else str(value)
    return text if text.isprintable() else ascii(text)[1:-1]


def _text_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    columns = []
    for heading, values in zip(headings, zip(*rows, strict=True), strict=True):
        cells = [heading, *map(_cell, values)]
        justify = str.rjust if any(isinstance(value, int) for value in values) else str.ljust
        columns.append([justify(cell, max(map(len, cells))) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))
