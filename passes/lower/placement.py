"""Decides which statements run on the accelerator, and copies data across as they need it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from hcl.ir.buffer import Buffer
from hcl.ir.directives import Derive, Memory, Move, Offload, Partition, Stream
from hcl.ir.errors import ScheduleError
from hcl.ir.module import Ids, Module
from hcl.ir.source import cite
from hcl.ir.stmt import Alloc, Block, Let, OnDevice, Stage, Stmt, Transfer
from hcl.ir.walk import (
    buffers_read,
    buffers_written,
    escaping_breaks,
    free_variables,
    path_to,
    replace_loop,
    rewrite,
    rewrite_accesses,
    walk,
)

# The writer of the value that a buffer has on entry.
_CALLER = -1


@dataclass(frozen=True, slots=True)
class _Unit:
    """Top-level statements that run in one place."""

    body: Block
    reads: frozenset[int]
    writes: frozenset[int]
    # The stages that it holds or lies in.
    stages: frozenset[int]
    in_device_scope: bool


def place(module: Module) -> Module:
    """Give every buffer a memory space, and put the device's statements in device scopes.

    With no Move, everything runs on the device and parameters are its RAM ports. Otherwise a
    buffer that both sides need gets a copy in DRAM, which records its origin:

        move A to device           transfer A to A.dram
        B[i] = A[i] + 1      ->    device { B.dram[i] = A.dram[i] + 1 }
                                   transfer B.dram to B
    """
    if module.placed:
        return module
    allocs: list[Alloc] = []
    consumers = {stream.consumer for stream in module.directives_of(Stream)}
    units = _units(list(_flatten(module.body, False, allocs, consumers)))
    if any(isinstance(each, (Move, Offload)) for each in module.directives):
        params, body, next_id = _Copies(
            module, allocs, units, _choose_places(module, units)
        ).build()
    else:
        params, next_id = tuple(_in(param, "port") for param in module.params), module.next_id
        statements = (*allocs, *(stmt for unit in units for stmt in unit.body))
        body = (OnDevice(_locals_in(statements, "chip")),)
    module = module.without(Move, Offload)
    return replace(module, params=params, body=body, next_id=next_id, placed=True)


def _in(buffer: Buffer, space: str) -> Buffer:
    return replace(buffer, space=space)


def _locals_in(block: Block, space: str) -> Block:
    def change(stmt: Stmt) -> Stmt | Block:
        if isinstance(stmt, OnDevice):
            return stmt.body
        return replace(stmt, buffer=_in(stmt.buffer, space)) if isinstance(stmt, Alloc) else stmt

    return rewrite(block, change)


def _flatten(
    block: Block, on_device: bool, allocs: list[Alloc], named: set[int]
) -> Iterator[_Unit]:
    """Top-level statements, out of any scopes that merely group them. Allocs go to `allocs`."""
    for stmt in block:
        if isinstance(stmt, Alloc):
            allocs.append(stmt)
        elif isinstance(stmt, OnDevice):
            yield from _flatten(stmt.body, True, allocs, named)
        elif isinstance(stmt, Stage) and stmt.id not in named and _is_group(stmt):
            for unit in _flatten(stmt.body, on_device, allocs, named):
                yield replace(unit, stages=unit.stages | {stmt.id})
        else:
            stages = frozenset(each.id for each in walk([stmt]) if isinstance(each, Stage))
            reads, writes = frozenset(buffers_read((stmt,))), frozenset(buffers_written((stmt,)))
            yield _Unit((stmt,), reads, writes, stages, on_device)


def _is_group(stage: Stage) -> bool:
    only_stages = all(isinstance(stmt, (Stage, Alloc, OnDevice)) for stmt in stage.body)
    return only_stages and not stage.hints and not escaping_breaks(stage.body)


def _units(statements: Sequence[_Unit]) -> list[_Unit]:
    """Joins each Let with the statements up to its last use, since only buffers can be copied."""
    units: list[_Unit] = []
    awaited: set[int] = set()
    for unit in reversed(statements):
        (stmt,) = unit.body
        if awaited:
            later = units.pop()
            unit = _Unit(
                unit.body + later.body,
                *(unit.reads | later.reads, unit.writes | later.writes, unit.stages | later.stages),
                unit.in_device_scope or later.in_device_scope,
            )
        units.append(unit)
        awaited |= free_variables((stmt,)).keys()
        if isinstance(stmt, Let):
            awaited.discard(stmt.id)
    return units[::-1]


def _writer(move: Move, units: Sequence[_Unit], module: Module) -> int:
    """The unit that makes the value which a Move sends."""
    writers = [at for at, unit in enumerate(units) if move.buffer in unit.writes]
    if move.stage is not None:
        end = max((at for at, unit in enumerate(units) if move.stage in unit.stages), default=-1)
        return max((at for at in writers if at <= end), default=_CALLER)
    if move.place == "host":
        return writers[-1] if writers else _CALLER
    is_param = any(param.id == move.buffer for param in module.params)
    return writers[0] if writers and not is_param else _CALLER


def _choose_places(module: Module, units: Sequence[_Unit]) -> list[str]:
    sent: dict[tuple[int, int], Move] = {}
    forced: dict[int, Move] = {}
    for move in module.directives_of(Move):
        writer = _writer(move, units, module)
        if writer == _CALLER and move.place == "host":
            continue
        sent[move.buffer, writer] = move
        if writer != _CALLER and (other := forced.setdefault(writer, move)).place != move.place:
            mine, theirs = (module.buffers[each.buffer].name for each in (move, other))
            raise ScheduleError(
                f"cannot send {mine} to the {move.place}: the stage that writes it must run on the "
                f"{move.place}, since it sends {theirs} to the {other.place}{cite(other.loc)}. "
                "Remove one of the two calls",
                move.loc,
            )

    offloaded = {offload.stage for offload in module.directives_of(Offload)}
    places: list[str | None] = []
    last_writer: dict[int, int] = {}
    feeders: list[set[int]] = []
    for at, unit in enumerate(units):
        inputs = {(buffer, last_writer.get(buffer, _CALLER)) for buffer in unit.reads | unit.writes}
        arrives = {sent[value].place for value in inputs if value in sent}
        feeders.append({value[1] for value in inputs - sent.keys()} - {_CALLER})
        inherited = {places[w] for w in feeders[at] if not units[w].stages & offloaded}
        if unit.stages & offloaded:
            places.append("device")
        elif at in forced:
            places.append("device" if forced[at].place == "host" else "host")
        elif unit.in_device_scope:
            places.append("device")
        elif arrives:
            places.append("host" if "host" in arrives else "device")
        else:
            places.append(next((side for side in ("device", "host") if side in inherited), None))
        last_writer |= dict.fromkeys(unit.writes, at)
    # What no Move reaches runs beside its consumer.
    for at in reversed(range(len(units))):
        for writer in () if units[at].stages & offloaded else feeders[at]:
            places[writer] = places[writer] or places[at]
    return [side or "host" for side in places]


class _Copies:
    """Rebuilds the body, transferring a buffer whenever the side that needs it has a stale copy."""

    def __init__(
        self, module: Module, allocs: Sequence[Alloc], units: Sequence[_Unit], places: Sequence[str]
    ) -> None:
        self._module = module
        self._ids = Ids(module.next_id)
        self._offloads = [each for each in module.directives_of(Offload) if each.loop is not None]
        # A stage whose outer loops stay on the host is a region of its own.
        keys = [(side, self._offload(unit)) for unit, side in zip(units, places, strict=True)]
        groups = groupby(zip(keys, units, strict=True), key=lambda pair: pair[0])
        self._regions = [(key[0], [unit for _, unit in group]) for key, group in groups]
        self._streamed = {move.buffer: move for move in module.directives_of(Move) if move.streamed}
        self._shared = [*module.params, *(alloc.buffer for alloc in allocs)]
        on_chip = (each for each in module.directives if isinstance(each, (Partition, Memory)))
        self._banked = {each.buffer for each in on_chip}
        self._in_dram: dict[int, Buffer] = {}
        # Where each buffer's current value is.
        self._fresh: dict[int, set[str]] = {param.id: {"host"} for param in module.params}

    def build(self) -> tuple[tuple[Buffer, ...], Block, int]:
        params = self._module.params
        body: list[Stmt] = []
        on_chip: dict[int, list[Stmt]] = {}
        for position, buffer in enumerate(self._shared):
            users = [at for at, (_, units) in enumerate(self._regions) if _use(units, buffer.id)]
            devices = [at for at in users if self._regions[at][0] == "device"]
            is_param = position < len(params)
            is_kernel_local = len(users) == len(devices) == 1
            if (
                not is_param
                and is_kernel_local
                and not self._offload(self._regions[users[0]][1][0])
            ):
                on_chip.setdefault(users[0], []).append(Alloc(_in(buffer, "chip"), loc=buffer.loc))
                continue
            if not is_param:
                body.append(Alloc(_in(buffer, "host"), loc=buffer.loc))
                self._fresh[buffer.id] = set() if buffer.data is None else {"host"}
            if devices:
                copy = self._copy(buffer, "dram")
                if move := self._streamed.get(buffer.id):
                    copy = replace(copy, depth=1, loc=move.loc)
                self._in_dram[buffer.id] = copy
                body.append(Alloc(self._in_dram[buffer.id], loc=buffer.loc))

        for at, (side, units) in enumerate(self._regions):
            statements = tuple(stmt for unit in units for stmt in unit.body)
            shared = [buffer for buffer in self._in_dram if _use(units, buffer)]
            needed = [buffer for buffer in shared if self._needs_old_value(units, buffer)]
            written = [b for b in shared if any(b in unit.writes for unit in units)]
            body += [transfer for buffer in needed for transfer in self._bring(buffer, side)]
            if side == "host":
                body += _locals_in(statements, "host")
            elif offload := self._offload(units[0]):
                body += self._host_driven(statements, offload, shared)
            else:
                kernel = self._kernel(_locals_in(statements, "chip"), shared, needed, written)
                body.append(OnDevice((*on_chip.get(at, ()), *kernel)))
            self._fresh |= {buffer: {side} for buffer in written}
        body += [transfer for param in params for transfer in self._bring(param.id, "host")]
        return tuple(_in(param, "host") for param in params), tuple(body), self._ids.next

    def _offload(self, unit: _Unit) -> Offload | None:
        return next((each for each in self._offloads if path_to(unit.body, each.loop or 0)), None)

    def _host_driven(self, body: Block, offload: Offload, shared: Sequence[int]) -> Block:
        """The host counts the outer loops, and starts the device at each of their iterations."""
        loop = self._module.loops[offload.loop or 0]
        outer = replace_loop(body, loop.id, (replace(loop, body=()),))
        if (
            buffers_read(outer)
            or buffers_written(outer)
            or escaping_breaks(loop.body)
            or any(isinstance(s, Alloc) for s in walk(outer))
        ):
            raise ScheduleError(
                f"cannot offload the body of {loop.name}: the loops around it do more than count. "
                "Offload an outer loop, or the whole stage",
                offload.loc,
            )
        for request in self._module.directives_of(Derive):
            if path_to(outer, request.loop):
                raise ScheduleError(
                    f"cannot offload the body of {loop.name}: "
                    f"{request.name}{cite(request.loc)} would "
                    "have to last from one start of the device to the next. Offload an outer loop",
                    offload.loc,
                )
        dram = {buffer: self._in_dram[buffer].id for buffer in shared}
        kernel = rewrite_accesses(_locals_in(loop.body, "chip"), lambda b, at: (dram.get(b, b), at))
        return replace_loop(body, loop.id, (replace(loop, body=(OnDevice(kernel),)),))

    def _copy(self, buffer: Buffer, space: str) -> Buffer:
        name = f"{buffer.name}.{'dram' if space == 'dram' else 'local'}"
        shape, dtype = buffer.shape, buffer.dtype
        return Buffer(
            self._ids.fresh(), name, dtype, shape, "copy", buffer.id, space, loc=buffer.loc
        )

    def _bring(self, buffer: int, side: str) -> list[Stmt]:
        fresh = self._fresh[buffer]
        if side in fresh or not fresh:
            return []
        fresh.add(side)
        copy = self._in_dram[buffer].id
        return [Transfer(buffer, copy) if side == "device" else Transfer(copy, buffer)]

    def _needs_old_value(self, units: Sequence[_Unit], buffer: int) -> bool:
        from hcl.passes.analysis.coverage import needs_old_value

        first = next(unit for unit in units if _use([unit], buffer))
        return needs_old_value(self._module, first.body, buffer)

    def _kernel(
        self, body: Block, shared: Sequence[int], needed: Sequence[int], written: Sequence[int]
    ) -> Block:
        """Redirects accesses to DRAM or, for a partitioned buffer, to an on-chip copy of that."""
        dram = {buffer: self._in_dram[buffer].id for buffer in shared}
        banked = [self._module.buffers[buffer] for buffer in shared if buffer in self._banked]
        local = {buffer.id: self._copy(buffer, "chip") for buffer in banked}
        target = dram | {buffer: copy.id for buffer, copy in local.items()}
        return (
            *(Alloc(copy, loc=copy.loc) for copy in local.values()),
            *(Transfer(dram[buffer], target[buffer]) for buffer in needed if buffer in local),
            *rewrite_accesses(body, lambda buffer, indices: (target.get(buffer, buffer), indices)),
            *(Transfer(target[buffer], dram[buffer]) for buffer in written if buffer in local),
        )


def _use(units: Sequence[_Unit], buffer: int) -> bool:
    return any(buffer in unit.reads or buffer in unit.writes for unit in units)
