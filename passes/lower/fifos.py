"""Stage-to-stage FIFOs, and the proof that each element is pushed and popped once, in one order.

It runs after reuse, whose fills turn a stencil into a reader that takes each element once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hcl.ir import make
from hcl.ir.buffer import Buffer
from hcl.ir.directives import Memory, Stream
from hcl.ir.errors import ScheduleError
from hcl.ir.expr import Const, Expr, Load
from hcl.ir.module import Ids, Module
from hcl.ir.source import cite
from hcl.ir.stmt import Alloc, Block, For, Let, OnDevice, Pop, Push, Stage, Stmt, Store
from hcl.ir.walk import (
    blocks,
    buffers_read,
    buffers_written,
    escaping_breaks,
    map_blocks,
    path_to,
    prepend_to_loop,
    replace_stage,
    rewrite,
    rewrite_expressions,
    walk,
    without_allocs,
)
from hcl.passes.analysis import sets
from hcl.passes.analysis.accesses import (
    Access,
    Context,
    Loop,
    body_context,
    collect_accesses,
    context_of,
    shared_loops,
)
from hcl.passes.analysis.affine import Affine, element_names, loop_names, loop_variables
from hcl.passes.analysis.dependences import dependence, explain
from hcl.passes.analysis.order import first_swap, is_once_each
from hcl.passes.analysis.sets import Set
from hcl.passes.lower.folding import Slots, folded_indices, folded_shape
from hcl.passes.lower.scan import Scanner


@dataclass(frozen=True, slots=True)
class _Producer:
    """When each element is ready: at a Store of `stmt`, or with none, in row-major order."""

    stmt: Stmt | None
    write: Access | None
    times: Set
    order: list[str]


@dataclass(frozen=True, slots=True)
class _Pops:
    """At the start of each iteration of `context`, `elements` are popped and then held."""

    loop: Loop | None
    context: Context
    elements: Set


def insert_fifos(module: Module) -> Module:
    """Carry out every Stream directive. A tensor that only its FIFOs need is removed.

    for i: B[i] = f(i)                  for i: push Q, f(i)
    for i: C[i] = B[i] * B[i]    ->     for i: pop Q to held[0]; C[i] = held[0] * held[0]
    """
    position = {node: at for at, node in enumerate([*module.stages, *module.buffers])}
    streams = module.directives_of(Stream)
    for stream in sorted(streams, key=lambda s: (position[s.consumer], position[s.buffer])):
        with sets.budget("prove the order of this FIFO", stream.loc):
            module = _Fifo(module, stream).insert()
    for tensor in sorted({stream.buffer for stream in streams}):
        module = _without_tensor(module, tensor)
    return module.without(Stream)


class _Fifo:
    def __init__(self, module: Module, stream: Stream) -> None:
        self._module, self._stream, self._affine = module, stream, Affine(module)
        self._ids = Ids(module.next_id)
        self._consumer, self._tensor = module.stages[stream.consumer], module.buffers[stream.buffer]
        self._path = path_to(module.body, stream.consumer)
        self._outside = context_of(self._path)
        self._depth = len(self._outside.loops)
        self._elements = element_names(len(self._tensor.shape))
        if any(isinstance(stmt, OnDevice) for stmt in walk(self._consumer.body)):
            raise self._refuse(
                "the host starts that stage many times, and a FIFO ends with a start"
            )
        self._source, self._reads = self._find_reads()

    def _refuse(self, reason: str) -> ScheduleError:
        request = f"cannot stream {self._tensor.name} to {self._consumer.name}"
        return ScheduleError(f"{request}: {reason}", self._stream.loc)

    def _find_reads(self) -> tuple[Buffer, list[Access]]:
        buffers, affine = self._module.buffers, self._affine
        declared = {each.buffer.id for each in walk(self._consumer.body) if isinstance(each, Alloc)}
        accesses = [
            access
            for access in collect_accesses(self._consumer.body, self._outside)
            if access.indices and access.buffer not in declared
            if buffers[access.buffer].root == self._tensor.id
            if buffers[access.buffer].kind in ("tensor", "copy")
        ]
        reads = [access for access in accesses if not access.is_write]
        if not reads or any(read.buffer != reads[0].buffer for read in reads):
            raise self._refuse("that stage does not read it")
        for read in reads:
            if not affine.is_affine(*read.indices):
                raise self._refuse(f"it is read at indices that depend on data{cite(read.loc)}")
            for write in (access for access in accesses if access.is_write):
                if found := dependence(affine, write, read, self._depth):
                    raise self._refuse(f"{explain(affine, found)}, so the FIFO's value is stale")
        return buffers[reads[0].buffer], reads

    def _earlier_statements(self) -> list[Stmt]:
        """What runs before the consumer, each time that it does; the latest comes first."""
        earlier: list[Stmt] = []
        for at in reversed(range(len(self._path))):
            parent = self._path[at - 1] if at else None
            for block in blocks(parent) if parent else (self._module.body,):
                ends = [n for n, stmt in enumerate(block) if stmt is self._path[at]]
                earlier += reversed(block[: ends[0]]) if ends else ()
            if not isinstance(parent, Stage) or escaping_breaks(parent.body):
                break
        return earlier

    def _find_producer(self, needed: Set) -> _Producer:
        affine, source = self._affine, self._source.id
        for stmt in self._earlier_statements():
            if escaping_breaks((stmt,)):
                break
            if source in buffers_written((stmt,)):
                accesses = collect_accesses((stmt,), self._outside)
                write, *others = [a for a in accesses if a.is_write and a.buffer == source]
                own = replace(write.context, loops=write.context.loops[self._depth :])
                times, order = affine.touched(write), loop_names(own.loops)
                if (
                    not others
                    and write.indices
                    and affine.is_certain(write)
                    and is_once_each(times, order)
                    and needed.is_subset(sets.forget(times, order))
                ):
                    return _Producer(stmt, write, times, order)
                break
        return _Producer(None, None, needed, self._elements)

    def _find_pops(self, producer: _Producer) -> _Pops:
        """Pops go in the innermost loop for which no element is needed after a later one's pop."""
        affine, problems = self._affine, []
        loops = shared_loops(self._reads)
        for count in range(len(loops), self._depth - 1, -1):
            loop = loops[count - 1] if count > self._depth else None
            context = self._outside if loop is None else None
            if isinstance(loop, For):
                context = body_context(self._module, loop.id)
            if context is None or not self._always_runs(context):
                continue
            time = loop_names(loops[self._depth : count])
            used = affine.footprint(self._reads, count)
            pops = sets.first(used, time)
            if loop is None and max(sets.spreads(pops, self._elements)) > 1:
                break
            problem = self._overtaken(used, pops, time) or self._out_of_order(producer, pops, time)
            if problem is None:
                return _Pops(loop, context, pops)
            problems.append(problem)
        raise self._refuse(problems[0] if problems else "whether it is read depends on data")

    def _always_runs(self, context: Context) -> bool:
        if not (loops := context.loops[self._depth :]):
            return True
        own = context_of(path_to((self._consumer,), loops[-1].id)).inside(loops[-1])
        return self._affine.is_exact(own)

    def _element(self, point: dict[str, int], suffix: str = "") -> str:
        return f"{self._tensor.name}[{', '.join(str(point[e + suffix]) for e in self._elements)}]"

    def _overtaken(self, used: Set, pops: Set, time: Sequence[str]) -> str | None:
        """An element that is still to be read when a later iteration pops another."""
        popped = sets.primed(pops, time).intersect(sets.before_primed(time, backwards=True))
        held = sets.forget(popped, [f"{name}p" for name in time])
        held = held.intersect(sets.ever(used, time, ahead=True))
        clash = held.intersect(sets.primed(pops, self._elements))
        if clash.is_empty():
            return None
        point = sets.example(clash, time)
        return (
            f"{self._element(point)} is read again after {self._element(point, 'p')} arrives, and "
            "a FIFO gives each element once. Add a reuse_at to keep it"
        )

    def _out_of_order(self, producer: _Producer, pops: Set, time: Sequence[str]) -> str | None:
        both = pops.intersect(producer.times)
        point = first_swap(both, [*time, *self._elements], producer.order)
        if point is None:
            return None
        return (
            f"it reads {self._element(point)} before {self._element(point, 'p')}, and they are "
            "made in the other order. Reorder one of the two stages to match"
        )

    def insert(self) -> Module:
        affine, ids, source, loc = self._affine, self._ids, self._source, self._stream.loc
        needed = affine.footprint(self._reads, self._depth)
        producer = self._find_producer(needed)
        pops = self._find_pops(producer)
        name = f"{self._tensor.name}.to.{self._consumer.name}"
        fifo = source.derived(ids.fresh(), name, "fifo", (source.size,), loc)
        # With room for everything, it cannot deadlock.
        fifo = replace(fifo, depth=self._stream.depth or max(source.size, 1))
        body = replace_stage(
            self._module.body, self._consumer.id, self._popping(fifo, pops, producer, needed)
        )
        if producer.write is not None:
            body = self._pushing(body, fifo, producer, needed)
        return replace(self._module, body=body, next_id=ids.next)

    def _popping(self, fifo: Buffer, pops: _Pops, producer: _Producer, needed: Set) -> Block:
        source, consumer, loc = self._source, self._consumer, self._stream.loc
        slots = [Slots(size, None) for size in sets.spreads(pops.elements, self._elements)]
        name = f"{self._tensor.name}.held"
        held = source.derived(self._ids.fresh(), name, "temporary", folded_shape(slots), loc)

        def read_held(expr: Expr) -> Expr:
            if isinstance(expr, Load) and expr.buffer == source.id:
                return Load(held.id, folded_indices(slots, expr.indices), expr.dtype, loc=expr.loc)
            return expr

        taking = Scanner.at(self._affine, pops.context, self._ids, name).scan_in_order(
            pops.elements,
            self._elements,
            lambda at: (Pop(fifo.id, held.id, folded_indices(slots, at), loc=loc),),
        )
        body = rewrite_expressions(consumer.body, read_held)
        body = taking + body if pops.loop is None else prepend_to_loop(body, pops.loop.id, taking)
        consumer = replace(consumer, body=(Alloc(held, loc=loc), *body))
        if producer.write is not None:
            return (consumer,)
        feeding = Scanner.at(self._affine, self._outside, self._ids, fifo.name).scan_in_order(
            needed,
            self._elements,
            lambda at: (Push(fifo.id, Load(source.id, tuple(at), source.dtype), loc=loc),),
            loops=[
                For(self._ids.fresh(), f"i{dim}", Const(0), Const(0), ())
                for dim in range(len(source.shape))
            ],
        )
        return Alloc(fifo, loc=loc), Stage(self._ids.fresh(), fifo.name, feeding, loc=loc), consumer

    def _pushing(self, body: Block, fifo: Buffer, producer: _Producer, needed: Set) -> Block:
        """Only what the consumer will pop is pushed, so that nothing is left behind."""
        write = producer.write
        assert write is not None and producer.stmt is not None
        wanted = sets.forget(producer.times.intersect(needed), self._elements)
        given, variables = self._affine.domain(write.context), loop_variables(write.context.loops)
        test = sets.condition_expr(wanted, given, variables)

        def push(stmt: Stmt) -> Stmt | Block:
            if not isinstance(stmt, Store) or stmt.buffer != write.buffer:
                return stmt
            let = Let(self._ids.fresh(), stmt.value, loc=stmt.loc)
            sending = make.guarded(test, (Push(fifo.id, let.var, loc=self._stream.loc),))
            return (let, replace(stmt, value=let.var), *sending)

        old = producer.stmt

        def visit(block: Block) -> Block:
            result: Block = ()
            for stmt in block:
                if stmt == old:
                    result += (Alloc(fifo, loc=fifo.loc), *rewrite((stmt,), push))
                else:
                    result += (map_blocks(stmt, visit),)
            return result

        return visit(body)


