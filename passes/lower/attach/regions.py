"""Which iterations of an attached stage run at each iteration of the loop that it joins.

An iteration is due as soon as something depends on it: the loop's body, a later piece of the stage,
or a later iteration of its own piece that is due. So every dependence holds by construction.
A stage that moves to an earlier loop is the mirror image: its iterations wait for what they need.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from hcl.ir.expr import Var
from hcl.passes.analysis import sets
from hcl.passes.analysis.accesses import Access, collect_accesses
from hcl.passes.analysis.affine import Affine, element_names, loop_name, loop_names
from hcl.passes.analysis.sets import Set
from hcl.passes.lower.attach.site import Piece, Site

_CLOSURE_ROUNDS = 2


def conflicts(
    affine: Affine,
    left: tuple[Sequence[Access], int],
    right: tuple[Sequence[Access], int],
    primes: Sequence[str] = (),
) -> Set:
    """The iterations, of each side's so many outer loops, that touch one element and write it."""
    groups: defaultdict[int, tuple[list[Access], list[Access]]] = defaultdict(lambda: ([], []))
    for side, (accesses, _) in enumerate((left, right)):
        for access in accesses:
            groups[access.buffer][side].append(access)
    found = []
    for buffer, (ours, theirs) in groups.items():
        known = affine.module.buffers.get(buffer)
        elements = element_names(len(known.shape) if known else 0)
        our_writes, their_writes = ([a for a in side if a.is_write] for side in (ours, theirs))
        for a, b in ((our_writes, theirs), ([a for a in ours if not a.is_write], their_writes)):
            if a and b:
                other = sets.primed(affine.footprint(b, right[1]), primes)
                found.append(sets.forget(affine.footprint(a, left[1]).intersect(other), elements))
    return sets.union(found)


def due(affine: Affine, site: Site, *, needed_only: bool) -> list[Set]:
    """For each piece, the pairs of an iteration of the loop and an iteration due by then."""
    consumers = site.consumers, len(site.inside.loops)
    direct = [conflicts(affine, _side(site, piece), consumers) for piece in site.pieces]
    if not needed_only and all(each.is_empty() for each in direct):
        direct = [_in_step(affine, site, piece) for piece in site.pieces]
    order = list(range(len(site.pieces)))[:: -1 if site.is_forward else 1]
    result: dict[int, Set] = {}
    for at in order:
        piece, parts = site.pieces[at], [direct[at]]
        for other, pairs in result.items():
            linked = conflicts(affine, _side(site, piece), _side(site, site.pieces[other]))
            parts.append(sets.forget(linked.intersect(pairs), site.pieces[other].names))
        result[at] = _closed(affine, site, piece, sets.union(parts))
    return [result[at] for at in range(len(site.pieces))]


def when_each_runs(affine: Affine, site: Site) -> list[Set]:
    """As `due`, where each iteration of the stage is to run only once."""
    time = loop_names(site.inside.loops[site.depth :])
    regions = due(affine, site, needed_only=False)
    return [sets.first(region, time, backwards=not site.is_forward) for region in regions]


def first_overtaken(affine: Affine, site: Site, runs: Sequence[Set]) -> Access | None:
    """An access outside the loop that some iteration would change places with, run when `runs` say.

    One that shares outer loops with the loop keeps its order if it is late enough in those.
    """
    loop_ids = [loop.id for loop in site.inside.loops]
    between = collect_accesses(site.passed[:-1], site.outside)
    around = collect_accesses((site.holder,), site.outside)
    own = [access.order for access in around if site.loop.id in access.loop_ids]
    for access in (*between, *(each for each in around if site.loop.id not in each.loop_ids)):
        shared = [n for n, other in zip(loop_ids, access.loop_ids, strict=False) if n == other]
        time = [loop_name(loop) for loop in shared[site.depth :]]
        is_behind = bool(time and own) and (access.order > own[0]) == site.is_forward
        in_order = sets.before_primed(time, or_equal=is_behind, backwards=not site.is_forward)
        for piece, run in zip(site.pieces, runs, strict=True):
            pairs = conflicts(affine, _side(site, piece), ([access], len(shared)), time)
            if not pairs.is_subset(
                sets.forget(run.intersect(in_order), loop_names(site.inside.loops[site.depth :]))
            ):
                return access
    return None


def _side(site: Site, piece: Piece) -> tuple[Sequence[Access], int]:
    return piece.accesses, site.depth + len(piece.loops)


def _in_step(affine: Affine, site: Site, piece: Piece) -> Set:
    """Unrelated stages advance together, loop for loop."""
    parts = [affine.domain(site.inside), affine.iterations(piece.loops)]
    for ours, theirs in zip(piece.loops, site.inside.loops[site.depth :], strict=False):
        lag = affine.ranges.of(ours.var)[0] - affine.ranges.of(Var(theirs.id))[0]
        position = sets.unknown(loop_name(theirs.id)).add(sets.number(lag))
        parts.append(sets.unknown(loop_name(ours.id)).eq_set(position))
    return sets.intersection(parts)


def _closed(affine: Affine, site: Site, piece: Piece, pairs: Set) -> Set:
    """Adds the iterations of a piece that those due depend on."""
    names = piece.names
    primes = [f"{name}p" for name in names]
    ordered = sets.before_primed(names, backwards=not site.is_forward)
    carried = conflicts(affine, _side(site, piece), _side(site, piece), names).intersect(ordered)
    for _ in range(_CLOSURE_ROUNDS):
        more = sets.forget(carried.intersect(sets.primed(pairs, names)), primes)
        if more.is_subset(pairs):
            return pairs
        pairs = pairs.union(more).coalesce()
    # A recurrence: everything up to a due iteration is due.
    earlier = sets.ever(pairs, names, ahead=site.is_forward)
    return earlier.intersect(affine.iterations(piece.loops))
