"""`hcl opt`: run single passes on a module, and print the result as IR text."""

from __future__ import annotations

import argparse
import sys

from hcl.cli.loading import load_program
from hcl.cli.options import UsageError
from hcl.driver.modules import module_of
from hcl.ir.verifier import verify_module
from hcl.passes.pipeline import PASSES, SUMMARIES
from hcl.support.errors import IRError

HELP = "run single passes, and print the IR"


def add_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "program", nargs="?", metavar="FILE[:NAME]", help="IR text (.hcl), or a Python script"
    )
    command.add_argument(
        "-p", "--passes", action="append", default=[], metavar="PASS[,PASS...]", help="in order"
    )
    command.add_argument("--list", action="store_true", help="list the passes")
    command.add_argument(
        "--print-after-all", action="store_true", help="print the module after each pass"
    )


def run(options: argparse.Namespace) -> None:
    if options.list:
        width = max(map(len, PASSES))
        print("\n".join(f"{name:{width}}  {SUMMARIES[name]}" for name in PASSES))
        return
    names = [name.strip() for listed in options.passes for name in listed.split(",")]
    if unknown := [name for name in names if name not in PASSES]:
        raise UsageError(f"unknown pass {unknown[0]!r}; `hcl opt --list` shows them all")
    if options.program is None:
        raise UsageError("name a file to run the passes on, or ask for --list")
    module = module_of(load_program(options.program))
    for name in names:
        module = PASSES[name](module)
        try:
            verify_module(module)
        except IRError as error:
            raise IRError(f"{name} cannot run at this point: {error.message}", error.loc) from None
        if options.print_after_all:
            sys.stdout.write(f"# after {name}\n{module}")
    if not (names and options.print_after_all):
        sys.stdout.write(str(module))
