"""`lower` and `build`: from a schedule to something that runs, or to source text."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hcl.codegen.names import Names
from hcl.devices.platforms import Platform
from hcl.ir.directives import Stream
from hcl.ir.module import Module
from hcl.ir.nesting import check_nesting
from hcl.ir.storage import Cells
from hcl.ir.verifier import verify_module
from hcl.passes.lower.extract import extract_stage
from hcl.passes.pipeline import CPU, HARDWARE, run_passes
from hcl.runtime.arguments import Signature
from hcl.schedule.schedule import Schedule
from hcl.support.errors import APIError, TargetError
from hcl.support.guard import guarded
from hcl.targets.simulators import SIMULATED_TARGETS, DeviceLike, simulated_device
from hcl.trace.state import checked_name

if TYPE_CHECKING:
    from hcl.report.model import Report

RUNNABLE_TARGETS = ("cpu", *SIMULATED_TARGETS, "interpreter")
TEXT_TARGETS = ("vhls", "mlir", "llvm-ir", "ir")
_PASSES = {"cpu": CPU, "llvm-ir": CPU}
_OTHER_COMPILERS = ("ihls", "aocl", "xocl", "shls", "soda")


class Executable:
    """A built program. Call it with one array for each parameter, in order or by name.

    Results are written in place.
    """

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

    @guarded
    def __call__(self, /, *arguments: object, **named: object) -> None:
        if named:
            arguments = self._signature.in_order(arguments, named)
        self._seconds, start = None, time.perf_counter()
        self._signature.call(self._run, arguments)
        self._seconds = time.perf_counter() - start

    @guarded
    def report(self) -> Report:
        """Of the last call: traffic and cycles from a simulator, and otherwise the time it took."""
        from hcl.report.layers import with_layers
        from hcl.report.model import timed

        if self._seconds is None:
            raise APIError("there is no report yet; call the built module first")
        report = (self._report and self._report()) or timed(self.module, self.target, self._seconds)
        return with_layers(report, self.module.layers)

    def __repr__(self) -> str:
        free = (param for param in self.module.params if param.bound is None)
        params = ", ".join(f"{p.name}: {p.dtype}{list(p.shape)}" for p in free)
        return f"<{self.module.name}({params}) built for {self.target}>"


@dataclass(frozen=True)
class Modules:
    """What `build` gives for `top=[...]`: one build for each stage."""

    modules: list[Any]

    def __call__(self) -> None:
        """Run each project's tools on its test bench."""
        from hcl.driver.projects import Project

        for module in self.modules:
            if not isinstance(module, Project):
                raise APIError("only projects run together; use each of .modules by itself")
            module()


def parse(text: str, file: str = "<text>") -> Module:
    """The module that IR text describes. `file` is for error messages."""
    # Imported here, since it loads lark.
    from hcl.ir.text import parser

    return parser.parse(text, file)


def module_of(program: Schedule | Module) -> Module:
    if isinstance(program, Schedule):
        return program.module
    if not isinstance(program, Module):
        raise APIError(f"expected a schedule from hcl.create_schedule, not {program!r}")
    verify_module(program)
    return program


def target_name(target: object) -> str:
    if isinstance(target, Platform):
        return "vhls"
    name = "cpu" if target is None or target == "llvm" else target
    known = (*RUNNABLE_TARGETS, *TEXT_TARGETS)
    if not isinstance(name, str) or name not in known:
        problem = "hcl has no back end for" if name in _OTHER_COMPILERS else "unknown target"
        raise TargetError(f"{problem} {name!r}; choose from {', '.join(known)}")
    return name


@guarded
def lower(
    schedule: Schedule | Module,
    target: str | Platform | None = None,
    *,
    device: DeviceLike | None = None,
) -> Module:
    """Carry out the schedule's directives. The result prints, and builds for any target."""
    lowered = _lowered(schedule, "ir" if target is None else target_name(target), device)
    check_nesting(lowered.body)
    return lowered


def _lowered(schedule: Schedule | Module, kind: str, device: DeviceLike | None) -> Module:
    if simulated := simulated_device(kind, device, None):
        return simulated.lower(module_of(schedule))
    module = module_of(schedule)
    if kind not in _PASSES and module.directives_of(Stream):
        from hcl.targets.fpga_sim import FpgaTarget

        # FIFOs that were given no depth get the one that the simulator would give them.
        return FpgaTarget(None, None).lower(module)
    return run_passes(module, _PASSES.get(kind, HARDWARE))


@guarded
def build(
    schedule: Schedule | Module,
    target: str | Platform | None = None,
    name: str | None = None,
    stmt: Module | None = None,
    top: object = None,
    *,
    device: DeviceLike | None = None,
    clock_ns: float | None = None,
) -> Any:
    """An `Executable` for a target that runs, a str for source text, a `Project` for a platform.

    `device` and `clock_ns` describe a simulated device, or a project's. `name` names the emitted
    function. With outlined stages in `top`, each is built alone, and they are listed in `.modules`.
    `stmt`, a result of `lower`, is built in the schedule's place.
    """
    kind = target_name(target)
    schedule = schedule if stmt is None else stmt
    name = None if name is None else checked_name(name)
    if top is not None:
        return _build_stages(schedule, target, top, device=device, clock_ns=clock_ns)
    if isinstance(target, Platform):
        from hcl.driver.projects import build_for_platform

        return build_for_platform(schedule, target, name, device, clock_ns)
    simulated = simulated_device(kind, device, clock_ns)
    if kind == "cpu":
        from hcl.runtime.native import NativeExecutable

        return NativeExecutable(named(module_of(schedule), kind, name))
    module = simulated.lower(module_of(schedule)) if simulated else lower(schedule, kind)
    module = named(module, kind, name)
    if kind in TEXT_TARGETS:
        return source_text(module, kind)
    # Each back end is imported when asked for, since some are slow to load.
    if simulated:
        simulator = simulated.simulator(module)
        return Executable(module, kind, simulator.run, simulator.report)
    return Executable(module, kind, partial(_interpret, module))


def _interpret(module: Module, cells: Sequence[Cells]) -> None:
    from hcl.ir.interp.interpreter import Interpreter

    Interpreter(module).run(cells)


def named(module: Module, target: str, name: str | None) -> Module:
    """Source for another compiler defines `top`, whatever the schedule is called."""
    if target in ("vhls", "mlir"):
        name = name or "top"
    return module if name is None else replace(module, name=name)


def source_text(lowered: Module, target: str) -> str:
    if target == "vhls":
        from hcl.codegen.hls import emit_hls

        return emit_hls(lowered)
    if target == "mlir":
        from hcl.codegen.mlir import emit_mlir

        return emit_mlir(lowered)
    if target == "llvm-ir":
        from hcl.codegen.cpu.emitter import emit_program

        return emit_program(lowered).text
    return str(lowered)


def _build_stages(
    schedule: Schedule | Module, target: str | Platform | None, top: object, **options: Any
) -> Modules:
    if not isinstance(schedule, Schedule):
        raise APIError("top names stages of a schedule, so it cannot go with a module")
    state = schedule._state
    stages = [state.stage(each) for each in (top if isinstance(top, (list, tuple)) else [top])]
    modules = [extract_stage(state.module, state.stage_ids(stage)[0]) for stage in stages]
    names, builds = Names(), []
    for module in modules:
        name, own_target = names.declare(module.name), copy.copy(target)
        if isinstance(own_target, Platform):
            own_target.project = Path(own_target.project, f"{name}.prj")
        builds.append(build(module, own_target, name, **options))
    return Modules(builds)
