"""`hcl report`: show a saved report, or compare several."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from hcl.cli.loading import UsageError, as_wrong_call, refuse_overwriting


def add_report_arguments(command: argparse.ArgumentParser) -> None:
    command.set_defaults(action=_report)
    command.add_argument("files", nargs="+", metavar="FILE.json", help="several are compared")
    command.add_argument("-o", "--output", metavar="OUT.html", help="also save the page")
    command.add_argument("--trace", metavar="OUT.json", help="also save the timeline for Perfetto")


def _report(options: argparse.Namespace) -> None:
    from hcl.report.model import compare, load_report

    files = options.files
    if options.trace and len(files) > 1:
        raise UsageError("--trace takes one report")
    if missing := [file for file in files if not os.path.isfile(file)]:
        raise UsageError(f"there is no file {missing[0]}")
    refuse_overwriting(files, (options.output, options.trace))
    reports, names = list(map(load_report, files)), [Path(file).stem for file in files]
    if len(set(names)) < len(names):
        names = [f"{at}: {file}" for at, file in enumerate(files, 1)]
    with as_wrong_call():
        shown = compare(**dict(zip(names, reports, strict=True))) if files[1:] else reports[0]
        if options.trace:
            reports[0].save_trace(options.trace)
        if options.output:
            shown.save(options.output)
    print(shown)
