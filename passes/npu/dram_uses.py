"""Classifies a leaf's DRAM accesses as boxes for strided DMA, or as gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

from hcl.ir import make
from hcl.ir.buffer import Buffer
from hcl.ir.expr import TRUE, Expr, Load, Var
from hcl.ir.npu_commands import is_straight
from hcl.ir.stmt import Block, Break, If, Let, Stage, Store
from hcl.ir.walk import buffers_written, is_pure, nest, subexpressions, variables, walk
from hcl.passes.analysis.accesses import Access, collect_accesses
from hcl.passes.npu.context import Context
from hcl.passes.npu.independence import may_read_own_write
from hcl.passes.npu.nest import Leaf, Nest
from hcl.passes.npu.spans import CHECKED, CLAMPED, DIVIDED, LOOSE, Span, Spans

# Two reads share a box if that saves memory at this tile size.
_USUAL_TILE = 64

Site: TypeAlias = tuple[int, tuple[Expr, ...]]
Box: TypeAlias = tuple[Span, ...]
T = TypeVar("T")


@dataclass(frozen=True, slots=True, eq=False)
class Use:
    """Accesses of one leaf to a box of one tensor."""

    leaf: Leaf
    buffer: Buffer
    box: Box
    sites: tuple[Site, ...]
    is_written: bool
    # Whether each iteration of the leaf stores to this one index before anything reads it.
    overwrites: bool = False


@dataclass(frozen=True, slots=True)
class Lookup:
    """One dimension of an indirect access, whose indices are computed ahead into a tile."""

    dim: int
    loops: tuple[int, ...]
    lets: tuple[Let, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Indirect:
    """A gather or a scatter. Its tile has an element for each point of `loops`."""

    leaf: Leaf
    buffer: Buffer
    site: Site
    is_scatter: bool
    condition: Expr
    loops: tuple[int, ...]
    lookups: tuple[Lookup, ...]
    # For the other dimensions, the index without Lets.
    strided: dict[int, Expr]
    # A resampled tensor comes in as a box, and is gathered from that within the scratchpad.
    is_on_chip: bool


def find_uses(context: Context, tree: Nest, leaf: Leaf) -> tuple[list[Use], list[Indirect]]:
    return _Finder(context, tree, leaf).find()


def merged(items: Sequence[T], box: Callable[[T], Box], tree: Nest) -> list[tuple[Box, list[T]]]:
    """Groups items whose boxes are at small constant offsets, with a box that covers each."""

    sizes = {loop: min(axis.extent, _USUAL_TILE) for loop, axis in tree.axes.items()}

    def volume(spans: Box) -> int:
        return math.prod(TileDim.of(span, tree).width(sizes) for span in spans)

    groups: list[tuple[Box, list[T]]] = []
    for item in items:
        own = box(item)
        for at, (other, members) in enumerate(groups):
            if all(a.key == b.key for a, b in zip(own, other, strict=True)):
                both = tuple(map(Span.joined, own, other))
                if volume(both) <= volume(own) + volume(other):
                    groups[at] = both, [*members, item]
                    break
        else:
            groups.append((own, [item]))
    return groups


def loop_terms(span: Span, tree: Nest) -> list[tuple[int, int]]:
    """Returns the loops that vary a span within a tile, with their coefficients."""
    loops = ((atom.id, k) for atom, k in span.start.terms if isinstance(atom, Var))
    return [(loop, k) for loop, k in loops if loop in tree.axes and loop not in tree.stepped]


@dataclass(frozen=True, slots=True)
class TileDim:
    """One dimension of a tile. `stride` is the distance between the elements that it holds."""

    span: Span
    terms: tuple[tuple[int, int], ...]
    stride: int

    @staticmethod
    def of(span: Span, tree: Nest) -> TileDim:
        terms = tuple(loop_terms(span, tree))
        stride = 1 if span.scale > 1 else math.gcd(span.step, *(k for _, k in terms))
        return TileDim(span, terms, stride or 1)

    def width(self, sizes: Mapping[int, int]) -> int:
        reach = self.span.slack
        for loop, factor in self.terms:
            reach += abs(factor) * (sizes[loop] - 1)
        return reach // (self.span.scale * self.stride) + 1


class _Finder:
    def __init__(self, context: Context, tree: Nest, leaf: Leaf) -> None:
        self._context, self._tree, self._leaf = context, tree, leaf
        self._moving = tree.moving(leaf.axes)
        self._spans = Spans(context.ranges, leaf.body, self._moving)
        self._written = buffers_written(leaf.body)
        self._accesses = [a for a in collect_accesses(leaf.body) if context.in_dram(a.buffer)]
        has_breaks = any(isinstance(stmt, Break) for stmt in walk(leaf.body))
        self._is_plain = is_straight(leaf.body) and not has_breaks
        self._lets = {let.id: let for let in _guarded_lets(leaf.body, TRUE)}

    def find(self) -> tuple[list[Use], list[Indirect]]:
        by_site: dict[Site, list[Access]] = {}
        for access in self._accesses:
            by_site.setdefault((access.buffer, access.indices), []).append(access)
        boxed: dict[int, list[tuple[Use, Access]]] = {}
        indirects = []
        for site, accesses in by_site.items():
            buffer, first = self._context.buffers[site[0]], accesses[0]
            spans = tuple(map(self._spans.of, site[1]))
            if found := self._indirect(buffer, spans, accesses):
                indirects.append(found)
                if not found.is_on_chip:
                    continue
            box = tuple(map(Span.clipped, spans, buffer.shape))
            is_sure = self._is_plain and first.is_write and not first.context.guards
            is_written = any(access.is_write for access in accesses)
            overwrites = is_sure and all(span.is_exact for span in spans)
            use = Use(self._leaf, buffer, box, (site,), is_written, overwrites)
            boxed.setdefault(buffer.id, []).append((use, first))
        return [use for group in boxed.values() for use in self._grouped(group)], indirects

    def _grouped(self, group: Sequence[tuple[Use, Access]]) -> Iterator[Use]:
        """All that is written, and each read that may see it, must lie in one box."""
        writes = [use for use, _ in group if use.is_written]
        reads: list[Use] = []
        for use, access in (pair for pair in group if not pair[0].is_written):
            is_near = writes and [s.key for s in use.box] == [s.key for s in writes[0].box]
            (writes if is_near or (writes and self._sees_writes(access)) else reads).append(use)
        for box, members in merged(reads, lambda use: use.box, self._tree):
            yield replace(members[0], box=box, sites=tuple(use.sites[0] for use in members))
        if writes:
            box, shape = writes[0].box, writes[0].buffer.shape
            for use in writes[1:]:
                box = tuple(map(Span.clipped, map(self._spans.hull, box, use.box), shape))
            sites, overwrites = tuple(use.sites[0] for use in writes), writes[0].overwrites
            yield replace(writes[0], box=box, sites=sites, overwrites=overwrites and not writes[1:])

    def _sees_writes(self, read: Access) -> bool:
        loops = [self._tree.axes[loop].loop for loop in self._moving]
        return may_read_own_write(self._context, nest(loops, self._leaf.body), read)

    def _indirect(self, buffer: Buffer, spans: Box, accesses: Sequence[Access]) -> Indirect | None:
        """Plans a gather or scatter, unless a box suffices or the indices are not known early."""
        first, resampled = accesses[0], CLAMPED | DIVIDED
        is_loose = any(span.traits & LOOSE for span in spans)
        is_resampled = any(span.traits & resampled == resampled for span in spans)
        if not (self._is_plain and self._leaf.axes) or not (
            is_loose or (is_resampled and not first.is_write)
        ):
            return None
        if buffer.id in self._written and sum(a.buffer == buffer.id for a in self._accesses) > 1:
            return None
        guards = first.context.guards
        if any(other.context.guards[: len(guards)] != guards for other in accesses):
            return None
        condition = make.all_of(test if holds else make.negate(test) for test, holds in guards)
        lookups, strided, loops = [], {}, set(self._moving if first.is_write else ())
        for dim, (span, index) in enumerate(zip(spans, first.indices, strict=True)):
            if span.is_exact and not span.traits & (CHECKED | LOOSE | resampled):
                strided[dim] = span.start.expr()
                loops |= variables(strided[dim])
            elif lookup := self._lookup(dim, index, condition):
                lookups.append(lookup)
                loops.update(lookup.loops)
            else:
                return None
        return Indirect(
            self._leaf,
            buffer,
            (buffer.id, first.indices),
            first.is_write,
            condition,
            tuple(loop for loop in self._moving if loop in loops),
            tuple(lookups),
            strided,
            is_on_chip=not is_loose,
        )

    def _lookup(self, dim: int, index: Expr, condition: Expr) -> Lookup | None:
        needed, lets, roots = variables(index, condition), list[Let](), [index, condition]
        for let in reversed(self._lets.values()):
            if let.id in needed:
                lets.insert(0, let)
                roots.append(let.value)
                needed |= variables(let.value)
        read = {each.buffer for each in subexpressions(*roots) if isinstance(each, Load)}
        if read & self._written:
            return None
        for private in (self._tree.privates[n] for n in read & self._tree.privates.keys()):
            needed.update(axis.loop.id for axis in private.axes)
        # Under a loop that turns out empty, the index must not be evaluated.
        needed.update(axis.loop.id for axis in self._leaf.axes if not axis.is_constant)
        return Lookup(dim, tuple(loop for loop in self._moving if loop in needed), tuple(lets))


def _guarded_lets(block: Block, condition: Expr) -> Iterator[Let]:
    """Yields each Let in a form that is safe to evaluate outside its enclosing conditions."""
    for stmt in block:
        if isinstance(stmt, Let):
            idle = make.zero(stmt.value.dtype)
            yield replace(stmt, value=make.select(condition, stmt.value, idle))
        elif isinstance(stmt, Stage):
            yield from _guarded_lets(stmt.body, condition)
        elif isinstance(stmt, If):
            for test, arm in (
                (stmt.condition, stmt.then),
                (make.negate(stmt.condition), stmt.otherwise),
            ):
                yield from _guarded_lets(arm, make.logical("and", condition, test))


def is_plain_copy(use: Use, tree: Nest, context: Context) -> bool:
    """Whether a leaf only copies between this box and the scratchpad, and so is itself a DMA."""
    body = use.leaf.body
    while len(body) == 1 and isinstance(body[0], If) and not body[0].otherwise:
        if not is_pure(body[0].condition):
            return False
        body = body[0].then
    match body:
        case (Store(value=Load() as load) as store,) if is_pure(*load.indices, *store.indices):
            if context.in_dram(store.buffer) == context.in_dram(load.buffer):
                return False
            walked = [loop for span in use.box for loop, _ in loop_terms(span, tree)]
            loops = [loop for loop in tree.moving(use.leaf.axes) if tree.axes[loop].extent > 1]
            in_order = [loop for loop in walked if loop in loops] == loops
            return in_order and all(span.is_exact for span in use.box)
    return False
