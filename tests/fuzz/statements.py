"""Random imperative statements: lookups, guards, exits and bounds that depend on data."""

import hcl
from tests.fuzz.values import as_integer

_DEEPEST = 3


class Writer:
    """Reads `tensors` and writes `results`, which hold no floats, since sums would round."""

    def __init__(self, rng, tensors, results):
        self.rng, self.tensors, self.results = rng, tensors, results

    def index(self, extent, rank, loops, cells):
        rng = self.rng
        i, j = (rng.choice(loops or [0]) for _ in range(2))
        # Each lookup holds less than one other on average, or expressions would have no end.
        if rng.random() < min(0.25, 0.8 / rank):
            return hcl.cast(hcl.Index(), (as_integer(self.element(loops, cells)) & 255) % extent)
        if not loops:
            return rng.randrange(extent)
        plain = rng.choice([i, i, i, i + 1, i - 1, 2 * i, i + j, 5 - i, (i + 1) // 2, 3 * i + j])
        if 0 <= plain.raw_span[0] <= plain.raw_span[1] < extent:
            return plain
        return rng.choice([hcl.clamp(plain, 0, extent - 1), abs(plain) % extent])

    def place(self, tensor, loops, cells):
        return tuple(self.index(n, len(tensor.shape), loops, cells) for n in tensor.shape)

    def element(self, loops, cells):
        if cells and self.rng.random() < 0.3:
            return self.rng.choice(cells).v
        tensor = self.rng.choice(self.tensors)
        return tensor[self.place(tensor, loops, cells)]

    def condition(self, loops, cells):
        if loops and self.rng.random() < 0.5:
            return self.rng.choice(loops) + self.rng.choice([0, *loops]) < self.rng.randint(1, 5)
        return self.element(loops, cells) > self.rng.randint(-50, 50)

    def value(self, loops, cells):
        a, b = (self.element(loops, cells) for _ in range(2))
        return self.rng.choice(
            [a, a * b, a - 3 * b, hcl.select(self.condition(loops, cells), a, b)]
        )

    def block(self, loops=(), cells=(), depth=0):
        rng = self.rng
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            kinds = (
                ["store"] * depth + ["add", "cell"] * bool(depth) + ["print"] * (rng.random() < 0.1)
            )
            kinds += ["for", "for", "for", "if", "while"][: 5 * (depth < _DEEPEST)]
            kind, result = rng.choice(kinds), rng.choice(self.results)
            if kind == "cell":
                cells = (*cells, hcl.scalar(self.value(loops, cells)))
                self.block(loops, cells, depth)
            elif kind == "print":
                hcl.print(self.element(loops, cells))
            elif kind in ("store", "add"):
                is_cell = cells and rng.random() < 0.3
                target = rng.choice(cells) if is_cell else result
                at = self.place(target, loops, cells) if not is_cell else 0
                target[at] = self.value(loops, cells) + (target[at] if kind == "add" else 0)
            else:
                getattr(self, f"{kind}_")(loops, cells, depth + 1)

    def for_(self, loops, cells, depth):
        rng = self.rng
        stops = [rng.randint(1, 6)] * 4 + [as_integer(self.element(loops, cells)) & 3, *loops[-1:]]
        with hcl.for_(rng.choice([0, 0, 0, 1]), rng.choice(stops)) as i:
            self.block((*loops, i), cells, depth)
            if rng.random() < 0.08:
                with hcl.if_(self.condition((*loops, i), cells)):
                    hcl.break_()

    def if_(self, loops, cells, depth):
        with hcl.if_(self.condition(loops, cells)):
            self.block(loops, cells, depth)
        if self.rng.random() < 0.4:
            with hcl.else_():
                self.block(loops, cells, depth)

    def while_(self, loops, cells, depth):
        left = hcl.scalar(3)
        with hcl.while_(hcl.and_(left.v > 0, self.condition(loops, cells))):
            left.v -= 1
            self.block(loops, cells, depth)
