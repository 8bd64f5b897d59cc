"""Random stages that differ in how they index: stencils, reductions, resampling and updates."""

import math
from functools import reduce

import hcl
from tests.fuzz.values import as_integer, position, summable

# Elements of a tensor, and loads of a stage: the interpreter's time goes with them.
MOST_ELEMENTS, MOST_LOADS = 64, 200


def weighted_sum(terms):
    """No two terms weigh the same, so that swapping them shows."""
    return reduce(lambda total, term: total * 3 + term, terms)


def _moved(at, offsets):
    return tuple(index + offsets.get(dim, 0) for dim, index in enumerate(at))


def _changed(items, dim, item):
    return (*items[:dim], item, *items[dim + 1 :])


class Stages:
    """Each stage's method takes a tensor, and returns the one that it made or updated."""

    def __init__(self, rng, values):
        self.rng, self.values, self.name = rng, values, ""
        # The tensors so far, and the names of those that are not yet read.
        self.tensors, self.unread = [], set()

    def compute(self, shape, formula):
        def element(*at):
            return self.values.now_and_then_twisted(formula(at), at[-1])

        return hcl.compute(tuple(shape), element, self.name, self.values.dtype())

    def other(self, source):
        """A reader of some tensor, at any index into `source`."""
        tensor = self.rng.choice([t for t in self.tensors if t is not source] or [source])
        self.unread.discard(tensor.name)

        def read(at):
            indices = [0] * (len(tensor.shape) - len(at)) + list(at[-len(tensor.shape) :])
            limits = ([1] * len(indices) + list(source.shape))[-len(indices) :]
            sides = zip(indices, limits, tensor.shape, strict=True)
            return tensor[tuple(i if limit <= n else i % n for i, limit, n in sides)]

        return read

    def any_dim(self, source):
        return self.rng.randrange(len(source.shape))

    def window(self, source):
        """For some dimensions, (taps, dilation, stride); and the shape that the window leaves."""
        rng, sides, shape = self.rng, {}, list(source.shape)
        dims = [dim for dim, extent in enumerate(shape) if extent >= 3]
        for dim in rng.sample(dims, min(len(dims), rng.choice([1, 2, 2, 2, 3]))):
            taps = rng.choice([2, 3]) if shape[dim] > 3 else 2
            dilation = 2 if shape[dim] >= 2 * taps and rng.random() < 0.25 else 1
            stride = 2 if shape[dim] >= 5 and rng.random() < 0.2 else 1
            sides[dim] = taps, dilation, stride
            shape[dim] = (shape[dim] - (taps - 1) * dilation - 1) // stride + 1
        return dict(sorted(sides.items())), shape

    def taps(self, sides):
        """The diagonal of a window, the other diagonal, or its corners and some more."""
        rng = self.rng
        flipped = {dim for dim in sides if rng.random() < 0.3}
        corners = [
            {d: (n - 1) * gap * (end != (d in flipped)) for d, (n, gap, _) in sides.items()}
            for end in (False, True)
        ]
        return corners + [
            {dim: rng.randrange(n) * gap for dim, (n, gap, _) in sides.items()}
            for _ in range(rng.randint(0, 2))
        ]

    def origin(self, sides, shape):
        """Where each element's window starts: strided, and in some dimensions running backwards."""
        backwards = {dim for dim in sides if self.rng.random() < 0.12}
        return lambda at: [
            (shape[d] - 1 - i if d in backwards else i) * sides[d][2] if d in sides else i
            for d, i in enumerate(at)
        ]

    def affine_condition(self, at):
        rng = self.rng
        first, last = rng.choice(at), at[-1]
        return rng.choice(
            [
                lambda: first >= rng.randint(1, 2),
                lambda: first + last < rng.randint(3, 6),
                lambda: (first + at[0]) % 3 != 1,
                lambda: last % 2 == 0,
                lambda: at[0] <= last,
            ]
        )()

    def condition(self, source, at):
        if self.rng.random() < 0.6:
            return self.affine_condition(at)
        return as_integer(source[at]) % 3 != 0

    def pointwise(self, source):
        return self.compute(source.shape, lambda at: source[at] * 2 + at[-1] - 3 * at[0])

    def duplicate(self, source):
        return hcl.compute(source.shape, lambda *at: source[at], self.name, source.dtype)

    def join(self, source):
        other = self.other(source)
        return self.compute(source.shape, lambda at: source[at] * 3 - other(at))

    def stencil(self, source):
        sides, shape = self.window(source)
        taps, origin = self.taps(sides), self.origin(sides, shape)
        return self.compute(
            shape, lambda at: weighted_sum(source[_moved(origin(at), tap)] for tap in taps)
        )

    def bordered_stencil(self, source):
        sides, _ = self.window(source)
        taps = [{dim: offset - 1 for dim, offset in tap.items()} for tap in self.taps(sides)]
        read = self.rng.choice([self.clamped, self.padded])
        return self.compute(
            source.shape,
            lambda at: weighted_sum(read(source, _moved(at, tap), sides) for tap in taps),
        )

    def clamped(self, source, at, dims):
        limits = enumerate(zip(at, source.shape, strict=True))
        return source[tuple(hcl.clamp(i, 0, n - 1) if d in dims else i for d, (i, n) in limits)]

    def padded(self, source, at, dims):
        inside = hcl.and_(*(hcl.and_(at[d] >= 0, at[d] < source.shape[d]) for d in dims))
        return hcl.select(inside, source[at], 7)

    def reduction(self, term, axes):
        rng, options = self.rng, {}
        if rng.random() < 0.12:
            tests = [lambda: axes[0] != 1, lambda: as_integer(term) % 3 != 0]
            options["where"] = rng.choice(tests)()
        if rng.random() < 0.15:
            return self.values.reducer()(as_integer(term), axis=axes, **options)
        if rng.random() < 0.25:
            dtype = self.values.dtype()
            extreme = rng.choice([hcl.max, hcl.min])
            return extreme(hcl.cast(dtype, term), axis=axes, dtype=dtype, **options)
        if rng.random() < 0.15:
            options["dtype"] = self.values.dtype()
        term = summable(term, options.get("dtype"))
        return hcl.sum(term * (1 + weighted_sum(axes)), axis=axes, **options)

    def convolution(self, source):
        sides, shape = self.window(source)
        if not sides:
            return self.contraction(source)
        taps = math.prod(n for n, _, _ in sides.values())
        is_padded = self.rng.random() < 0.25 and taps * math.prod(source.shape) <= MOST_LOADS
        origin = self.origin(sides, shape)

        def formula(at):
            axes = {dim: hcl.reduce_axis(0, n, f"r{dim}") for dim, (n, _, _) in sides.items()}
            offsets = {dim: axis * sides[dim][1] - is_padded for dim, axis in axes.items()}
            if is_padded:
                term = self.padded(source, _moved(at, offsets), sides)
            else:
                term = source[_moved(origin(at), offsets)]
            return self.reduction(term, list(axes.values()))

        return self.compute(source.shape if is_padded else shape, formula)

    def contraction(self, source):
        """Reduces a whole dimension: away, or as a matrix product does."""
        rng, dim, other = self.rng, self.any_dim(source), self.other(source)
        width = min(source.shape[dim], rng.randint(2, 3))
        is_product = len(source.shape) == 1 or rng.random() < 0.5
        start = int(source.shape[dim] > 2 and rng.random() < 0.2)

        def formula(at):
            k = hcl.reduce_axis(start, source.shape[dim], "k")
            if is_product:
                return self.reduction(source[_changed(at, dim, k)] * other(at), [k])
            along = (*at[:dim], k, *at[dim:])
            return self.reduction(source[along] + other(along), [k])

        rest = source.shape[:dim] + source.shape[dim + 1 :]
        return self.compute(_changed(source.shape, dim, width) if is_product else rest, formula)

    def upsample(self, source):
        dim = self.any_dim(source)
        extent = source.shape[dim]
        most = MOST_ELEMENTS * extent // math.prod(source.shape)
        size = max(min(2 * extent - 2, most, 9), 1)
        steps = self.rng.choice([[0], [0, 1]]) if extent > 1 else [0]
        return self.compute(
            _changed(source.shape, dim, size),
            lambda at: weighted_sum(source[_changed(at, dim, (at[dim] + n) // 2)] for n in steps),
        )

    def downsample(self, source):
        dim = self.any_dim(source)
        if source.shape[dim] < 4:
            return self.upsample(source)
        steps = self.rng.choice([[0], [1], [0, 1]])
        return self.compute(
            _changed(source.shape, dim, source.shape[dim] // 2),
            lambda at: weighted_sum(source[_changed(at, dim, 2 * at[dim] + n)] for n in steps),
        )

    def transpose(self, source):
        if len(source.shape) == 1:
            return self.compute(source.shape, lambda at: source[source.shape[0] - 1 - at[0]] + 1)
        order = list(range(len(source.shape)))
        first, second = self.rng.sample(order, 2)
        order[first], order[second] = second, first
        return self.compute(
            [source.shape[dim] for dim in order],
            lambda at: source[tuple(at[dim] for dim in order)] + 1,
        )

    def broadcast(self, source):
        if len(source.shape) > 2 or 2 * math.prod(source.shape) > MOST_ELEMENTS:
            return self.transpose(source)
        dim = self.rng.randint(0, len(source.shape))
        channels = min(3, MOST_ELEMENTS // math.prod(source.shape))
        return self.compute(
            (*source.shape[:dim], channels, *source.shape[dim:]),
            lambda at: source[at[:dim] + at[dim + 1 :]] * (at[dim] + 1),
        )

    def guarded(self, source):
        other = self.other(source)
        return self.compute(
            source.shape,
            lambda at: hcl.select(self.condition(source, at), source[at] + 1, other(at) * 2),
        )

    def gather(self, source):
        dim, other = self.any_dim(source), self.other(source)
        return self.compute(
            source.shape,
            lambda at: source[_changed(at, dim, position(other(at), source.shape[dim]))] + at[-1],
        )

    def update(self, source):
        """In place, from another tensor or from neighbours that may be updated already."""
        rng, other = self.rng, self.other(source)
        offsets = {dim: rng.choice([-1, 0, 1]) for dim in range(len(source.shape))}
        read = rng.choice([self.clamped, self.padded, None])

        def formula(*at):
            term = other(at) if read is None else read(source, _moved(at, offsets), offsets)
            return source[at] * rng.choice([1, 2]) + summable(term)

        hcl.update(source, formula, self.name)
        return source

    def guarded_update(self, source):
        other = self.other(source)

        def body(*at):
            with hcl.if_(self.condition(source, at)):
                source[at] = source[at] * 2 + summable(other(at))
            if self.rng.random() < 0.3:
                with hcl.else_():
                    source[at] = at[-1]

        hcl.mutate(source.shape, body, self.name)
        return source

    def scatter(self, source):
        rng = self.rng
        bins = hcl.compute((4,), lambda i: i, f"{self.name}_bins", "int32")
        by_data, adds = rng.random() < 0.5, rng.random() < 0.7

        def body(*at):
            place = position(source[at], 4) if by_data else (at[0] + at[-1]) % 4
            bins[place] = bins[place] + source[at] if adds else source[at]

        hcl.mutate(source.shape, body, self.name)
        return bins

    def nest(self, spans, body, at=(), is_triangular=False):
        """`for_` loops, of which the innermost may be bounded by the one around it."""
        if len(at) == len(spans):
            return body(at)
        low, high = spans[len(at)]
        if is_triangular and at and len(at) == len(spans) - 1:
            if self.rng.random() < 0.5:
                low = hcl.maximum(at[-1], low) if spans[-2][0] < low else at[-1]
            else:
                high = hcl.minimum(at[-1] + 1, high) if spans[-2][1] > high else at[-1] + 1
        names = {"name": f"n{len(at)}"} if at else {"tag": self.name}
        with hcl.for_(low, high, **names) as index:
            self.nest(spans, body, (*at, index), is_triangular)

    def recurrence(self, source):
        rng, other = self.rng, self.other(source)
        dims = [dim for dim, extent in enumerate(source.shape) if extent >= 3]
        taps = [{dim: rng.choice([-1, -1, 0, 1]) for dim in dims} for _ in range(rng.randint(1, 2))]
        spans = [
            (max(0, *(-tap.get(d, 0) for tap in taps)), n - max(0, *(t.get(d, 0) for t in taps)))
            for d, n in enumerate(source.shape)
        ]

        def body(at):
            terms = [source[_moved(at, tap)] for tap in taps]
            source[at] = weighted_sum([*terms, summable(other(at))])

        self.nest(spans, body, is_triangular=rng.random() < 0.35)
        return source

    def running_total(self, source):
        """An imperfect nest, whose scalar is carried along the last dimension."""
        rng, (*outer, extent) = self.rng, source.shape
        result = hcl.compute(source.shape, lambda *at: at[-1], f"{self.name}_totals")
        is_scan, scale = rng.random() < 0.5, rng.choice([1, 1, 2])
        is_triangular = rng.random() < 0.3

        def row(at):
            total, prefix = hcl.scalar(1, f"{self.name}_total"), at[: len(outer)]
            stop = hcl.minimum(at[-1] + 1, extent) if is_triangular else extent
            with hcl.for_(0, stop, name="along") as index:
                term = source[(*prefix, index)]
                total.v = total.v + term if scale == 1 else total.v * scale + term
                if is_scan:
                    result[(*prefix, index)] = total.v
            result[(*prefix, 0)] += total.v

        self.nest([(0, n) for n in outer or [3]], row)
        return result

    def row_passes(self, source):
        """An imperfect nest, which slides a window along each row and reads it elsewhere too."""
        rng, (sides, shape) = self.rng, self.window(source)
        origin, (*outer, extent) = self.origin(sides, shape), shape
        result = hcl.compute(tuple(shape), lambda *at: at[-1], f"{self.name}_rows", "int32")

        def add_window(at):
            taps = self.taps(sides)
            result[at] = weighted_sum([result[at], *(source[_moved(origin(at), t)] for t in taps)])

        def row(at):
            prefix = at[: len(outer)]
            for number, slides in enumerate(rng.sample([True, False, rng.random() < 0.5], 3)):
                if slides:
                    with hcl.for_(0, extent, name=f"along{number}") as index:
                        add_window((*prefix, index))
                else:
                    add_window((*prefix, rng.randrange(extent)))

        self.nest([(0, n) for n in outer or [2]], row)
        return result
