"""The files of an HLS project, with the data of its test bench."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from hcl.codegen.hls.project import Settings, project_files
from hcl.codegen.hls.testbench import EXPECTED, INPUTS
from hcl.devices.platforms import DeviceLike, Platform, device_name
from hcl.driver.inputs import FAULTS, example_run
from hcl.driver.modules import unscheduled
from hcl.ir.module import Module
from hcl.ir.storage import cell_bytes
from hcl.ir.types import Float
from hcl.ir.walk import all_expressions, buffers_written
from hcl.lang.arrays import Array
from hcl.passes.fpga.timing.costs import Costs
from hcl.passes.lower.trial import for_trial
from hcl.schedule.schedule import Schedule
from hcl.support.errors import DeviceError, ScheduleError
from hcl.support.files import Files
from hcl.targets import cpu, fpga

_FULL_PART = re.compile(r"x[acq][a-z0-9]+(-[a-z0-9]+)+", re.IGNORECASE)
_MOST_TEST_BYTES = 1 << 30


def project_fpga(device: DeviceLike | None, clock_ns: float | None) -> tuple[Costs, Settings]:
    """The FPGA that a project's kernel is lowered for, and the project's settings.

    `device` is one that the simulator knows, a platform, or a full part number. If the last two
    have no device file, FIFOs are sized for the default device.
    """
    name = device_name(device)
    is_part = isinstance(device, Platform) or bool(_FULL_PART.fullmatch(str(name)))
    try:
        costs = fpga.load_costs(name, clock_ns)
    except DeviceError:
        if not is_part:
            raise
        costs = fpga.load_costs(None, clock_ns)
    part = name if is_part and name else costs.device.name
    return costs, Settings(part, costs.clock_ns, include=hls_headers())


def project_shortages(
    lowered: Module, device: DeviceLike | None, clock_ns: float | None
) -> list[str]:
    """Why the design does not fit the device that the user named, if it does not."""
    from hcl.passes.fpga.timing.control import analyse_timing
    from hcl.report.fpga_figures import find_shortages

    if device is None:
        return []
    try:
        costs = fpga.load_costs(device_name(device), clock_ns)
        return list(find_shortages(analyse_timing(lowered, costs), costs.device))
    except (DeviceError, ScheduleError):
        # There is no estimate for a part without a device file, or a design too large to time.
        return []


def hls_headers() -> str | None:
    """The folder of `ap_int.h`: the user's choice, a vendor tool's, or the one in hls4ml."""
    if chosen := os.environ.get("HLS_INCLUDE"):
        return os.path.abspath(chosen)
    tools = filter(None, map(shutil.which, ("vitis_hls", "vivado_hls")))
    folders = [Path(tool).resolve().parent.parent / "include" for tool in tools]
    # Importing hls4ml would need its dependencies, and only its headers are wanted.
    if spec := importlib.util.find_spec("hls4ml"):
        roots = spec.submodule_search_locations or ()
        folders += [Path(root, "templates", "vivado", "ap_types") for root in roots]
    return next((str(folder) for folder in folders if (folder / "ap_int.h").exists()), None)


def hls_project(
    program: Schedule | Module,
    lowered: Module,
    settings: Settings,
    given: Mapping[int, Array],
    tell: Callable[[str], None],
) -> Files:
    """The expected results are the unscheduled program's, on the inputs `given` and random ones.

    Where there are none, the data files are empty and `tell` is given the reason.
    """
    files: dict[str, str | bytes] = {**project_files(lowered, settings), INPUTS: b"", EXPECTED: b""}
    size = sum(param.size * cell_bytes(param.dtype) for param in lowered.params)
    if size > _MOST_TEST_BYTES:
        tell(f"the test bench has no data: the parameters take {size:,} bytes")
        return files
    # Large values would drown the small ones in a float's tolerance.
    has_floats = any(isinstance(expr.dtype, Float) for expr in all_expressions(lowered.body))
    try:
        reference = cpu.executable(for_trial(unscheduled(program)))
        before, after = example_run(reference, given, every_bit=not has_floats)
    except FAULTS as fault:
        if given:
            raise
        tell(f"the test bench has no data: {fault.message}")
        return files
    written = buffers_written(lowered.body)
    results = (array for p, array in zip(lowered.params, after, strict=True) if p.id in written)
    files[INPUTS] = b"".join(array.cells.tobytes() for array in before)
    files[EXPECTED] = b"".join(array.cells.tobytes() for array in results)
    return files
