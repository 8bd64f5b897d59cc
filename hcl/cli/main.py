"""The `hcl` command. It exits with 0, with 1 for an error in the program, or 2 for a wrong call."""

from __future__ import annotations

import argparse
import errno
import io
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import NoReturn

import hcl
from hcl.cli.loading import UsageError, as_wrong_call, load_inputs, load_program
from hcl.cli.opt import add_opt_arguments
from hcl.cli.report import add_report_arguments
from hcl.cli.tune import add_tune_arguments
from hcl.driver.build import lower
from hcl.driver.export import hls_project, project_fpga
from hcl.driver.inputs import named_arrays
from hcl.driver.modules import module_of
from hcl.support.errors import HCLError
from hcl.support.files import write_folder
from hcl.support.guard import guarded
from hcl.support.source import user_location
from hcl.targets import fpga
from hcl.targets.table import EXPORT_TARGETS, RUNNABLE_TARGETS, find_target


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The cause alone: the usage takes ten lines, and `--help` has it."""
        self.exit(2, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="hcl", description="Build and run hcl programs.")
    parser.add_argument("--version", action="version", version=f"hcl {hcl.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    build = commands.add_parser("build", help="emit a program as source text, or as a project")
    run = commands.add_parser("run", help="run a program, check its results and print a report")
    for command, action, targets, default, device, inputs in (
        (build, _build, EXPORT_TARGETS, "vhls", "a project's FPGA", "in a project's test bench"),
        (run, _run, RUNNABLE_TARGETS, "fpga-sim", "the simulated device", "of a parameter"),
    ):
        command.set_defaults(action=action)
        command.add_argument(
            "program",
            metavar="FILE[:NAME]",
            help="a Python script or .hcl text; NAME is a schedule, or a function that returns one",
        )
        command.add_argument(
            "-t", "--target", choices=targets, default=default, help=f"default: {default}"
        )
        command.add_argument("--device", metavar="D", help=f"{device}, or a TOML file")
        command.add_argument(
            "--clock-ns", type=float, metavar="NS", help="an FPGA's clock; default: 10"
        )
        command.add_argument(
            "--input",
            action="extend",
            nargs="+",
            default=[],
            metavar="A=a.npy",
            help=f"a value {inputs}, or an .npz of several; the others are random",
        )
    build.add_argument(
        "-o", "--output", metavar="DIR", help="write into this folder; for vhls, a whole project"
    )
    build.add_argument("--name", help="of the emitted function; default: top")
    run.add_argument("--json", action="store_true", help="print the report as JSON")
    run.add_argument("--report", metavar="OUT.html", help="also save the report, as .html or .json")
    add_opt_arguments(commands.add_parser("opt", help="run single passes, and print the IR"))
    add_tune_arguments(commands.add_parser("tune", help="search for the best schedule"))
    add_report_arguments(commands.add_parser("report", help="show or compare saved reports"))
    return parser


def _build(options: argparse.Namespace) -> None:
    target, folder = options.target, options.output
    if folder == "" or (folder is None and target == "cpu"):
        raise UsageError("name a folder with -o DIR")
    is_project = target == "vhls" and folder is not None
    if not is_project and (options.input or (options.device, options.clock_ns) != (None, None)):
        raise UsageError("--device, --clock-ns and --input are for a project: -t vhls -o DIR")
    with as_wrong_call():
        costs, settings = project_fpga(options.device, options.clock_ns)
    inputs = load_inputs(options.input)
    program = load_program(options.program)
    name = options.name or ("top" if target == "cpu" else None)
    lowered = fpga.lower(module_of(program), costs) if is_project else lower(program, target)
    module = find_target(target).named(lowered, name)
    notes = list(module.notes)
    if is_project:
        with as_wrong_call():
            given = named_arrays(module.params, inputs)
        files = hls_project(program, module, settings, given, notes.append)
    else:
        files = find_target(target).files(module)
    for note in notes:
        shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in note)
        print(f"note: {shown}", file=sys.stderr)
    if folder is None:
        print(*files.values(), end="")
    else:
        with as_wrong_call():
            write_folder(Path(folder), files)


def _run(options: argparse.Namespace) -> None:
    if options.report and Path(options.report).suffix.lower() not in (".html", ".htm", ".json"):
        raise UsageError("the name after --report ends in .html or .json")
    with as_wrong_call():
        find_target(options.target).machine(options.device, options.clock_ns)
    inputs = load_inputs(options.input)
    program = load_program(options.program)
    params = lower(program, options.target, device=options.device).params if inputs else ()
    with as_wrong_call():
        named_arrays(params, inputs)
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        built = hcl.verify(
            program, options.target, inputs=inputs, device=options.device, clock_ns=options.clock_ns
        )
    report = built.report()
    if options.report:
        with as_wrong_call():
            report.save(options.report)
    if options.json:
        sys.stdout.write(report.to_json())
    else:
        print(f"{report}\n\nThe results match the unscheduled program.")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    caller = user_location()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names may hold any letter, and what goes to a file is read back as UTF-8.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        guarded(options.action)(options)
        sys.stdout.flush()
    except UsageError as error:
        print(f"hcl: {error}", file=sys.stderr)
        return 2
    except HCLError as error:
        # An error that no line of the program caused points at the command's own launcher.
        has_line = error.loc is not None and error.loc != caller
        print(error if has_line else f"hcl: {error.message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        # Python would try to write what is left once more, as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.ENOSPC:
            print(f"hcl: cannot write the output: {error.strerror}", file=sys.stderr)
            return 2
    return 0
