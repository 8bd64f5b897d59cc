"""Lets a rewrite of a few stages take no longer in a long program than in a short one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from hcl.ir.directives import Directive
from hcl.ir.module import Module
from hcl.ir.stmt import Block, Let, OnDevice, Stage, Stmt
from hcl.ir.walk import buffers_declared, buffers_used, walk


class Excerpts:
    """A module in parts, each of which starts as one outermost statement of the host or a device.

    In an excerpt each part follows an empty stage, whose negative id says where it goes back.
    """

    def __init__(self, module: Module) -> None:
        self._module, self._buffers = module, dict(module.buffers)
        self._parts: list[Block] = []
        # For each part, the position in the module of the device scope around it.
        self._scopes: list[int | None] = []
        for at, stmt in enumerate(module.body):
            is_scope = isinstance(stmt, OnDevice) and bool(stmt.body)
            for inner in stmt.body if isinstance(stmt, OnDevice) and is_scope else (stmt,):
                self._parts.append((inner,))
                self._scopes.append(at if is_scope else None)
        self._lets = {n for n, (stmt,) in enumerate(self._parts) if isinstance(stmt, Let)}
        # The parts that hold each stage, and that use each tensor or anything derived from it.
        self._holders: defaultdict[int, set[int]] = defaultdict(set)
        for n, part in enumerate(self._parts):
            stages = (stmt.id for stmt in walk(part) if isinstance(stmt, Stage))
            for node in (*stages, *(self._buffers[buffer].root for buffer in buffers_used(part))):
                self._holders[node].add(n)

    def about(self, nodes: Collection[int], directives: Sequence[Directive]) -> Module:
        """The parts with these stages or tensors. Buffers from elsewhere become parameters."""
        numbers = sorted(self._lets.union(*(self._holders[node] for node in nodes)))
        body = self._joined((n, (Stage(~n, "", ()), *self._parts[n])) for n in numbers)
        own = buffers_declared(body)
        needed = (buffers_used(body) | (self._buffers.keys() & nodes)) - own
        params = tuple(self._buffers[buffer] for buffer in sorted(needed))
        return replace(self._module, params=params, body=body, directives=tuple(directives))

    def put_back(self, excerpt: Module) -> None:
        """Its parts may have changed, but use no other tensors than they did."""
        number = 0
        for outer in excerpt.body:
            for stmt in outer.body if isinstance(outer, OnDevice) else (outer,):
                if isinstance(stmt, Stage) and stmt.id < 0:
                    self._parts[number := ~stmt.id] = ()
                else:
                    self._parts[number] += (stmt,)
        self._buffers.update(excerpt.buffers)
        self._module = replace(self._module, next_id=excerpt.next_id)

    def whole(self) -> Module:
        return replace(self._module, body=self._joined(enumerate(self._parts)))

    def _joined(self, parts: Iterable[tuple[int, Block]]) -> Block:
        body: list[Stmt] = []
        for at, group in groupby(parts, key=lambda pair: self._scopes[pair[0]]):
            block = tuple(stmt for _, part in group for stmt in part)
            body += block if at is None else (OnDevice(block, loc=self._module.body[at].loc),)
        return tuple(body)
