"""Finds the program that `FILE[:NAME]` on a command line names, and the arrays of `--input`."""

from __future__ import annotations

import inspect
import io
import json
import os
import runpy
import sys
import tokenize
import traceback
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hcl.ir.module import Module
from hcl.ir.text.printer import VERSION_LINE
from hcl.runtime.executable import Executable
from hcl.schedule.schedule import Schedule
from hcl.support.errors import HCLError, IRError
from hcl.support.limits import MAX_IR_BYTES, MAX_SOURCE_BYTES, physical_memory
from hcl.support.source import Location, user_location
from hcl.support.text_files import decoded, read_bytes, with_plain_lines

_SCRIPT = "__hcl__"
_DATA_SUFFIXES = (".json", ".toml", ".ipynb", ".npy", ".npz", ".pkl", ".pickle", ".pt", ".csv")
_DAMAGE = (ValueError, EOFError, MemoryError, OverflowError, SyntaxError, tokenize.TokenError)
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, RuntimeError)


class UsageError(Exception):
    """The command was called wrongly, as opposed to the program being wrong."""


@contextmanager
def as_wrong_call() -> Iterator[None]:
    """For errors that the command's own arguments cause."""
    try:
        yield
    except HCLError as error:
        is_in_a_file = error.loc not in (None, user_location())
        raise UsageError(str(error) if is_in_a_file else error.message) from None


def _file_and_name(specification: str) -> tuple[Path, str | None]:
    if os.path.exists(specification) or ":" not in specification:
        return Path(specification), None
    file, _, name = specification.rpartition(":")
    return Path(file), name


def refuse_overwriting(read: Iterable[str | None], written: Iterable[str | None]) -> None:
    """`read` may hold a FILE:NAME."""
    sources = {os.path.realpath(_file_and_name(each)[0]) for each in read if each}
    for path in written:
        if path and os.path.realpath(path) in sources:
            raise UsageError(f"that would overwrite {path}, which is read; choose another name")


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
    """None for a script. Whatever is neither is refused, so that data is never run."""
    suffix = path.suffix.lower()
    try:
        contents = read_bytes(path, MAX_SOURCE_BYTES if suffix == ".py" else MAX_IR_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    text = contents.decode(json.detect_encoding(contents), "replace")
    if suffix == ".hcl" or VERSION_LINE.match(with_plain_lines(text)):
        return decoded(contents, path, IRError)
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
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename) == path]
        where = Location(str(path), (own[-1].lineno if own else None) or 1)
        raise HCLError(f"{type(error).__name__}: {error}", where) from None
    finally:
        sys.argv = arguments
        with suppress(ValueError):
            sys.path.remove(folder)


def load_inputs(options: Iterable[str]) -> dict[str, NDArray[Any]]:
    """The arrays of each `NAME=FILE.npy`, `NAME=FILE.npz` or `FILE.npz`, by name."""
    inputs: dict[str, NDArray[Any]] = {}
    for option in options:
        name, separator, file = option.partition("=")
        if not separator or os.path.isfile(option):
            name, file = "", option
        if not name and not os.path.exists(file) and not file.lower().endswith(".npz"):
            raise UsageError(f"--input takes NAME=FILE.npy or FILE.npz, not {option!r}")
        try:
            with Path(file).open("rb") as stream:
                arrays = _arrays(stream, name, file)
        except OSError as error:
            raise UsageError(f"cannot read {file}: {error.strerror or error}") from None
        except (*_DAMAGE, *_DAMAGED_ARCHIVE) as error:
            raise UsageError(f"{file} is not a .npy file of numbers, or an .npz: {error}") from None
        if repeated := inputs.keys() & arrays.keys():
            raise UsageError(f"--input gives {min(repeated)} twice")
        inputs |= arrays
    return inputs


def _arrays(stream: io.BufferedReader, name: str, file: str) -> dict[str, NDArray[Any]]:
    """`read_array` unpickles nothing, and `np.load` would give other members as bytes."""
    read = partial(np.lib.format.read_array, allow_pickle=False)
    if not stream.peek(2).startswith(b"PK"):
        if not name:
            raise UsageError(f"--input takes NAME=FILE.npy or FILE.npz, not {file!r}")
        return {name: read(stream)}
    with zipfile.ZipFile(stream) as archive:
        members = {each.removesuffix(".npy"): each for each in archive.namelist()}
        if name and name not in members and len(members) != 1:
            raise UsageError(f"{file} has no array {name}; it has {', '.join(members) or 'none'}")
        if name:
            members = {name: members.get(name) or archive.namelist()[0]}
        if sum(archive.getinfo(each).file_size for each in members.values()) > physical_memory():
            raise UsageError(f"{file} unpacks to more than this machine's memory")
        return {key: read(archive.open(member)) for key, member in members.items()}
