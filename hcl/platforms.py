"""Boards: a host and an accelerator, between which `Schedule.to` moves tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from hcl.ir.errors import DeviceError, HCLNotImplementedError, UnknownMemberError

_OFF_CHIP = ("HBM", "DRAM", "PLRAM")
_ON_CHIP = ("BRAM", "URAM", "LUTRAM")
_COMPILERS = {
    **dict.fromkeys(("vivado_hls", "vitis_hls"), ("csim", "csyn", "cosim", "impl", "debug")),
    **dict.fromkeys(("vitis", "sdaccel", "aocl"), ("sw_sim", "hw_sim", "hw_exe", "debug")),
}


@dataclass(frozen=True)
class Device:
    kind: str
    vendor: str
    model: str
    # Set where this stands for one of the device's memories, as `xcel.BRAM` does.
    memory: str | None = None

    def memory_named(self, name: str) -> Device:
        known = (*_OFF_CHIP, *_ON_CHIP) if self.place == "device" else ("DRAM",)
        if name not in known:
            raise UnknownMemberError(
                f"this {self.kind} has the memories {', '.join(known)}, not {name}"
            )
        return replace(self, memory=name)

    def __getattr__(self, name: str) -> Device:
        if not name.isupper():
            raise AttributeError(name)
        return self.memory_named(name)

    def __getitem__(self, channel: int) -> Device:
        """One channel of an off-chip memory. Whichever it is, each tensor gets its own port."""
        if self.memory not in _OFF_CHIP or not isinstance(channel, int) or channel < 0:
            raise DeviceError("only HBM, DRAM and PLRAM have channels, numbered from 0")
        return self

    @property
    def on_chip_memory(self) -> str | None:
        return self.memory.lower() if self.memory in _ON_CHIP and self.memory else None

    @property
    def place(self) -> str:
        return "host" if self.kind == "CPU" else "device"


class dev:
    """Makes the devices of a custom platform."""

    @staticmethod
    def CPU(vendor: str, model: str = "") -> Device:
        return Device("CPU", vendor, model)

    @staticmethod
    def FPGA(vendor: str, model: str = "") -> Device:
        return Device("FPGA", vendor, model)


class Platform:
    aws_f1: ClassVar[Platform]
    xilinx_zc706: ClassVar[Platform]
    intel_vlab: ClassVar[Platform]

    def __init__(self, name: str, host: Device, accelerators: Sequence[Device]) -> None:
        self.name, self.host, self.xcel = name, host, accelerators[0]
        self.devs = [host, *accelerators]
        self.compiler: str | None = None
        self.mode: str | None = None

    @staticmethod
    def custom(config: Mapping[str, object]) -> Platform:
        """From `{"host": dev.CPU(...), "xcel": [dev.FPGA(...)]}`."""
        host, xcel = (
            config.get(key) if isinstance(config, Mapping) else None for key in ("host", "xcel")
        )
        listed = xcel if isinstance(xcel, (list, tuple)) else [xcel]
        accelerators = [
            each for each in listed if isinstance(each, Device) and each.place == "device"
        ]
        if (
            not isinstance(host, Device)
            or host.place != "host"
            or not 0 < len(accelerators) == len(listed)
        ):
            raise DeviceError('a platform is {"host": dev.CPU(...), "xcel": [dev.FPGA(...)]}')
        return Platform("custom", host, accelerators)

    def config(
        self,
        compiler: str,
        mode: str | None = None,
        backend: str | None = None,
        script: str | None = None,
        project: str | None = None,
        top: str = "top",
    ) -> None:
        """Choose what `build` does for this platform. Mode "debug" gives the HLS source."""
        if compiler not in _COMPILERS:
            raise DeviceError(f"unknown compiler {compiler!r}; choose from {', '.join(_COMPILERS)}")
        if mode is not None and not set(str(mode).split("|")) <= set(_COMPILERS[compiler]):
            raise DeviceError(
                f"{compiler} has the modes {', '.join(_COMPILERS[compiler])}, not {mode!r}"
            )
        self.compiler, self.mode = compiler, mode
        self.backend, self.script, self.project, self.top = backend, script, project, top

    def build_target(self) -> str:
        if self.mode != "debug" or self.compiler == "aocl":
            raise HCLNotImplementedError(
                'hcl does not drive vendor tools; build with target="vhls" for Xilinx HLS source, '
                'or target="fpga-sim" for values and cycles'
            )
        return "vhls"

    def __repr__(self) -> str:
        return f"<platform {self.name}>"


Platform.aws_f1 = Platform("aws_f1", dev.CPU("intel", "e5"), [dev.FPGA("xilinx", "xcvu9p")])
Platform.xilinx_zc706 = Platform(
    "xilinx_zc706", dev.CPU("arm", "a9"), [dev.FPGA("xilinx", "xc7z045")]
)
Platform.intel_vlab = Platform("intel_vlab", dev.CPU("intel", "e5"), [dev.FPGA("intel", "arria10")])
