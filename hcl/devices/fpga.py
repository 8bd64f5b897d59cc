"""What the simulator knows of an FPGA. The fields are the keys of its TOML file."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from hcl.devices.files import at_least, built_in_devices, key_error, load_device

DEFAULT_FPGA = "xc7z020"
_MOST_NS = 1000
_MOST_CYCLES = 100_000


@dataclass(frozen=True, slots=True)
class Resources:
    bram_18k: int = at_least(0)
    dsp: int = at_least(0)
    uram: int = at_least(0)


@dataclass(frozen=True, slots=True)
class Delays:
    """Nanoseconds of logic, which chains within a cycle."""

    # The part of each period that synthesis keeps back for routing.
    clock_uncertainty: float = at_least(0, at_most=0.9)
    # Of 32 bits.
    add: float = at_least(0, at_most=_MOST_NS)
    logic: float = at_least(0, at_most=_MOST_NS)
    lutram: float = at_least(0, at_most=_MOST_NS)
    bram: float = at_least(0, at_most=_MOST_NS)
    fifo: float = at_least(0, at_most=_MOST_NS)


@dataclass(frozen=True, slots=True)
class Core:
    """The ways to build an operator, in parallel lists, from the fewest stages to the most."""

    latency: tuple[int, ...] = at_least(0, at_most=_MOST_CYCLES)
    # The delay of one stage.
    ns: tuple[float, ...] = at_least(0, at_most=_MOST_NS)
    dsp: tuple[int, ...] = at_least(0)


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
    bytes: int
    channels: int
    # Of each channel.
    gigabytes_per_second: float = at_least(0.001)
    # The least that a channel moves for one request.
    access_bytes: int = at_least(1, at_most=4096)
    latency: int = at_least(0, at_most=_MOST_CYCLES)
    port_bits: int = at_least(8)
    burst_beats: int = at_least(1, at_most=256)
    outstanding_requests: int = at_least(1)


@dataclass(frozen=True, slots=True)
class HostLink:
    gigabytes_per_second: float = at_least(0.001)
    # To start one transfer.
    microseconds: float = at_least(0)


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
        if not len(core.latency) == len(core.ns) == len(core.dsp):
            raise key_error(
                Path(device),
                f"cores.{name}",
                f"cores.{name} needs as many values in latency, ns and dsp; they have "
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
