"""A schedule as data: each call is recorded as JSON values, which print as Python and replay.

Handles are recorded by name and position, so the calls apply to any trace of the same program.
"""

from __future__ import annotations

import functools
import inspect
import json
import keyword
import numbers
import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from hcl.ir.errors import APIError, HCLError, ScheduleError
from hcl.ir.source import Location
from hcl.platforms import Device, Platform
from hcl.reductions import ReduceAxis
from hcl.schedule.arguments import IO, Partition, ThreadAxis
from hcl.schedule.state import State
from hcl.trace.handles import Axis, BufferHandle, StageHandle
from hcl.trace.tensors import Tensor

if TYPE_CHECKING:
    from hcl.schedule.whole import Schedule

FORMAT, VERSION = "hcl-schedule", 1

F = TypeVar("F", bound=Callable[..., Any])


def primitive(method: F) -> F:
    """Makes a method all or nothing, and records each call that succeeds."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        state: State = self._state
        try:
            signature.bind(self, *arguments, **keywords)
        except TypeError as error:
            raise APIError(f"{method.__name__}: {error}") from None
        with state.atomically():
            result = method(self, *arguments, **keywords)
            entry = {"call": method.__name__, "arguments": _encode(state, arguments)}
            if keywords:
                entry["keywords"] = {key: _encode(state, each) for key, each in keywords.items()}
            if isinstance(stage := vars(self).get("stage"), StageHandle):
                entry["on"] = _encode(state, stage)
            if handles := _handles_in(result):
                entry["results"] = [_name(state, handle) for handle in handles]
                entry["returns_several"] = isinstance(result, (tuple, list))
            state.calls.append(entry)
        return result

    cast(Any, call).is_primitive = True
    return cast(F, call)


def _handles_in(result: object) -> list[Any]:
    items = result if isinstance(result, (tuple, list)) else [result]
    return [item for item in items if isinstance(item, (Axis, BufferHandle, StageHandle))]


def _name(state: State, handle: Axis | BufferHandle | StageHandle) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "_", handle.name).strip("_")
    if not stem.isidentifier() or keyword.iskeyword(stem) or stem in ("s", "hcl"):
        stem = f"handle_{stem}"
    name = next(
        n
        for k in range(len(state.handles) + 1)
        if (n := f"{stem}_{k + 1}" if k else stem) not in state.handles
    )
    state.results[handle.key], state.handles[name] = name, handle
    return name


def named_stages(state: State, name: str) -> list[StageHandle]:
    stages = {s.key: s for s in state.program.stages if s.name == name and s.key in state.symbols}
    return [s for key, s in stages.items() if state.symbols[key][0] in state.program.module.stages]


def named_tensors(state: State, name: str) -> list[int]:
    buffers = state.program.module.buffers.values()
    return [buffer.id for buffer in buffers if buffer.name == name and buffer.kind == "tensor"]


def _encode(state: State, value: object) -> Any:
    if isinstance(value, (list, tuple)):
        return [_encode(state, each) for each in value]
    if isinstance(value, IntEnum):
        return {type(value).__name__.lower(): value.name}
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, Device):
        return {"device": value.place, "memory": value.memory}
    if isinstance(value, ThreadAxis):
        return {"thread_axis": value.name}
    if isinstance(value, (Axis, BufferHandle, StageHandle)) and value.key in state.results:
        return {"result": state.results[value.key]}
    if isinstance(value, (Axis, ReduceAxis)):
        return _encode_axis(state, value)
    if isinstance(value, (Tensor, BufferHandle)):
        key = value.storage.key if isinstance(value, Tensor) else value.key
        buffer = state.program.module.buffers[state.program.symbols[key][0]]
        encoded = {
            "tensor": buffer.name,
            "index": named_tensors(state, buffer.name).index(buffer.id),
        }
        version = value.as_of if isinstance(value, BufferHandle) else None
        return encoded if version is None else {**encoded, "as_of": _encode(state, version)}
    stage = state.stage(value)
    if stage.key in state.results:
        return {"result": state.results[stage.key]}
    keys = [each.key for each in named_stages(state, stage.name)]
    return {"stage": stage.name, "index": keys.index(stage.key)}


def _encode_axis(state: State, axis: Axis | ReduceAxis) -> dict[str, Any]:
    """By its place among the axes of the innermost stage that has it."""
    # A reduce_axis may have loops in several stages; this call meant the one that it looked up.
    loops = state.looked_up[axis.key]
    stage, position = next(
        (stage, at)
        for stage in state.program.stages
        for at, each in enumerate(stage.axis)
        if loops[0] in state.program.symbols.get(each.key, ())
    )
    return {"axis": position, "of": _encode(state, stage)}


def as_python(calls: Sequence[dict[str, Any]]) -> str:
    """The calls, on a schedule named `s`."""

    def text(value: Any) -> str:
        match value:
            case list():
                return f"[{', '.join(map(text, value))}]"
            case {"result": name}:
                return str(name)
            case {"stage": name, "index": index}:
                return f"s.stage({name!r}{f', {index}' if index else ''})"
            case {"tensor": name, "index": index}:
                version = f", as_of={text(value['as_of'])}" if "as_of" in value else ""
                return f"s.tensor({name!r}{f', {index}' if index else ''}{version})"
            case {"axis": position, "of": stage}:
                return f"{text(stage)}.axis[{position}]"
            case {"device": place, "memory": memory}:
                side = "host" if place == "host" else "xcel"
                return f"hcl.Platform.aws_f1.{side}{f'.{memory}' if memory else ''}"
            case {"partition": name} | {"io": name}:
                return f"hcl.{'IO' if 'io' in value else 'Partition'}.{name}"
            case {"thread_axis": name}:
                return f"hcl.thread_axis({name!r})"
        return repr(value)

    lines = []
    for entry in calls:
        owner = text(entry["on"]) if "on" in entry else "s"
        owner = f"s[{owner}]" if "result" in entry.get("on", ()) else owner
        named = (f"{key}={text(each)}" for key, each in entry.get("keywords", {}).items())
        call = f"{owner}.{entry['call']}({', '.join([*map(text, entry['arguments']), *named])})"
        results = ", ".join(entry.get("results", ()))
        if entry.get("returns_several") and len(entry["results"]) == 1:
            results = f"({results},)"
        lines.append(f"{results} = {call}" if results else call)
    return "\n".join(lines)


def as_json(calls: Sequence[dict[str, Any]]) -> str:
    """One call a line, so that a change to a schedule is a small diff."""
    body = ",\n".join(f"    {json.dumps(entry)}" for entry in calls)
    return f'{{\n  "format": "{FORMAT}",\n  "version": {VERSION},\n  "calls": [\n{body}\n  ]\n}}\n'


def read_calls(path: Path) -> list[Any]:
    try:
        contents = json.loads(path.read_bytes())
    except OSError as error:
        raise APIError(f"cannot read {path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        where = Location(str(path), error.lineno, error.colno)
        raise APIError(f"this is not valid JSON: {error.msg}", where) from None
    except (ValueError, RecursionError) as error:
        raise APIError(f"cannot read {path} as JSON: {error}") from None
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise APIError(f'{path} is not a schedule: it lacks "format": "{FORMAT}"')
    if contents.get("version") != VERSION:
        raise APIError(
            f"{path} is a schedule of version {contents.get('version')!r}, and this hcl reads "
            f"version {VERSION}; upgrade hcl"
        )
    if not isinstance(calls := contents.get("calls"), list):
        raise APIError(f'{path} has no list of "calls"')
    return calls


def replay(schedule: Schedule, calls: Sequence[Any], source: str) -> None:
    """Only built-in primitives are called, whatever the file says."""
    results: dict[str, Any] = {}

    def value_of(value: Any) -> Any:
        match value:
            case list():
                return [value_of(each) for each in value]
            case {"result": str(name)} if name in results:
                return results[name]
            case {"stage": str(name), "index": int(index)}:
                return schedule.stage(name, index)
            case {"tensor": str(name), "index": int(index)}:
                return schedule.tensor(name, index, as_of=value_of(value.get("as_of")))
            case {"axis": int(position), "of": stage}:
                return schedule[value_of(stage)].axis_at(position)
            case {"device": "host" | "device" as place, "memory": str() | None as memory}:
                device = Platform.aws_f1.host if place == "host" else Platform.aws_f1.xcel
                return device if memory is None else device.memory_named(memory)
            case {"partition": str(name)} if name in Partition.__members__:
                return Partition[name]
            case {"io": str(name)} if name in IO.__members__:
                return IO[name]
            case {"thread_axis": str(name)}:
                return ThreadAxis(name)
            case dict():
                raise APIError(f"cannot understand the argument {json.dumps(value)}")
        return value

    for number, entry in enumerate(calls, start=1):
        try:
            match entry:
                case {"call": str(name), "arguments": list(arguments), **rest} if _is_well_formed(
                    rest
                ):
                    owner = schedule[value_of(rest["on"])] if "on" in rest else schedule
                case _:
                    raise APIError("it is not a well-formed call")
            if not getattr(getattr(type(owner), name, None), "is_primitive", False):
                raise APIError(f"{name!r} is not a primitive")
            keywords = {key: value_of(each) for key, each in entry.get("keywords", {}).items()}
            made = _handles_in(getattr(owner, name)(*value_of(arguments), **keywords))
            results |= zip(entry.get("results", ()), made, strict=False)
        except HCLError as error:
            kind = ScheduleError if isinstance(error, ScheduleError) else APIError
            raise kind(f"call {number} of {source}: {error.message}") from None


def _is_well_formed(fields: dict[Any, Any]) -> bool:
    results = fields.get("results", [])
    return (
        fields.keys() <= {"on", "keywords", "results", "returns_several"}
        and isinstance(fields.get("keywords", {}), dict)
        and isinstance(results, list)
        and all(isinstance(name, str) for name in results)
    )
