"""Runs a function of a test file in a process of its own, under a cap on memory and time."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

_PROGRAM = """
import resource, runpy, signal
resource.setrlimit(resource.RLIMIT_AS, ({memory}, {memory}))
resource.setrlimit(resource.RLIMIT_CPU, ({seconds}, {seconds}))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGINT, signal.default_int_handler)
runpy.run_path({file!r})[{name!r}](*{arguments!r})
"""


def run_capped(function, *arguments, gigabytes=3, seconds=60, **environment):
    """Gives what it printed. `seconds` are of CPU time, so a busy machine does not fail it."""
    program = _PROGRAM.format(
        memory=int(gigabytes * 2**30),
        seconds=seconds,
        file=inspect.getfile(function),
        name=function.__name__,
        arguments=arguments,
    )
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"} | environment,
        capture_output=True,
        text=True,
        timeout=10 * seconds,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr[-3000:]
    return done.stdout
