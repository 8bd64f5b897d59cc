"""Reads a device's TOML file, built in or a user's own, into the dataclass that describes it.

The dataclass is the schema. A field is a key, a nested dataclass is a table, and a default makes
a key optional. Keys may be `int`, `float`, `bool`, `str`, a `Literal` or a `tuple[X, ...]`.
Numbers must be positive, unless the field is made with `at_least`. The field `name` defaults to
the file's stem. Two more keys belong to every file: `version`, and `base`, a device that gives
whatever this file leaves out.
"""

from __future__ import annotations

import codecs
import difflib
import math
import tomllib
from collections.abc import Iterable
from dataclasses import MISSING, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from hcl.ir.errors import DeviceError

DEVICE_FILE_VERSION = 1
Kind: TypeAlias = Literal["FPGA", "NPU"]
Table: TypeAlias = dict[str, Any]
T = TypeVar("T")

_DEVICES = Path(__file__).with_name("devices")
_FOLDERS: dict[Kind, Path] = {"FPGA": _DEVICES, "NPU": _DEVICES / "npu"}
_TARGETS: dict[Kind, str] = {"FPGA": "fpga-sim", "NPU": "npu-sim"}
_LARGEST_FILE = 1 << 20
# Keeps products of a few figures within 64 bits.
_LARGEST_NUMBER = 1 << 40
_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "quoted text"}


def at_least(minimum: float, *, at_most: float = _LARGEST_NUMBER, default: Any = MISSING) -> Any:
    """A numeric field with its own bounds."""
    return field(default=default, metadata={"bounds": (minimum, at_most)})


def built_in_devices(kind: Kind) -> dict[str, Path]:
    return {file.stem: file for file in sorted(_FOLDERS[kind].glob("*.toml"))}


def load_device(schema: type[T], device: object, kind: Kind) -> T:
    """`device` is a built-in name, in any case, or the path of a file."""
    file = _find(device, kind, Path())
    described: T = from_table(schema, {"name": file.stem, **_with_bases(file, kind, ())}, file, "")
    return described


def _other(kind: Kind) -> Kind:
    return "NPU" if kind == "FPGA" else "FPGA"


def _wrong_kind(device: object, kind: Kind) -> DeviceError:
    other = _other(kind)
    return DeviceError(
        f"{device} describes an {other}, for {_TARGETS[other]}; {_TARGETS[kind]} takes an {kind}: "
        f"{', '.join(built_in_devices(kind))} or a TOML file like theirs"
    )


def _find(device: object, kind: Kind, folder: Path) -> Path:
    known = built_in_devices(kind)
    if isinstance(device, str) and device.isprintable():
        if device.lower() in known:
            return known[device.lower()]
        if device.lower() in built_in_devices(_other(kind)):
            raise _wrong_kind(device, kind)
        file = folder / device
        if file.suffix.lower() == ".toml" or Path(device).name != device or _is_file(file):
            return file
    raise DeviceError(
        f"unknown device {device!r}; choose from {', '.join(known)}, or give a TOML file's path"
    )


def _is_file(file: Path) -> bool:
    try:
        return file.is_file()
    except OSError:
        return False


def _parse(file: Path) -> Table:
    try:
        if file.exists() and not file.is_file():
            raise DeviceError(f"cannot read the device file {file}: it is not a regular file")
        with file.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise DeviceError(f"cannot read the device file {file}: {error.strerror}") from None
    if len(data) > _LARGEST_FILE:
        raise DeviceError(f"{file} is too large to be a device file")
    try:
        return tomllib.loads(_decode(data))
    except (ValueError, RecursionError) as error:
        raise DeviceError(f"{file} is not valid TOML: {error}") from None