def _without_tensor(module: Module, tensor_id: int) -> Module:
    """Its first FIFO takes over its id and name, so that what derives from it keeps an origin."""
    tensor = module.buffers[tensor_id]
    copies = [b for b in module.buffers.values() if b.origin == tensor_id and b.kind == "copy"]
    if tensor in module.params or copies or tensor_id in buffers_read(module.body):
        return module
    for directive in module.without(Stream).directives:
        if ("buffer", tensor_id) in directive.references() and not isinstance(directive, Memory):
            note = f"the {directive.keyword} of {tensor.name} has no effect: FIFOs replace it"
            kept = tuple(each for each in module.directives if each is not directive)
            module = replace(module, directives=kept).with_notes(note)
    fifo = next(b for b in module.buffers.values() if b.origin == tensor_id and b.kind == "fifo")

    def change(stmt: Stmt) -> Stmt | Block:
        if isinstance(stmt, Store) and stmt.buffer == tensor_id:
            return ()
        if isinstance(stmt, (Push, Pop)) and stmt.fifo == fifo.id:
            return replace(stmt, fifo=tensor_id)
        if isinstance(stmt, Alloc) and stmt.buffer.id == fifo.id:
            return replace(stmt, buffer=replace(fifo, id=tensor_id, name=tensor.name, origin=None))
        return stmt

    return replace(module, body=rewrite(without_allocs(module.body, [tensor_id]), change))
