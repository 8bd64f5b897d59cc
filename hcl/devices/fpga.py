"""What the simulator knows of an FPGA. The fields are the keys of its TOML file."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Literal

from hcl.devices.files import between, built_in_devices, key_error, load_device

DEFAULT_FPGA = "xc7z020"
_MOST_NS = 1000
_MOST_CYCLES = 100_000


@dataclass(frozen=True, slots=True)
class Resources:
    bram_18k: Annotated[int, between(0)]
    dsp: Annotated[int, between(0)]
    uram: Annotated[int, between(0)]


@dataclass(frozen=True, slots=True)
class Delays:
    """Nanoseconds of logic, which chains within a cycle."""

    # The part of each period that synthesis keeps back for routing.
    clock_uncertainty: Annotated[float, between(0, 0.9)]
    # Of 32 bits.
    add: Annotated[float, between(0, _MOST_NS)]
    logic: Annotated[float, between(0, _MOST_NS)]
    lutram: Annotated[float, between(0, _MOST_NS)]
    bram: Annotated[float, between(0, _MOST_NS)]
    fifo: Annotated[float, between(0, _MOST_NS)]


@dataclass(frozen=True, slots=True)
class Core:
    """The ways to build an operator, in parallel lists, from the fewest stages to the most."""

    latency: tuple[Annotated[int, between(0, _MOST_CYCLES)], ...]
    # The delay of one stage.
    ns: tuple[Annotated[float, between(0, _MOST_NS)], ...]
    dsp: tuple[Annotated[int, between(0)], ...]


@dataclass(frozen=True, slots=True)
class Cores:
    # A product that fits one DSP, with the sum that follows it.
    multiply_add: Core
    # The low 32 bits of a product of 32-bit integers.
    multiply: Core
    float_add: Core
    float_multiply: Core
    # Also the square root.
    float_divide: Core
    float_convert: Core
    # exp, log, sin and the like.
    float_function: Core


@dataclass(frozen=True, slots=True)
class Dram:
    """The memory off the chip, and the AXI port through which each tensor reaches it."""

    kind: Literal["DRAM", "HBM"]
    bytes: Annotated[int, between(1)]
    channels: Annotated[int, between(1)]
    # Of each channel.
    gigabytes_per_second: Annotated[float, between(0.001)]
    # The least that a channel moves for one request.
    access_bytes: Annotated[int, between(1, 4096)]
    latency: Annotated[int, between(0, _MOST_CYCLES)]
    port_bits: Annotated[int, between(8)]
    burst_beats: Annotated[int, between(1, 256)]
    outstanding_requests: Annotated[int, between(1)]


@dataclass(frozen=True, slots=True)
class HostLink:
    gigabytes_per_second: Annotated[float, between(0.001)]
    # To start one transfer.
    microseconds: Annotated[float, between(0)]


@dataclass(frozen=True, slots=True)
class Fpga:
    name: str
    resources: Resources
    delay: Delays
    cores: Cores
    dram: Dram
    host: HostLink


def load_fpga(device: str) -> Fpga:
    """`device` is a built-in name, a full part number such as xc7z020clg484-1, or a path."""
    fpga = load_device(Fpga, _without_package(device), "FPGA")
    for name in (each.name for each in fields(Cores)):
        core: Core = getattr(fpga.cores, name)
        if not 0 < len(core.latency) == len(core.ns) == len(core.dsp):
            raise key_error(
                Path(device),
                f"cores.{name}",
                f"cores.{name} needs as many values in latency, ns and dsp, and one at least: "
                f"{len(core.latency)}, {len(core.ns)} and {len(core.dsp)}",
            )
        if list(core.latency) != sorted(set(core.latency)):
            key = f"cores.{name}.latency"
            raise key_error(Path(device), key, f"{key} must rise, not {list(core.latency)}")
    return fpga


def _without_package(device: str) -> str:
    for name in built_in_devices("FPGA") if isinstance(device, str) else ():
        if re.fullmatch(rf"{name}-?[a-z]{{3,4}}\d{{3,4}}(-\w+)*", device, re.IGNORECASE):
            return name
    return device