def _decode(data: bytes) -> str:
    """TOML asks for UTF-8 and LF or CRLF, but editors and shells also save in these ways."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16")
    elif 0 in data[:2]:
        text = data.decode("utf-16-le" if data[0] else "utf-16-be")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").rstrip("\x1a")


def _with_bases(file: Path, kind: Kind, derived: tuple[Path, ...]) -> Table:
    table = _parse(file)
    if file.resolve() in derived:
        raise DeviceError(f"{file} is its own base")
    version = _checked(int, table.pop("version", 1), None, f"{file}: version")
    if version > DEVICE_FILE_VERSION:
        raise DeviceError(
            f"{file} is a version {version} device file, and this hcl reads up to version "
            f"{DEVICE_FILE_VERSION}; upgrade hcl"
        )
    if "base" not in table:
        if _likeness(table, _other(kind)) > _likeness(table, kind):
            raise _wrong_kind(file, kind)
        return table
    try:
        base = _find(table.pop("base"), kind, file.parent)
    except DeviceError as error:
        raise DeviceError(f"{file}: base: {error.message}") from None
    inherited = _with_bases(base, kind, (*derived, file.resolve()))
    inherited.pop("name", None)
    return _merged(inherited, table)


def _likeness(table: Table, kind: Kind) -> int:
    """How many of its top-level keys the built-in files of this kind have too."""
    return len(table.keys() & {k for f in built_in_devices(kind).values() for k in _parse(f)})


def _merged(base: Table, changes: Table) -> Table:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged


def from_table(schema: Any, table: Table, file: Path, prefix: str) -> Any:
    types, keys = get_type_hints(schema), {each.name: each for each in fields(schema)}
    for key in table:
        if key not in keys:
            known = [*keys] if prefix else ["version", "base", *keys]
            raise DeviceError(f"{file}: unknown key {prefix + key!r}; {_suggestion(key, known)}")
    values = {}
    for key, declared in keys.items():
        dtype, path = types[key], prefix + key
        if key not in table:
            if declared.default is MISSING and declared.default_factory is MISSING:
                what = f"the table [{path}]" if is_dataclass(dtype) else f"the key {path}"
                raise DeviceError(f'{file}: {what} is missing; add it, or a base = "DEVICE"')
        elif not is_dataclass(dtype):
            bounds = declared.metadata.get("bounds")
            values[key] = _checked(dtype, table[key], bounds, f"{file}: {path}")
        elif isinstance(table[key], dict):
            values[key] = from_table(dtype, table[key], file, f"{path}.")
        else:
            raise DeviceError(f"{file}: {path} must be a table, [{path}], not {table[key]!r}")
    return schema(**values)


def _suggestion(key: str, known: Iterable[str]) -> str:
    if key in ("version", "base"):
        return "it belongs at the top of the file, before the first table"
    close = difflib.get_close_matches(key.lower(), known, n=1)
    return f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(known)}"


def _checked(dtype: Any, value: Any, bounds: tuple[float, float] | None, where: str) -> Any:
    if get_origin(dtype) is Literal:
        spellings = {choice.lower(): choice for choice in get_args(dtype)}
        if not isinstance(value, str) or value.lower() not in spellings:
            choices = ", ".join(map(repr, get_args(dtype)))
            raise DeviceError(f"{where} must be one of {choices}, not {value!r}")
        return spellings[value.lower()]
    if get_origin(dtype) is tuple:
        if not isinstance(value, list) or not value:
            raise DeviceError(f"{where} must be a list of one value or more, not {value!r}")
        return tuple(_checked(get_args(dtype)[0], each, bounds, where) for each in value)
    if dtype is int and type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not dtype and (dtype, type(value)) != (float, int):
        raise DeviceError(f"{where} must be {_WORDS[dtype]}, not {value!r}")
    if dtype in (int, float):
        least, most = bounds or (math.ulp(0), _LARGEST_NUMBER)
        if not value >= least:
            wanted = f"at least {least:g}" if bounds else "above 0"
            raise DeviceError(f"{where} must be {wanted}, not {value!r}")
        if value > most:
            raise DeviceError(f"{where} must be at most {most:,}, not {value!r}")
    return dtype(value)
