"""`lower` and `build`: from a schedule to something that runs, or to source text."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hcl.calling import Signature
from hcl.ir.errors import APIError, HCLNotImplementedError, TargetError
from hcl.ir.module import Module
from hcl.ir.storage import Cells
from hcl.ir.verifier import verify_module
from hcl.passes.pipeline import CPU, HARDWARE, run_passes
from hcl.platforms import Platform
from hcl.schedule import Schedule
from hcl.simulators import SIMULATED_TARGETS, DeviceLike, simulated_device
from hcl.trace.state import checked_name

if TYPE_CHECKING:
    from hcl.codegen.sim.report import Report

RUNNABLE_TARGETS = ("cpu", *SIMULATED_TARGETS, "interpreter")
TEXT_TARGETS = ("vhls", "mlir", "llvm-ir", "ir")
_PASSES = {"cpu": CPU, "llvm-ir": CPU}
_OTHER_COMPILERS = ("ihls", "aocl", "xocl", "shls", "soda")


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


def lower(
    schedule: Schedule | Module,
    target: str | Platform | None = None,
    *,
    device: DeviceLike | None = None,
) -> Module:
    """Carry out the schedule's directives. The result prints, and builds for any target."""
    kind = "ir" if target is None else _target_name(target)
    if simulated := simulated_device(kind, device, None):
        return simulated.lower(module_of(schedule))
    return run_passes(module_of(schedule), _PASSES.get(kind, HARDWARE))


def build(
    schedule: Schedule | Module,
    target: str | Platform | None = None,
    name: str | None = None,
    stmt: None = None,
    top: None = None,
    *,
    device: DeviceLike | None = None,
    clock_ns: float | None = None,
) -> Any:
    """An `Executable` for a target that runs, and a str for one that is source text.

    `device` and `clock_ns` describe a simulated device. `name` names the emitted function.
    """
    kind = _target_name(target)
    if stmt is not None or top is not None:
        raise HCLNotImplementedError("build takes a whole schedule; leave out stmt and top")
    simulated = simulated_device(kind, device, clock_ns)
    module = simulated.lower(module_of(schedule)) if simulated else lower(schedule, kind)
    if name is not None:
        module = replace(module, name=checked_name(name))
    # Each back end is imported when asked for, since some are slow to load.
    if kind == "ir":
        return str(module)
    if kind == "vhls":
        from hcl.codegen.hls import emit_hls

        return emit_hls(replace(module, name=name or "top"))
    if kind == "mlir":
        from hcl.codegen.mlir import emit_mlir

        return emit_mlir(replace(module, name=name or "top"))
    if kind == "interpreter":
        from hcl.ir.interpreter import Interpreter

        return Executable(module, kind, lambda cells: Interpreter(module).run(cells))
    if simulated:
        simulator = simulated.simulator(module)
        return Executable(module, kind, simulator.run, simulator.report)
    from hcl.codegen.cpu.emitter import emit_program

    if kind == "llvm-ir":
        return emit_program(module).text
    from hcl.codegen.cpu.kernel import Kernel

    return Executable(module, kind, Kernel(module, emit_program(module)).run)
