"""Decides whether a loop request is legal by enumeration, with no isl and none of our analyses.

It records every access that a nest makes, gives each its time under the request, and looks for two
conflicting accesses that have changed places.
"""

import io
import itertools
from collections import defaultdict
from contextlib import redirect_stdout, suppress
from typing import NamedTuple

from hcl.ir.expr import Binary, Cast, Load
from hcl.ir.interp.interpreter import Interpreter
from hcl.ir.stmt import Alloc, Assert, Break, For, Print, Store, While
from hcl.ir.walk import path_to, walk
from hcl.support.errors import AssertError

JUDGED = ("reorder", "tile", "fuse", "parallel", "vectorize")
_MODULAR = ("add", "sub", "mul", "and", "or", "xor")


class Step(NamedTuple):
    """One iteration of one loop."""

    loop: For
    value: int
    start: int


class Event(NamedTuple):
    element: tuple
    # "read", "write", or the operator of an accumulation.
    kind: str
    steps: tuple[Step, ...]
    statement: object


def _uncast(expr, bits):
    while isinstance(expr, Cast) and expr.dtype.bits >= bits:
        expr = expr.value
    return expr


def _accumulator(store):
    """The operator and the load of `A[i] = A[i] op term`, where such updates commute."""
    dtype = store.value.dtype
    update = _uncast(store.value, dtype.bits)
    if not isinstance(update, Binary):
        return None, None
    # A wide maximum that is wrapped at every step does not commute.
    if update.op in _MODULAR or (update.op in ("min", "max") and update.dtype == dtype):
        for operand in update.operands[: 1 if update.op == "sub" else 2]:
            if (own := _uncast(operand, dtype.bits)) == Load(store.buffer, store.indices, dtype):
                return "add" if update.op == "sub" else update.op, own
    return None, None


class _FinishedError(Exception):
    """The nest of interest has run."""


class _Recorder(Interpreter):
    def __init__(self, module, root):
        super().__init__(module)
        self.events, self._root = [], root
        self._outermost = next(s for s in path_to(module.body, root.id) if isinstance(s, For))
        self._steps, self._is_inside = (), False
        self._statement, self._operator, self._own = None, None, None
        # Each Alloc that runs makes a new buffer, private to the iteration that it runs in.
        self._generation = defaultdict(int)

    def _run(self, stmt):
        if isinstance(stmt, For):
            return self._run_loop(stmt)
        if isinstance(stmt, Alloc):
            self._generation[stmt.buffer.id] += 1
        self._statement = stmt
        is_store = self._is_inside and isinstance(stmt, Store)
        self._operator, self._own = _accumulator(stmt) if is_store else (None, None)
        target = super()._run(stmt)
        if is_store:
            self._record(stmt.buffer, self._stored, self._operator or "write")
        return target

    def _run_loop(self, loop):
        outside, was_inside, self._statement, self._own = self._steps, self._is_inside, loop, None
        start, stop = self._eval(loop.start), self._eval(loop.stop)
        self._is_inside |= loop is self._root
        for value in range(start, stop):
            self._values[loop.id], self._steps = value, (*outside, Step(loop, value, start))
            self._run_block(loop.body)
        self._steps, self._is_inside = outside, was_inside
        if loop is self._outermost:
            raise _FinishedError

    def _offset(self, buffer, indices, access):
        offset = super()._offset(buffer, indices, access)
        if isinstance(access, Store):
            self._stored = offset
        elif self._is_inside and access is not self._own:
            self._record(buffer, offset, "read")
        return offset

    def _record(self, buffer, offset, kind):
        element = buffer, self._generation[buffer], offset
        self.events.append(Event(element, kind, self._steps, self._statement))


def _events(module, root, inputs):
    recorder = _Recorder(module, root)
    try:
        with redirect_stdout(io.StringIO()), suppress(AssertError):
            recorder.run([cells.copy() for cells in inputs])
    except _FinishedError:
        return recorder.events
    return []


def _keeps_conflicts_in_order(events, new_time):
    """Reads may pass reads, and accumulations their like. Equal times keep their order."""
    by_element = defaultdict(list)
    for number, event in enumerate(events):
        if (time := new_time(event)) is not None:
            run, within = time
            group = number if event.kind == "write" else event.kind
            by_element[run, event.element].append((group, (within, number)))
    for accesses in by_element.values():
        groups = [[t for _, t in each] for _, each in itertools.groupby(accesses, lambda a: a[0])]
        if any(max(early) > min(late) for early, late in itertools.pairwise(groups)):
            return False
    return True


