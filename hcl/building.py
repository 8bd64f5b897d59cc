"""`lower` and `build`: from a schedule to something that runs, or to source text."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hcl.calling import Signature
from hcl.ir.device import DEFAULT_FPGA, load_fpga
from hcl.ir.errors import APIError, ArgumentError, HCLNotImplementedError, TargetError
from hcl.ir.module import Module
from hcl.ir.storage import Cells
from hcl.ir.verifier import verify_module
from hcl.passes.pipeline import CPU, HARDWARE, run_passes
from hcl.platforms import Platform
from hcl.schedule import Schedule
from hcl.trace.state import checked_name

if TYPE_CHECKING:
    from hcl.codegen.sim.report import Report

RUNNABLE_TARGETS = ("cpu", "fpga-sim", "interpreter")
TEXT_TARGETS = ("vhls", "llvm-ir", "ir")
_PASSES = {"cpu": CPU, "llvm-ir": CPU}
_OTHER_COMPILERS = ("ihls", "aocl", "xocl", "shls", "soda")
_DEFAULT_CLOCK_NS = 10.0
SHORTEST_CLOCK_NS = 0.1


class Executable:
    """A built program. Call it with one array for each parameter; results are written in place."""

    def __init__(
        self,
        module: Module,
        target: str,
        run: Callable[[Sequence[Cells]], None],
        report: Callable[[], Report | None] | None = None,
    ) -> None:
        self.module, self.target = module, target
        self._signature, self._run, self._report = Signature(module), run, report
        self._seconds: float | None = None

    def __call__(self, *arguments: object) -> None:
        self._seconds, start = None, time.perf_counter()
        self._signature.call(self._run, arguments)
        self._seconds = time.perf_counter() - start

    def report(self) -> Report:
        """Of the last call: traffic and cycles from a simulator, and otherwise the time it took."""
        from hcl.codegen.sim.report import Report

        if self._seconds is None:
            raise APIError("there is no report yet; call the built module first")
        figures = {
            "target": self.target,
            "seconds": self._seconds,
            "notes": list(self.module.notes),
        }
        return (self._report and self._report()) or Report(figures)

    def __repr__(self) -> str:
        params = ", ".join(f"{p.name}: {p.dtype}{list(p.shape)}" for p in self.module.params)
        return f"<{self.module.name}({params}) built for {self.target}>"


def module_of(program: Schedule | Module) -> Module:
    if isinstance(program, Schedule):
        return program.module
    if not isinstance(program, Module):
        raise APIError(f"expected a schedule from hcl.create_schedule, not {program!r}")
    verify_module(program)
    return program


def _target_name(target: object) -> str:
    if isinstance(target, Platform):
        return target.build_target()
    name = "cpu" if target is None or target == "llvm" else target
    known = (*RUNNABLE_TARGETS, *TEXT_TARGETS)
    if not isinstance(name, str) or name not in known:
        problem = "hcl has no back end for" if name in _OTHER_COMPILERS else "unknown target"
        raise TargetError(f"{problem} {name!r}; choose from {', '.join(known)}")
    return name


def lower(schedule: Schedule | Module, target: str | Platform | None = None) -> Module:
    """Carry out the schedule's directives. The result prints, and builds for any target."""
    passes = HARDWARE if target is None else _PASSES.get(_target_name(target), HARDWARE)
    return run_passes(module_of(schedule), passes)


def build(
    schedule: Schedule | Module,
    target: str | Platform | None = None,
    name: str | None = None,
    stmt: None = None,
    top: None = None,
    *,
    device: str | None = None,
    clock_ns: float | None = None,
) -> Any:
    """An `Executable` for "cpu", "fpga-sim" or "interpreter"; a str for "vhls", "llvm-ir" or "ir".

    `device` and `clock_ns` describe the simulated FPGA. `name` names the emitted function.
    """
    kind = _target_name(target)
    if stmt is not None or top is not None:
        raise HCLNotImplementedError("build takes a whole schedule; leave out stmt and top")
    if kind != "fpga-sim" and (device is not None or clock_ns is not None):
        raise APIError(f'device and clock_ns are for target="fpga-sim", not for {kind}')
    module = lower(schedule, kind)
    if name is not None:
        module = replace(module, name=checked_name(name))
    # Each back end is imported when asked for, since some are slow to load.
    if kind == "ir":
        return str(module)
    if kind == "vhls":
        from hcl.codegen.hls import emit_hls

        return emit_hls(replace(module, name=name or "top"))
    if kind == "interpreter":
        from hcl.ir.interpreter import Interpreter

        return Executable(module, kind, lambda cells: Interpreter(module).run(cells))
    if kind == "fpga-sim":
        return _simulator(module, device, clock_ns)
    from hcl.codegen.cpu.emitter import emit_program

    if kind == "llvm-ir":
        return emit_program(module).text
    from hcl.codegen.cpu.kernel import Kernel

    return Executable(module, kind, Kernel(module, emit_program(module)).run)


def _simulator(module: Module, device: str | None, clock_ns: float | None) -> Executable:
    from hcl.codegen.sim.fpga import FpgaSimulator
    from hcl.passes.analysis.timing.costs import Costs

    clock = _DEFAULT_CLOCK_NS if clock_ns is None else clock_ns
    if not isinstance(clock, (int, float)) or not SHORTEST_CLOCK_NS <= clock < math.inf:
        raise ArgumentError(
            f"clock_ns is a period in nanoseconds, from {SHORTEST_CLOCK_NS} up, not {clock!r}"
        )
    fpga = load_fpga(DEFAULT_FPGA if device is None else device)
    simulator = FpgaSimulator(module, Costs(fpga, float(clock)))
    return Executable(module, "fpga-sim", simulator.run, simulator.report)
