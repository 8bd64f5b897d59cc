"""Moves the RAMs that functions declare to their callers."""

from __future__ import annotations

from dataclasses import replace

from hcl.ir.buffer import RAMS, Buffer, Port, Space
from hcl.ir.functions import define
from hcl.ir.module import Ids, Module
from hcl.ir.stmt import Alloc, Block, Call, For, Func, Stmt
from hcl.ir.walk import buffers_declared, rewrite, walk, without_allocs


def lift_function_memories(module: Module) -> Module:
    """Each call then has RAMs of its own, which can share memory with any others in the design.

    func f(T) { alloc t; ... }          func f(T, t) { ... }
    call f(A); call f(B)          ->    alloc t; call f(A, t); alloc t2; call f(B, t2)
    """
    ids = Ids(module.next_id)
    lifted: dict[int, tuple[Func, list[Buffer]]] = {}

    def pass_memories(call: Stmt) -> Stmt | Block:
        if not isinstance(call, Call):
            return call
        function, rams = lifted[call.function.id]
        own = [replace(b, id=ids.fresh(), name=call.names.get(b.id, b.name)) for b in rams]
        buffers = (*call.buffers, *(each.id for each in own))
        declarations = (Alloc(each, loc=each.loc) for each in own)
        return (*declarations, replace(call, function=function, buffers=buffers))

    for old in module.functions.values():
        body = rewrite(old.body, pass_memories)
        rams = _rams(body)
        ports = (Port(b.id, b.name, b.dtype, b.shape, space=Space.PORT, loc=b.loc) for b in rams)
        body = without_allocs(body, {each.id for each in rams})
        function = define(old.id, old.name, (*old.buffers, *ports), old.values, body, old.loc)
        lifted[old.id] = function, rams
    body = rewrite(module.body, pass_memories)
    return replace(module, body=body, next_id=ids.next)


def _rams(body: Block) -> list[Buffer]:
    """A RAM in a pipeline stays there, which shows that iterations pass nothing on in it."""
    pipelines = (stmt for stmt in walk(body) if isinstance(stmt, For) and stmt.hint("pipeline"))
    private = buffers_declared(tuple(pipelines))
    declared = (stmt.buffer for stmt in walk(body) if isinstance(stmt, Alloc))
    return [b for b in declared if b.space in RAMS and b.data is None and b.id not in private]
