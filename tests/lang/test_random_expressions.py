"""Random programs against the oracle. HCL_RANDOM_PROGRAMS=500 makes a longer, fresh run."""

import math
import os
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import hcl
from hcl.ir import storage
from hcl.ir.types import parse_type
from hcl.support.options import changed_options
from tests.lang import oracle
from tests.lang.oracle import BOOL, INDEX, Format

LONG_RUN = int(os.environ.get("HCL_RANDOM_PROGRAMS", "0"))
STEPS = 24
# LLVM's time is quadratic in the width of a product.
WIDEST_PRODUCT = 2200


class Term(NamedTuple):
    text: str
    format: Format
    values: list


class Program:
    """Lines of Python over a grid of (y, x), each with the type and values that it must have."""

    def __init__(self, random):
        self.random = random
        self.shape = 4, random.choice([2, 3, 4, 8])
        self.is_wide = random.random() < 0.15
        points = list(np.ndindex(self.shape))
        self.size = len(points)
        self.inputs = [self._input(f"in{n}[y, x]") for n in range(4)]
        loops = [Term(name, INDEX, [Fraction(p[n]) for p in points]) for n, name in enumerate("yx")]
        self.terms, self.lines, self.used = [*self.inputs, *loops], {}, set()
        moves = [self.binary] * 6 + [self.cast] * 3 + [self.unary] * 2
        moves += [self.shift, self.select, self.logic, self.slice, self.bitcast, self.index]
        while len(self.lines) < STEPS:
            random.choice(moves)()
        self.outputs = [
            term
            for term in self.terms[-STEPS:]
            if term.text not in self.used or random.random() < 0.2
        ]

    def _format(self):
        random = self.random
        kind = random.choice(["int"] * 4 + ["fixed"] * 3 + ["float"])
        if kind == "float":
            return random.choice([oracle.FLOAT32, oracle.FLOAT64])
        spans = [(1, 3), (1, 16), (1, 40), (7, 9), (31, 33), (62, 66), (126, 130)]
        bits = random.randint(*random.choice(spans + [(131, 2047), (2047, 2047)] * self.is_wide))
        result = Format(kind, bits, random.random() < 0.6)
        if kind == "int":
            return result
        fracs = random.randint(0, min(random.choice([bits, bits, bits + 4, 255]), 255))
        rounding = random.choice([None, None, *oracle.ROUNDERS])
        return result._replace(fracs=fracs, rounding=rounding, saturates=random.random() < 0.3)

    def _integer(self, bits):
        random = self.random
        power = 1 << random.choice([bits - 1, random.randrange(bits)])
        choices = [random.randint(-4, 9), power + random.randint(-1, 1), random.getrandbits(bits)]
        return random.choice([*choices, random.getrandbits(bits) // power * power, -power])

    def _float(self):
        random = self.random
        scale = 2.0 ** random.choice(
            [0, -1, -3, random.randint(-70, 70), random.randint(-999, 900)]
        )
        special = random.choice([0.0, -0.0, math.inf, -math.inf, math.nan, 5e-324, 1e-45])
        return random.choice([special, *[self._integer(random.choice([5, 53])) * scale] * 5])

    def _input(self, text):
        t = self._format()
        if t.kind == "float":
            return Term(text, t, [oracle.convert(self._float(), t) for _ in range(self.size)])
        patterns = [self._integer(t.bits) for _ in range(self.size)]
        return Term(text, t, [oracle.from_pattern(pattern, t) for pattern in patterns])

    def _pick(self, *kinds):
        terms = [term for term in self.terms if not kinds or term.format.kind in kinds]
        term = self.random.choice(terms[-4:] if self.random.random() < 0.5 else terms)
        self.used.add(term.text)
        return term

    def _literal(self, number, beside=None):
        t = oracle.literal_format(number, beside)
        text = f"float('{number}')" if isinstance(number, float) else f"({number})"
        return Term(text, t, [oracle.convert(number, t)] * self.size)

    def _pair(self, *kinds):
        """Two operands, of which one at most is a Python number."""
        random, first = self.random, self._pick(*kinds)
        if random.random() < 0.7:
            return first, self._pick(*kinds)
        numbers = [True, *(self._integer(bits) for bits in (4, 4, 8, 32, 64, 130))]
        number = random.choice(numbers if kinds else [*numbers, self._float()])
        return random.sample([first, self._literal(number, first.format)], 2)

    def _add(self, text, t, function, *operands, unless=None):
        """Where the oracle finds a fault, a select on `unless` must keep it from happening."""
        values = [function(*point) for point in zip(*(o.values for o in operands), strict=True)]
        if None in values:
            assert unless is not None
            zero = f"hcl.cast(T('{t}'), 0)"
            text = f"hcl.select({unless}, {zero}, expect('{t}', {text}))"
            t, values = oracle.common_format(t, t), [value or Fraction(0) for value in values]
        name = f"t{len(self.lines)}"
        self.lines[name] = f"{name} = expect('{t}', {text})"
        self.terms.append(Term(name, t, values))

    def binary(self, op=None, pair=None):
        arithmetic = [*oracle.RING, *oracle.RING, "/", "//", "%", *oracle.BITWISE, *oracle.EXTREMES]
        op = op or self.random.choice([*arithmetic, *arithmetic, *oracle.COMPARISONS])
        a, b = pair or (self._pair("int", "index") if op in oracle.BITWISE else self._pair())
        if op in ("*", "/", "//", "%") and a.format.bits + b.format.bits > WIDEST_PRODUCT:
            op = "-"
        self._add(
            f"hcl.{op}({a.text}, {b.text})" if op.isalpha() else f"{a.text} {op} {b.text}",
            oracle.result_format(op, a.format, b.format),
            lambda x, y: oracle.binary(op, x, a.format, y, b.format),
            a,
            b,
            unless=f"{b.text} == 0",
        )

    def index(self):
        """Arithmetic on loop variables, which takes a path of its own through the compiler."""
        self.binary(self.random.choice(["-", "*", "//", "%", "&"]), self._pair("index"))
        self.binary(None, (self.terms[-1], self._literal(self.random.randint(-3, 8))))

    def shift(self):
        a = self._pick("int", "fixed", "index")
        counts = [self._literal(self.random.randint(0, n)) for n in (4, a.format.bits + 1)]
        count = self.random.choice([*counts, self._pick("int", "index"), self._pick("index")])
        self.binary(self.random.choice(["<<", ">>"]), (a, count))

    def cast(self):
        number = self.random.choice([self._integer(8), self._integer(70), self._float()])
        a = self._literal(number) if self.random.random() < 0.2 else self._pick()
        t = self.random.choice([*(self._format() for _ in range(5)), INDEX, self._pick().format])
        self._add(f"hcl.cast(T('{t}'), {a.text})", t, lambda x: oracle.convert(x, t), a)

    def bitcast(self):
        a = self._pick()
        source, t = a.format, self._format()._replace(bits=a.format.bits)
        if t.kind == "float" and t.bits not in (32, 64):
            t = Format("int", t.bits)
        # The bits of a NaN are the processor's choice.
        if all(x == x for x in a.values):
            text = f"hcl.bitcast({a.text}, T('{t}'))"
            self._add(text, t, lambda x: oracle.from_pattern(oracle.pattern_of(x, source), t), a)

    def unary(self):
        op = self.random.choice(["-", "~", "abs", "popcount", "reverse", "floor", "ceil", "sqrt"])
        a = self._pick("int", "fixed", "index") if op in ("~", "popcount", "reverse") else None
        a = a or self._pick()
        source = t = a.format
        if op == "sqrt":
            t = oracle.math_format(source)
        elif op == "abs" and t.signed and t.kind in ("int", "fixed"):
            t = Format(t.kind, t.bits + 1, True, t.fracs)
        elif op in ("floor", "ceil") and t.kind == "fixed":
            t = Format("fixed", max(t.bits, t.fracs + 1) + 1, t.signed, t.fracs)
        elif op == "reverse":
            source = t = oracle.tabled(t)

        def result(x):
            if op == "sqrt":
                x = oracle.convert(x, t)
                return oracle.convert(math.nan if x < 0 else math.sqrt(x), t)
            if op in ("floor", "ceil"):
                rounder = getattr(math, op)
                return oracle.whole_float(rounder, x) if t.kind == "float" else Fraction(rounder(x))
            if op in ("-", "abs"):
                return oracle.convert(-x if op == "-" else abs(x), t)
            pattern = oracle.pattern_of(x, source)
            if op == "popcount":
                return oracle.convert(pattern.bit_count(), t)
            mirrored = int(f"{pattern:0{t.bits}b}"[::-1], 2)
            return oracle.from_pattern(~pattern if op == "~" else mirrored, t)

        text = f"hcl.{op}({a.text})" if op.isalpha() else f"{op}{a.text}"
        self._add(f"{a.text}.reverse()" if op == "reverse" else text, t, result, a)

    def select(self):
        test, (a, b) = self._pick(), self._pair()
        t = oracle.common_format(a.format, b.format)
        text = f"hcl.select({test.text}, {a.text}, {b.text})"
        self._add(text, t, lambda c, x, y: oracle.convert(x if c else y, t), test, a, b)

    def logic(self):
        (a, b), (name, join) = self._pair(), self.random.choice([("and_", all), ("or_", any)])
        text = f"hcl.{name}({a.text}, hcl.not_({b.text}))"
        self._add(text, BOOL, lambda x, y: Fraction(join([x, not y])), a, b)

    def slice(self):
        random, a = self.random, self._pick("int", "fixed", "index")
        bits = a.format.bits
        form = random.choice(["constant", "bit", "window", "open"])
        ends = random.sample(range(bits + 1), 2)
        if form == "constant":
            start, width = self._literal(min(ends)), max(ends) - min(ends)
            text = f"{ends[0]}:{ends[1]}"
        else:
            start, width = self._pick("int", "index"), 1 if form == "bit" else max(ends)
            stop = {"bit": "", "window": f":{start.text} + {width}", "open": f":{width}"}[form]
            text = start.text + stop
        t = Format("int", width, False)
        if form == "open":
            # Whether the width is constant would depend on what the tracer can fold.
            if start.text.startswith("t"):
                return
            t = a.format

        def result(x, first):
            low, high = sorted((int(first), width if form == "open" else int(first) + width))
            if low < 0 or high > bits:
                return None
            return oracle.from_pattern(oracle.pattern_of(x, a.format) % 2**high >> low, t)

        last = bits if form == "open" else bits - width
        outside = f"hcl.or_({start.text} < 0, {start.text} > {last})"
        if any(0 <= first <= last for first in start.values):
            self._add(f"{a.text}[{text}]", t, result, a, start, unless=outside)

    def __repr__(self):
        inputs = [f"# {term.text}: {term.format}" for term in self.inputs]
        return "\n".join([f"# shape {self.shape}", *inputs, *self.lines.values()])


def to_type(spelling):
    return parse_type(str(spelling), declared=False)


def expect(spelling, value):
    assert str(value.dtype) == spelling
    return value


def schedule_of(program):
    hcl.init()
    terms = [*program.inputs, *program.outputs]
    tensors = [hcl.placeholder(program.shape, dtype=to_type(term.format)) for term in terms]

    def body(y, x):
        scope = {"hcl": hcl, "T": to_type, "expect": expect, "y": y, "x": x}
        scope |= {f"in{n}": tensors[n] for n in range(len(program.inputs))}
        for line in program.lines.values():
            exec(compile(line, line, "exec"), scope)
        for term, tensor in zip(program.outputs, tensors[len(program.inputs) :], strict=True):
            tensor[y, x] = scope[term.text]

    stage = hcl.mutate(program.shape, body)
    return hcl.create_schedule(tensors), stage


def raw_values(term):
    t = term.format
    return term.values if t.kind == "float" else [int(x * 2**t.fracs) for x in term.values]


def check(program, built, label):
    arrays = [hcl.asarray(np.ones(program.shape), param.dtype) for param in built.module.params]
    for term, array in zip(program.inputs, arrays, strict=False):
        array.cells[...] = storage.encode(raw_values(term), array.dtype).reshape(program.shape)
    built(*arrays)
    for term, array in zip(program.outputs, arrays[len(program.inputs) :], strict=True):
        results = storage.decode(array.cells, array.dtype)
        for at, (got, want) in enumerate(zip(results, raw_values(term), strict=True)):
            given = [raw_values(each)[at] for each in program.inputs]
            # Text tells the two zeros apart, and equates NaNs.
            assert repr(got) == repr(want), f"{term.text}[{at}] on {label}, from raw {given}"


@settings(
    max_examples=LONG_RUN or 20,
    derandomize=not LONG_RUN,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(st.randoms(use_true_random=True))
def test_types_and_values_match_the_oracle(random):
    program = Program(random)
    note(repr(program))
    schedule, stage = schedule_of(program)
    check(program, hcl.build(schedule, "interpreter"), "the interpreter")
    for is_vector in (False, True):
        if is_vector:
            schedule[stage].vectorize(stage.axis[1])
        for optimizes in (False, True):
            with changed_options(optimize=optimizes):
                built = hcl.build(schedule, "cpu")
            check(program, built, f"cpu, vector={is_vector}, optimised={optimizes}")
