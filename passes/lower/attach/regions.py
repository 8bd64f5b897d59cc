"""Region inference: which iterations of a stage run in each iteration of the target loop.

An iteration is required as soon as the loop's body, or a later required iteration of the stage,
depends on it. So every dependence is preserved by construction. Moving a stage to an earlier loop
is the mirror image: each iteration waits until the iterations that it depends on have run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from hcl.ir.expr import Var
from hcl.passes.analysis import sets
from hcl.passes.analysis.accesses import Access, collect_accesses
from hcl.passes.analysis.affine import Affine, element_names, loop_name, loop_names
from hcl.passes.analysis.sets import Set
from hcl.passes.lower.attach.site import Site, StageNest

_CLOSURE_ROUNDS = 2


def conflicts(
    affine: Affine,
    left: tuple[Sequence[Access], int],
    right: tuple[Sequence[Access], int],
    primes: Sequence[str] = (),
) -> Set:
    """Returns the pairs of iterations that touch the same element, at least one by writing.

    Each argument gives some accesses and the number of outer loops whose variables are kept.
    """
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


def required_iterations(affine: Affine, site: Site, *, needed_only: bool) -> list[Set]:
    """For each nest, relates the target loop's iterations to those that they require."""
    consumers = site.consumers, len(site.inside.loops)
    direct = [conflicts(affine, _accesses_and_depth(site, nest), consumers) for nest in site.nests]
    if not needed_only and all(each.is_empty() for each in direct):
        direct = [_lockstep(affine, site, nest) for nest in site.nests]
    order = list(range(len(site.nests)))[:: -1 if site.is_forward else 1]
    result: dict[int, Set] = {}
    for at in order:
        nest, parts = site.nests[at], [direct[at]]
        for other, pairs in result.items():
            linked = conflicts(
                affine,
                _accesses_and_depth(site, nest),
                _accesses_and_depth(site, site.nests[other]),
            )
            parts.append(sets.forget(linked.intersect(pairs), site.nests[other].names))
        result[at] = _transitive_closure(affine, site, nest, sets.union(parts))
    return [result[at] for at in range(len(site.nests))]


def first_required(affine: Affine, site: Site) -> list[Set]:
    """Like `required_iterations`, but keeps only the first time that each is required."""
    time = loop_names(site.inside.loops[site.depth :])
    regions = required_iterations(affine, site, needed_only=False)
    return [sets.first(region, time, backwards=not site.is_forward) for region in regions]


def find_reordered_access(affine: Affine, site: Site, runs: Sequence[Set]) -> Access | None:
    """Finds an access outside the loop whose dependence with the stage `runs` would break.

    An access that shares outer loops with the target is safe if those loops preserve the order.
    """
    loop_ids = [loop.id for loop in site.inside.loops]
    between = collect_accesses(site.crossed[:-1], site.outside)
    around = collect_accesses((site.target_root,), site.outside)
    own = [access.order for access in around if site.loop.id in access.loop_ids]
    for access in (*between, *(each for each in around if site.loop.id not in each.loop_ids)):
        shared = [n for n, other in zip(loop_ids, access.loop_ids, strict=False) if n == other]
        time = [loop_name(loop) for loop in shared[site.depth :]]
        is_behind = bool(time and own) and (access.order > own[0]) == site.is_forward
        in_order = sets.before_primed(time, or_equal=is_behind, backwards=not site.is_forward)
        for nest, run in zip(site.nests, runs, strict=True):
            pairs = conflicts(
                affine, _accesses_and_depth(site, nest), ([access], len(shared)), time
            )
            if not pairs.is_subset(
                sets.forget(run.intersect(in_order), loop_names(site.inside.loops[site.depth :]))
            ):
                return access
    return None


def _accesses_and_depth(site: Site, nest: StageNest) -> tuple[Sequence[Access], int]:
    return nest.accesses, site.depth + len(nest.loops)


def _lockstep(affine: Affine, site: Site, nest: StageNest) -> Set:
    """Pairs the loops of independent stages one to one, so that they advance together."""
    parts = [affine.domain(site.inside), affine.iterations(nest.loops)]
    for ours, theirs in zip(nest.loops, site.inside.loops[site.depth :], strict=False):
        lag = affine.ranges.of(ours.var)[0] - affine.ranges.of(Var(theirs.id))[0]
        position = sets.unknown(loop_name(theirs.id)).add(sets.number(lag))
        parts.append(sets.unknown(loop_name(ours.id)).eq_set(position))
    return sets.intersection(parts)


def _transitive_closure(affine: Affine, site: Site, nest: StageNest, pairs: Set) -> Set:
    """Adds the iterations of a nest that the required ones depend on."""
    names = nest.names
    primes = [f"{name}p" for name in names]
    ordered = sets.before_primed(names, backwards=not site.is_forward)
    carried = conflicts(
        affine, _accesses_and_depth(site, nest), _accesses_and_depth(site, nest), names
    ).intersect(ordered)
    for _ in range(_CLOSURE_ROUNDS):
        more = sets.forget(carried.intersect(sets.primed(pairs, names)), primes)
        if more.is_subset(pairs):
            return pairs
        pairs = pairs.union(more).coalesce()
    # No fixed point, as in a recurrence: require every iteration up to a required one.
    earlier = sets.ever(pairs, names, ahead=site.is_forward)
    return earlier.intersect(affine.iterations(nest.loops))
