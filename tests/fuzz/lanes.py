"""Random loop bodies of the kinds that become vector code: masks, gathers and private tensors."""

import hcl
from tests.fuzz.values import as_integer


class Body:
    """Writes what one iteration of the lanes' loop does."""

    def __init__(self, rng, inputs, output, lane, row):
        self.rng, self.inputs, self.output, self.lane = rng, inputs, output, lane
        self.loops, self.private = [row], []
        self.rows, self.columns = output.shape

    def small(self, extent):
        choices = [self.rng.randrange(extent), *(loop % extent for loop in self.loops)]
        return self.rng.choice(
            [*choices, self.loops[-1] % extent, self.lane % extent][: self.rng.choice([3, 9])]
        )

    def read(self):
        rng, x = self.rng, self.lane
        if self.private and rng.random() < 0.4:
            return rng.choice(self.private)[self.small(4)]
        source, inner, shift = rng.choice(self.inputs), self.loops[-1], rng.randint(-3, 3)
        offset = as_integer(self.inputs[0][0, 0]) % 8
        column = rng.choice(
            [
                x,
                x,
                x + shift,
                x + inner,
                2 * x + inner,
                inner,
                40 - x,
                (x + shift) // 2,
                x + offset,
                as_integer(source[0, x]),
            ]
        )
        row = self.small(self.rows)
        if rng.random() < 0.3:
            return source[row, hcl.clamp(column, 0, self.columns - 1)]
        return hcl.select(hcl.and_(column >= 0, column < self.columns), source[row, column], 3)

    def value(self):
        a, b = self.read(), self.read()
        return self.rng.choice([a, a * b, a * b, a - b, hcl.abs(a) / 7, hcl.maximum(a, b)])

    def block(self, depth):
        known = len(self.private)
        for _ in range(self.rng.randint(1, 3 - min(depth, 1))):
            self.statement(depth)
        del self.private[known:]

    def statement(self, depth):
        rng, x, output = self.rng, self.lane, self.output
        match rng.choice(["store", "add", "add", "private"] + ["for", "for", "if"] * (depth < 2)):
            case "store" if rng.random() < 0.3:
                for k in range(2):
                    output[0, 2 * (x % (self.columns // 2)) + k] = self.value()
            case "store" if self.private:
                rng.choice(self.private)[self.small(4)] = self.value()
            case "store":
                output[self.small(self.rows), x] = self.value()
            case "add":
                output[rng.choice([0, self.loops[0]]), rng.choice([x, x, x, 0])] += self.value()
            case "private":
                source = rng.choice(self.inputs)
                self.private.append(
                    hcl.compute((4,), lambda k: source[k % self.rows, x], dtype=source.dtype)
                )
            case "for":
                with hcl.for_(rng.choice([0, 0, 1]), rng.choice([2, 4, 5])) as k:
                    self.loops.append(k)
                    self.block(depth + 1)
                    self.loops.pop()
            case "if":
                tests = [
                    x > rng.randint(0, 5),
                    x + self.loops[-1] < 30,
                    self.loops[-1] > 0,
                    self.read() > 0,
                ]
                with hcl.if_(hcl.and_(*rng.sample(tests, rng.randint(1, 2)))):
                    self.block(depth + 1)
