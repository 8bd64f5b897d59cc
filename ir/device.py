"""Descriptions of FPGAs, read from the TOML files in `devices/`."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files

from hcl.ir.errors import DeviceError

DEFAULT_FPGA = "xc7z020"


@dataclass(frozen=True, slots=True)
class Fpga:
    name: str
    resources: Mapping[str, int]
    # Cycles at a 10 ns clock, for what takes whole cycles.
    latency: Mapping[str, int]
    # Nanoseconds, for what can be chained within a cycle.
    delay: Mapping[str, float]


def load_fpga(name: str) -> Fpga:
    known = {
        file.name.removesuffix(".toml"): file
        for file in files("hcl.ir").joinpath("devices").iterdir()
    }
    if not isinstance(name, str) or name.lower() not in known:
        raise DeviceError(f"unknown device {name!r}; choose from {', '.join(sorted(known))}")
    table = tomllib.loads(known[name.lower()].read_text(encoding="utf-8"))
    return Fpga(name.lower(), table["resources"], table["latency"], table["delay"])