def _text_order(root):
    return {id(stmt): position for position, stmt in enumerate(walk((root,)))}


def _may_permute(events, nest, listed, tile_sizes):
    """Loops are (id, part). Statements between the moved loops get nests of their own."""

    def parts(loop):
        return [(loop.id, p) for p in (("outer", "inner") if loop.id in tile_sizes else ("whole",))]

    def coordinates(step):
        size = tile_sizes.get(step.loop.id)
        return divmod(step.value - step.start, size) if size else (step.value,)

    old, requested = [part for loop in nest for part in parts(loop)], iter(listed)
    new = [next(requested) if part in listed else part for part in old]
    moved = [at for at in range(len(old)) if old[at] != new[at]]
    if not moved:
        return True
    fixed, band = old[: moved[0]], new[moved[0] : moved[-1] + 1]
    text = _text_order(nest[0])
    innermost = next(text[id(loop)] for loop in nest if loop.id == old[moved[-1]][0])

    def new_time(event):
        at = {}
        for step in event.steps:
            at.update(zip(parts(step.loop), coordinates(step), strict=True))
        position = [at[part] for part in band if part in at]
        if not position:
            return None
        depth = len(position)
        rank = depth if text[id(event.statement)] < innermost else 2 * len(band) - depth
        return tuple(at[part] for part in fixed), (rank, position)

    return _keeps_conflicts_in_order(events, new_time)


def _values(steps):
    return tuple(step.value for step in steps)


def _may_run_in_parallel(events, depth):
    """Even accumulations conflict here, since two threads would race on the element."""
    iterations, written = defaultdict(set), set()
    for event in events:
        key = _values(event.steps[:depth]), event.element
        iterations[key].add(event.steps[depth].value)
        if event.kind != "read":
            written.add(key)
    return all(len(iterations[key]) == 1 for key in written)


def _may_run_in_lockstep(events, loop, depth):
    """All lanes do a statement's reads, then all do its write."""
    text = _text_order(loop)

    def new_time(event):
        inner = [(text[id(step.loop)], step.value) for step in event.steps[depth + 1 :]]
        place = [*inner, (text[id(event.statement)], event.kind != "read")]
        return _values(event.steps[:depth]), place

    return _keeps_conflicts_in_order(events, new_time)


def can_judge(module, loop_id):
    """Enumeration sees only loads and stores, and knows only sums that wrap."""
    outermost = next(s for s in path_to(module.body, loop_id) if isinstance(s, For))
    return not any(
        isinstance(stmt, (Assert, Break, Print, While))
        or (isinstance(stmt, Store) and stmt.value.dtype.overflow != "wrap")
        for stmt in walk((outermost,))
    )


def is_legal(module, primitive, loop_ids, factors, inputs):
    """Whether the request keeps every dependence of a run on these inputs."""
    paths = ([s for s in path_to(module.body, n) if isinstance(s, For)] for n in loop_ids)
    nest = max(paths, key=len)
    ids = [loop.id for loop in nest]
    if not set(loop_ids) <= set(ids):
        return False
    if primitive == "fuse":
        # Fusing adjacent loops runs the same instances in the same order.
        return ids[-len(loop_ids) :] == list(loop_ids)
    depth = min(map(ids.index, loop_ids))
    events = _events(module, nest[depth], inputs)
    if primitive == "parallel":
        return _may_run_in_parallel(events, depth)
    if primitive == "vectorize":
        return _may_run_in_lockstep(events, nest[depth], depth)
    if primitive == "reorder":
        return _may_permute(events, nest, [(n, "whole") for n in loop_ids], {})
    listed = [(n, part) for part in ("outer", "inner") for n in loop_ids]
    return _may_permute(events, nest, listed, dict(zip(loop_ids, factors, strict=True)))


def nest_has_vectors(module, loop_id):
    """A nest has one set of lanes, whatever its dependences."""
    nest = (*path_to(module.body, loop_id), *walk(module.loops[loop_id].body))
    others = (stmt for stmt in nest if hasattr(stmt, "hint") and stmt.id != loop_id)
    return any(stmt.hint("vectorize") for stmt in others)
