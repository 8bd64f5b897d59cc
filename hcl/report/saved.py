"""Opens a saved report, and checks every value that its tables and pictures use."""

from __future__ import annotations

from pathlib import Path
from typing import NoReturn

from hcl.report.rows import Row
from hcl.support.errors import APIError
from hcl.support.limits import MAX_REPORT_BYTES
from hcl.support.text_files import read_json

REPORT_VERSION = 1

# A form is a type, a list of one form, a tuple of a form for each item, or a dict of forms.
# After a key, ! says that it may be null, and then ? that it may be absent. "*" is any key.
# Keys that a form does not name are kept, so that adding a key needs no new version.
_SMALLEST, _LARGEST = 1e-30, 1e30
_NAMES = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


def _all(form: object, keys: str) -> dict[str, object]:
    return dict.fromkeys(keys.split(), form)


_SOURCE = {"file": str, "line": int, "text": str}
_RESOURCES = _all(int, "bram_18k uram dsp")
_TRAFFIC = _all(int, "read_bytes? write_bytes?")
_FORM = {
    **_all(str, "target device?"),
    **_all(float, "clock_ns? seconds?"),
    **_all(int, "version cycles?"),
    "notes": [str],
    "buffers?": [{**_all(str, "name kind space"), **_all(int, "reads writes"), "shape": [int]}],
    "loops?": [
        {
            **_all(str, "stage name ii_limit!"),
            **_all(int, "level? trip_count ii! requested_ii!?"),
            "cure!?": {"calls": [str], "replaces_lines": [int], "ii": int},
            "source!?": _SOURCE,
        }
    ],
    "conflicts?": [
        {
            **_all(str, "stage loop buffer"),
            **_all(int, "banks ports requested_ii cycles"),
            "accesses": [int],
        }
    ],
    "tasks?": [{"name": str}],
    "fifos?": [{"name": str}],
    "stages?": [{"name": str, "cycles": int, "operations?": int, **_TRAFFIC}],
    "layers?": [{"name": str, "cycles?": int, "fused?": [str], **_TRAFFIC}],
    "graph?": [
        {
            **_all(str, "name place"),
            "source!?": _SOURCE,
            "hints?": [str],
            "inputs": [{"node": int, "tensor": str, "through": str}],
        }
    ],
    "timeline?": [
        {
            **_all(str, "name kind"),
            **_all(int, "level? depth?"),
            "spans?": [(int,) * 5],
            "levels?": [(int, int)],
        }
    ],
    "roofline?": {
        **_all(int, "operations bytes cycles"),
        "bytes_per_cycle": float,
        "peaks": {"*": int},
    },
    "resources?": {**_RESOURCES, "total": _RESOURCES},
    "dram?": _all(int, "read_bytes write_bytes"),
    "host?": {**_all(int, "transfers to_device_bytes from_device_bytes"), "microseconds": float},
    "scratchpad?": _all(int, "capacity_bytes peak_bytes"),
    "systolic?": {"compute_cycles": int, "utilization": float},
}
_DEEPEST_LANE = 1000


def read_figures(path: Path) -> Row:
    figures, _ = read_json(path, APIError, MAX_REPORT_BYTES)
    if not isinstance(figures, dict) or not {"version", "target"} <= figures.keys():
        raise APIError(f'{path} is not a report: it lacks "version" or "target"')
    if (version := figures["version"]) != REPORT_VERSION:
        advice = "; upgrade hcl" * (isinstance(version, int) and version > REPORT_VERSION)
        raise APIError(
            f"{path} is a report of version {version!r}, and this hcl reads version "
            f"{REPORT_VERSION}{advice}"
        )
    checker = _Checker(path)
    checked: Row = checker.checked(figures, _FORM, "")  # type: ignore[assignment]
    checker.check_links(checked)
    return checked


class _Checker:
    def __init__(self, path: Path) -> None:
        self._path = path

    def _refuse(self, place: str, problem: str) -> NoReturn:
        raise APIError(f"{self._path} is a damaged report: {place.lstrip('.')} {problem}")

    def checked(self, value: object, form: object, place: str) -> object:
        if isinstance(form, dict):
            return self._object(value, form, place)
        if isinstance(form, (list, tuple)):
            if not isinstance(value, list) or (isinstance(form, tuple) and len(value) != len(form)):
                self._refuse(place, "is not a list" + f" of {len(form)}" * isinstance(form, tuple))
            return [self.checked(x, form[0], f"{place}[{at}]") for at, x in enumerate(value)]
        assert isinstance(form, type)
        # Other programs write 2.0 for 2, and 2 for 2.0.
        if form is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not form and (form, type(value)) != (float, int):
            self._refuse(place, f"is not {_NAMES[form]}")
        if isinstance(value, (int, float)) and value and not _SMALLEST < value < _LARGEST:
            self._refuse(place, "is negative or out of range")
        return value

    def _object(self, value: object, form: dict[str, object], place: str) -> Row:
        if not isinstance(value, dict):
            self._refuse(place, "is not an object")
        for label, inner in (dict.fromkeys(value, form["*"]) if "*" in form else form).items():
            key = label if "*" in form else label.rstrip("?!")
            if key not in value and not label.endswith("?", len(key)):
                self._refuse(f"{place}.{key}", "is missing")
            if key in value and not (value[key] is None and "!" in label[len(key) :]):
                value[key] = self.checked(value[key], inner, f"{place}.{key}")
        return value

    def check_links(self, figures: Row) -> None:
        """What no single value shows."""
        if "systolic" in figures and not {"dram", "scratchpad"} <= figures.keys():
            self._refuse("dram or scratchpad", "is missing")
        for at, node in enumerate(nodes := figures.get("graph", ())):
            if any(edge["node"] >= len(nodes) for edge in node["inputs"]):
                self._refuse(f"graph[{at}]", "reads a node that is not there")
        for at, lane in enumerate(figures.get("timeline", ())):
            if "depth" not in lane if "levels" in lane else "spans" not in lane:
                self._refuse(f"timeline[{at}]", "has neither spans, nor levels and a depth")
            if lane.get("level", 0) > _DEEPEST_LANE:
                self._refuse(f"timeline[{at}].level", "is out of range")
