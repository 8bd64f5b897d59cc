"""Finds the program that `FILE[:NAME]` on a command line names."""

from __future__ import annotations

import inspect
import io
import os
import runpy
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from hcl.cli.options import UsageError
from hcl.ir.module import Module
from hcl.ir.text.printer import VERSION_LINE
from hcl.runtime.executable import Executable
from hcl.schedule.schedule import Schedule
from hcl.support.errors import HCLError, IRError
from hcl.support.limits import MAX_IR_BYTES, MAX_SOURCE_BYTES
from hcl.support.source import Location, raised_at
from hcl.support.text_files import decode, not_unicode, read_bytes

_SCRIPT = "__hcl__"
_DATA_SUFFIXES = (".json", ".toml", ".ipynb", ".npy", ".npz", ".pkl", ".pickle", ".pt", ".csv")


def _file_and_name(specification: str) -> tuple[Path, str | None]:
    if os.path.exists(specification) or ":" not in specification:
        return Path(specification), None
    file, _, name = specification.rpartition(":")
    return Path(file), name


def program_file(specification: str) -> Path:
    return _file_and_name(specification)[0]


def load_program(specification: str) -> Schedule | Module:
    path, name = _file_and_name(specification)
    if (text := _ir_text(path)) is None:
        # The script may change folder, and the command's other paths are from this one.
        with chdir("."):
            return _from_script(path, name)
    if name is not None:
        raise UsageError(f"{path} holds one module, so it takes no :{name}")
    from hcl.ir.text.parser import parse

    return parse(text, str(path))


def load_function(specification: str) -> Callable[..., Schedule]:
    """The function that `FILE:NAME` names, uncalled."""
    file, _, name = specification.rpartition(":")
    if not os.path.isfile(path := Path(file)) or _ir_text(path) is not None:
        raise UsageError("with --knob, write FILE:NAME for a Python script and a function in it")
    if name not in (names := _run_script(path)):
        raise UsageError(f"{path} defines no {name!r}")
    function: Callable[..., Schedule] = names[name]
    return function


def _ir_text(path: Path) -> str | None:
    """The file's IR text, or None for a script. Anything else is refused, so data is never run."""
    suffix = path.suffix.lower()
    try:
        contents = read_bytes(path, MAX_SOURCE_BYTES if suffix == ".py" else MAX_IR_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    text = decode(contents, "replace")
    if suffix == ".hcl" or VERSION_LINE.match(text):
        try:
            return decode(contents)
        except UnicodeDecodeError as error:
            raise IRError(*not_unicode(path, error)) from None
    if suffix in _DATA_SUFFIXES or "\0" in text or zipfile.is_zipfile(io.BytesIO(contents)):
        raise UsageError(f"{path} is neither a Python script nor IR text")
    if 0 in contents:
        raise HCLError("Python reads no UTF-16; save the file as UTF-8", Location(str(path), 1))
    return None


def _run_script(path: Path) -> dict[str, Any]:
    with _running(path):
        return runpy.run_path(str(path), run_name=_SCRIPT)


def _from_script(path: Path, name: str | None) -> Schedule | Module:
    names = _run_script(path)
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
    if callable(program) and not isinstance(program, Executable):
        if not _takes_nothing(program):
            raise UsageError(f"{name} in {path} needs arguments; name a function that takes none")
        with _running(path), _as_module(names):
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
def _as_module(names: dict[str, Any]) -> Iterator[None]:
    """Libraries such as dataclasses look up the module of what calls them."""
    module = sys.modules[_SCRIPT] = ModuleType(_SCRIPT)
    vars(module).update(names)
    try:
        yield
    finally:
        sys.modules.pop(_SCRIPT, None)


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
        own = [each for each in raised_at(error) if Path(each.file) == path]
        where = own[-1] if own else Location(str(path), 1)
        raise HCLError(f"{type(error).__name__}: {error}", where) from None
    finally:
        sys.argv = arguments
        with suppress(ValueError):
            sys.path.remove(folder)
