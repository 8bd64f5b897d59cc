"""Random types, operators and reducers, with results that every target must give to the bit."""

import hcl
from hcl.ir.types import ROUNDINGS, is_integer

# Which kinds of type a program's tensors have.
_THEMES = {
    ("plain",): 30,
    ("plain", "integer", "integer"): 25,
    ("fixed",): 14,
    ("float",): 14,
    ("plain", "integer", "fixed", "float"): 17,
}
_WIDTHS = {(1, 7): 3, (8, 8): 4, (9, 31): 8, (16, 16): 3, (33, 63): 4, (64, 64): 3, (65, 140): 2}
_WIDTHS[141, 600] = 0.15
_FUNCTIONS = ("exp", "log", "log2", "log10", "sqrt", "sin", "cos", "tan", "tanh", "erf", "sigmoid")


def as_integer(value):
    return value if is_integer(value.dtype) else hcl.cast(hcl.Int(32), value)


def position(value, extent):
    return hcl.cast(hcl.Index(), (as_integer(value) & 63) % extent)


def summable(term, dtype=None):
    """Where the sum is a float, so few bits of the term that no order of adding rounds."""
    floats = [each for each in (term.dtype, dtype) if isinstance(each, hcl.Float)]
    return hcl.cast(floats[0], hcl.cast(hcl.Fixed(10, 2), term)) if floats else term


def _clipped_sum(value, total):
    with hcl.if_(total > 100):
        hcl.return_(value)
    hcl.return_(total + value)


class Values:
    def __init__(self, rng):
        self.rng = rng
        self.kinds = rng.choices(list(_THEMES), list(_THEMES.values()))[0]
        self.twist_share = rng.choice([0, 0.2, 0.5])

    def dtype(self, kind=None):
        rng = self.rng
        kind = kind or rng.choice(self.kinds)
        if kind == "plain":
            return rng.choice([hcl.Int(32)] * 8 + [hcl.Int(16), hcl.UInt(8)])
        if kind == "float":
            return hcl.Float(rng.choice([32, 32, 64]))
        bits = rng.randint(*rng.choices(list(_WIDTHS), list(_WIDTHS.values()))[0])
        if kind == "integer":
            return rng.choice([hcl.Int, hcl.Int, hcl.UInt])(bits)
        fracs = rng.randint(0, min(rng.choice([bits // 3, bits // 2, bits + 2]), 70))
        rounding = rng.choice([None] * 5 + list(ROUNDINGS))
        overflow = rng.choice(["wrap"] * 4 + ["saturate"])
        return rng.choice([hcl.Fixed, hcl.Fixed, hcl.UFixed])(bits, fracs, rounding, overflow)

    def any_dtype(self):
        return self.dtype(self.rng.choice(["integer", "integer", "fixed", "float"]))

    def reducer(self):
        """Of integers. Some commute, and some must keep their order."""
        init, step = self.rng.choice(
            [
                (0, lambda value, total: total ^ value),
                (0, lambda value, total: value | total),
                (-1, lambda value, total: total & (value | 85)),
                (1, lambda value, total: total * (value | 1)),
                (5, lambda value, total: total - value),
                (0, lambda value, total: total * 3 + value),
                (0, lambda value, total: hcl.select(value > total, value, total)),
                (0, _clipped_sum),
            ]
        )
        return hcl.reducer(init, step, self.dtype(self.rng.choice(["plain", "integer"])))

    def now_and_then_twisted(self, value, index):
        return self.twisted(value, index) if self.rng.random() < self.twist_share else value

    def twisted(self, value, other):
        """Mostly added to the value, so that an operator which loses bits hides no wrong read."""
        rng, result = self.rng, value
        for _ in range(rng.choice([1, 1, 2, 3])):
            operators = [self.arithmetic, self.choice, self.conversion, self.bits, self.math]
            result = rng.choices(operators, [4, 3, 3, 4, 2])[0](result, other)
            if result.dtype.bits > 200:
                result = hcl.cast(self.any_dtype(), result)
        return result if rng.random() < 0.25 else value * 2 + result

    def one_of(self, *forms):
        return self.rng.choice(forms)()

    def arithmetic(self, a, b):
        constant = self.rng.choice([2, 3, 7, 8, -5, 255, 0.375, 1 << 40])
        divisor = self.one_of(lambda: constant, lambda: hcl.select(b == 0, 3, b))
        return self.one_of(
            *(lambda: a / divisor, lambda: a // divisor, lambda: a % divisor),
            *(lambda: a * b, lambda: a * a, lambda: b - a, lambda: a * constant, lambda: -a),
            *(lambda: hcl.abs(a), lambda: hcl.floor(a), lambda: hcl.ceil(a), lambda: a**2),
        )

    def choice(self, a, b):
        return self.one_of(
            *(lambda: hcl.minimum(a, b), lambda: hcl.maximum(a, 0), lambda: hcl.clamp(a, -9, 40)),
            lambda: hcl.select(a > b, a, b + 1),
            lambda: hcl.select(hcl.or_(a <= 3, hcl.not_(b)), b, a),
            lambda: hcl.select(hcl.and_(b != 0, a / b >= 2), a, 1),
            *(lambda: a < b, lambda: a == b),
        )

    def conversion(self, a, _):
        if self.rng.random() < 0.75:
            return hcl.cast(self.any_dtype(), a)
        if isinstance(a.dtype, hcl.Float):
            # The bits of a NaN are the processor's choice.
            return hcl.bitcast(hcl.select(a == a, a, 1.0), hcl.UInt(a.dtype.bits))
        bits = a.dtype.bits
        floats = [hcl.Float(bits)] * 3 if bits in (32, 64) else []
        return hcl.bitcast(a, self.rng.choice([hcl.Int(bits), hcl.UFixed(bits, 2), *floats]))

    def bits(self, a, b):
        rng = self.rng
        if isinstance(a.dtype, (hcl.Float, hcl.Index)):
            a = hcl.cast(self.dtype("integer"), a)
        width, whole, other = a.dtype.bits, as_integer(a), as_integer(b)
        low, high = sorted(rng.sample(range(width + 1), 2))
        count = self.one_of(lambda: low, lambda: other, lambda: other & 3)
        start = position(b, width - (high - low) + 1)
        return self.one_of(
            *(
                lambda: hcl.cast(a.dtype, a << count),
                lambda: a >> count,
                lambda: ~a,
                lambda: (a << low) + 1,
            ),
            *(lambda: whole & other, lambda: whole | 21, lambda: whole ^ other),
            *(lambda: a[low:high], lambda: a[start], lambda: a[start : start + (high - low)]),
            *(lambda: a.reverse(), lambda: hcl.popcount(a)),
        )

    def math(self, a, _):
        """Libraries differ in the last bit, so there are few arguments, and results are rounded."""
        x = hcl.cast(self.dtype("float"), hcl.cast(hcl.Fixed(7, 4), a))
        name = self.rng.choice([*_FUNCTIONS, "power"])
        result = hcl.power(hcl.abs(x), 1.5) if name == "power" else getattr(hcl, name)(x)
        return hcl.cast(hcl.Fixed(16, 6, "nearest"), result)
