"""Finds the program that `FILE[:NAME]` on a command line names, and the arrays of `--input`."""

from __future__ import annotations

import inspect
import runpy
import sys
import tokenize
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hcl.ir.errors import HCLError, IRError
from hcl.ir.module import Module
from hcl.ir.source import Location
from hcl.schedule import Schedule


class UsageError(Exception):
    """The command was called wrongly, as opposed to the program being wrong."""


@contextmanager
def as_wrong_call() -> Iterator[None]:
    """For errors that the command's own arguments cause."""
    try:
        yield
    except HCLError as error:
        raise UsageError(error.message) from None


def load_program(specification: str) -> Schedule | Module:
    file, name = specification, None
    if not Path(file).exists() and ":" in file:
        file, _, name = file.rpartition(":")
    path = Path(file)
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if path.suffix.lower() != ".hcl":
        return _from_script(path, name)
    if name is not None:
        raise UsageError(f"{path} holds one module, so it takes no :{name}")
    return _from_text(path, contents)


def load_function(specification: str) -> Callable[..., Schedule]:
    """The function that `FILE:NAME` names, uncalled."""
    file, _, name = specification.rpartition(":")
    if not (path := Path(file)).is_file() or path.suffix.lower() == ".hcl":
        raise UsageError("with --knob, write FILE:NAME for a Python script and a function in it")
    with _running(path):
        names: dict[str, Callable[..., Schedule]] = runpy.run_path(file, run_name="__hcl__")
    if name not in names:
        raise UsageError(f"{path} defines no {name!r}")
    return names[name]


def _from_text(path: Path, contents: bytes) -> Module:
    from hcl.ir.parser import parse

    is_utf16 = contents[:2] in (b"\xff\xfe", b"\xfe\xff")
    try:
        return parse(contents.decode("utf-16" if is_utf16 else "utf-8"), str(path))
    except UnicodeDecodeError as error:
        line = contents.count(b"\n", 0, error.start) + 1
        raise IRError(
            "this line is not UTF-8; save the file as UTF-8", Location(str(path), line)
        ) from None


def _from_script(path: Path, name: str | None) -> Schedule | Module:
    with _running(path):
        names = runpy.run_path(str(path), run_name="__hcl__")
    schedules = {id(v): key for key, v in names.items() if isinstance(v, Schedule)}
    if name is None:
        if len(schedules) != 1:
            found = (
                f"several schedules ({', '.join(schedules.values())})"
                if schedules
                else "no schedule"
            )
            raise UsageError(
                f"{path} has {found} at top level; write {path}:NAME for a schedule, or for a "
                "function that returns one"
            )
        (name,) = schedules.values()
    if name not in names:
        raise UsageError(f"{path} defines no {name!r}")
    program = names[name]
    if callable(program):
        if not _takes_nothing(program):
            raise UsageError(f"{name} in {path} needs arguments; name a function that takes none")
        with _running(path):
            program = program()
    if not isinstance(program, (Schedule, Module)):
        raise UsageError(f"{name} in {path} gives a {type(program).__name__}, not a schedule")
    return program


def _takes_nothing(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True


@contextmanager
def _running(path: Path) -> Iterator[None]:
    """Runs the user's code as Python would, but keeps its output out of the command's own."""
    folder, arguments = str(path.resolve().parent), sys.argv
    sys.path.insert(0, folder)
    sys.argv = [str(path)]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except HCLError:
        raise
    except SyntaxError as error:
        where = Location(error.filename or str(path), error.lineno or 1)
        raise HCLError(f"{type(error).__name__}: {error.msg}", where) from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename) == path]
        where = Location(str(path), (own[-1].lineno if own else None) or 1)
        raise HCLError(f"{type(error).__name__}: {error}", where) from None
    finally:
        sys.argv = arguments
        sys.path.remove(folder)


def load_input(option: str) -> tuple[str, NDArray[Any]]:
    """The name and array of `NAME=FILE.npy`."""
    name, separator, file = option.partition("=")
    if not separator:
        raise UsageError(f"--input takes NAME=FILE.npy, not {option!r}")
    try:
        with Path(file).open("rb") as stream:
            return name, np.lib.format.read_array(stream, allow_pickle=False)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, SyntaxError, tokenize.TokenError) as error:
        raise UsageError(f"{file} is not a .npy file of numbers: {error}") from None
