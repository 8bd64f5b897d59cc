"""Random expressions against Python's integers and fractions.

The expected values know nothing of the widths of intermediate results: only a type that the program
names may change a value. HCL_RANDOM_PROGRAMS=500 makes a longer run with fresh seeds.
"""

import builtins
import math
import os
from fractions import Fraction
from functools import partial
from operator import lshift, rshift
from random import Random
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import hcl
from hcl.ir import storage
from hcl.ir.types import parse_type
from hcl.support.options import changed_options
from tests.emitted.cases import RUNNERS
from tests.lang import oracle
from tests.lang.oracle import BOOL, INDEX, Format

LONG_RUN = int(os.environ.get("HCL_RANDOM_PROGRAMS", "0"))
STEPS = 24
# LLVM's time is quadratic in the width of a product.
WIDEST_PRODUCT = 2200
SINGLE = np.finfo(np.float32)


class Term(NamedTuple):
    text: str
    # For a term whose type is not named, only the kind is known, and `bits` estimates its cost.
    format: Format
    values: list
    is_named: bool = True


class Program:
    """Lines of Python over a grid of (y, x), each with the values that it must have."""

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
        moves += [self.shift, self.power, self.traced_power, self.reduction, self.variable]
        while len(self.lines) < STEPS:
            random.choice(moves)()
        self.outputs = [
            self._output(term)
            for term in self.terms[-STEPS:]
            if term.text not in self.used or random.random() < 0.2
        ]

    def _output(self, term):
        """A type that shows the whole value with room to spare, or sometimes only its low bits."""
        if term.is_named or term.format.kind == "float":
            return term
        fracs = max(x.denominator.bit_length() - 1 for x in term.values)
        bits = int(max(map(abs, term.values))).bit_length() + fracs + self.random.randint(2, 40)
        if self.random.random() < 0.3:
            bits = self.random.choice([8, 16, 32, 40])
        t = Format(term.format.kind.replace("index", "int"), bits, True, fracs)
        return Term(term.text, t, [oracle.convert(x, t) for x in term.values])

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

    def _named(self, *kinds):
        """An operand with a known type, as operations on bits need."""
        term = self._pick()
        if term.is_named and (not kinds or term.format.kind in kinds):
            return term
        formats = iter(self._format, None)
        self.cast(term, next(t for t in formats if not kinds or t.kind in kinds))
        return self.terms[-1]

    def _literal(self, number, beside=None):
        if not isinstance(number, float):
            t = Format("int", max(int(number).bit_length() + 1, 32))
            is_single = beside == oracle.FLOAT32 and abs(number) > float(SINGLE.max)
            t = oracle.FLOAT64 if is_single else t
            return Term(f"({number})", t, [oracle.convert(number, t)] * self.size, False)
        leaves_range = math.isfinite(number) and number
        leaves_range = leaves_range and not float(SINGLE.tiny) <= abs(number) <= float(SINGLE.max)
        t = oracle.FLOAT32 if beside == oracle.FLOAT32 and not leaves_range else oracle.FLOAT64
        return Term(f"float('{number}')", t, [oracle.convert(number, t)] * self.size, False)

    def _pair(self, *kinds):
        """Two operands, of which one at most is a Python number."""
        random, first = self.random, self._pick(*kinds)
        if random.random() < 0.7:
            return first, self._pick(*kinds)
        numbers = [True, *(self._integer(bits) for bits in (4, 4, 8, 32, 64, 130))]
        number = random.choice(numbers if kinds else [*numbers, self._float()])
        return random.sample([first, self._literal(number, first.format)], 2)

    def _add(self, text, t, function, *operands, unless=None, is_named=False):
        """Where the oracle finds a fault, a select on `unless` must keep it from happening."""
        values = [function(*point) for point in zip(*(o.values for o in operands), strict=True)]
        if None in values:
            assert unless is not None
            text, is_named = f"hcl.select({unless}, False, {text})", False
            values = [value or Fraction(0) for value in values]
        name = f"t{len(self.lines)}"
        self.lines[name] = f"{name} = {text}"
        self.terms.append(Term(name, t, values, is_named or t.kind == "float"))

    def binary(self, op=None, pair=None):
        arithmetic = [*oracle.RING, *oracle.RING, "/", "//", "%", *oracle.BITWISE, *oracle.EXTREMES]
        op = op or self.random.choice([*arithmetic, *arithmetic, *oracle.COMPARISONS])
        a, b = pair or (self._pair("int", "index") if op in oracle.BITWISE else self._pair())
        t, fracs = mixed(a.format, b.format), 0
        if op == "/" and t.kind == "fixed":
            # The manual gives the precision of this quotient in terms of the operands' types.
            a, b = self._named("int", "fixed"), self._named("int", "fixed")
            t = mixed(a.format, b.format)
            fracs = max(a.format.fracs + b.format.bits - b.format.fracs, 0) * (t.kind == "fixed")
        if op in ("*", "/", "//", "%") and t.kind != "float":
            t = t._replace(bits=a.format.bits + b.format.bits)
            op = "-" if t.bits > WIDEST_PRODUCT else op
        text = f"hcl.{op}({a.text}, {b.text})" if op.isalpha() else f"{a.text} {op} {b.text}"
        if op in oracle.COMPARISONS or t.kind != "float":
            t = BOOL if op in oracle.COMPARISONS else t
            function = partial(oracle.exact_binary, op, fracs=fracs)
            self._add(text, t, function, a, b, unless=f"{b.text} == 0")
            return
        if op in oracle.EXTREMES:
            text, t = f"hcl.cast('float64', {text})", oracle.FLOAT64
        self._add(text, t, partial(oracle.float_binary, op, t=t), a, b)

    def index(self):
        """Arithmetic on loop variables, which takes a path of its own through the compiler."""
        self.binary(self.random.choice(["-", "*", "//", "%", "&"]), self._pair("index"))
        self.binary(None, (self.terms[-1], self._literal(self.random.randint(-3, 8))))

    def shift(self):
        random, form = self.random, self.random.choice(["right", "wrapping", "hash", "exact"])
        kinds = ["int", "index"] + ["fixed"] * (form != "hash")
        a = self._pick(*kinds) if form == "exact" else self._named(*kinds)
        t, n = a.format, random.randrange(a.format.bits)
        count = random.choice([self._literal(n), self._pick("int", "index"), self._pick("index")])

        def shifted(x, places, direction):
            places = int(places) if 0 <= places < t.bits else t.bits
            return oracle.from_pattern(direction(int(x * 2**t.fracs), places), t)

        if form == "exact":
            text, wider = f"({a.text} << ({count.text} & 31)) + 0", t._replace(bits=t.bits + 32)
            self._add(text, mixed(wider, BOOL), lambda x, k: x * 2 ** (int(k) & 31), a, count)
        elif form == "right":
            self._add(f"{a.text} >> {count.text}", t, partial(shifted, direction=rshift), a, count)
        elif t.saturates or t.kind == "index":
            return
        elif form == "wrapping":
            text = f"hcl.cast(T('{t}'), {a.text} << {count.text})"
            self._add(text, t, partial(shifted, direction=lshift), a, count, is_named=True)
        else:
            text = f"hcl.cast(T('{t}'), ({a.text} ^ ({a.text} << {n})) >> 1)"
            self._add(text, t, lambda x: Fraction((int(x) ^ int(shifted(x, n, lshift))) >> 1), a)

    def power(self):
        a, exponent = self._pick("int", "fixed", "index"), self.random.choice([0, 1, 2, 2, 3, 5])
        if (bits := a.format.bits * exponent) < WIDEST_PRODUCT:
            t = Format("fixed" if a.format.kind == "fixed" and exponent else "int", bits + 1)
            self._add(f"{a.text} ** {exponent} + y * 0", t, lambda x: x**exponent, a)

    def traced_power(self):
        """It is a Float(64) until it reaches an integer type that is wider than that."""
        a, b, n = (self._pick("int", "index") for _ in range(3))
        t = Format("int", self.random.choice([54, 64, 100]), self.random.random() < 0.5)
        if max(a.format.bits, b.format.bits) < 200:
            text = f"hcl.cast(T('{t}'), {a.text} ** ({n.text} & 7) - {b.text})"

            def result(x, y, k):
                return oracle.convert(x ** (int(k) & 7) - y, t)

            self._add(text, t, result, a, b, n, is_named=True)

    def variable(self):
        """A scalar with no dtype, which may wrap only where all its operands fit Int(32)."""
        a = self._pick()
        if a.format.bits < 500 and a.format.fracs < 50:
            b = self._named("fixed")
            if a.format.kind != "float" and 0 < b.format.fracs < 50 and b.format.bits < 500:
                self.binary("+", (a, b))
                name = self.terms[-1].text
                self.lines[name] += f"; {name} = hcl.scalar({name}).v"

    def reduction(self):
        """Over a row of two inputs."""
        a, b = self.random.choices(self.inputs, k=2)
        name, op = self.random.choice(["sum", "sum", "max", "min"]), self.random.choice("+-*")
        t, width = mixed(a.format, b.format), self.shape[1]
        if t.kind == "float" or a.format.bits + b.format.bits > WIDEST_PRODUCT:
            return
        terms = list(map(oracle.RING[op], a.values, b.values))
        fold = getattr(builtins, name)
        rows = [fold(terms[at - at % width :][:width]) for at in range(self.size)]
        text = f"hcl.{name}({a.text} {op} {b.text}, r)".replace("x]", "r]")
        self._add(text, t._replace(bits=2 * t.bits), Fraction, Term("", t, rows))

    def cast(self, a=None, t=None):
        number = self.random.choice([self._integer(8), self._integer(70), self._float()])
        a = a or (self._literal(number) if self.random.random() < 0.2 else self._pick())
        t = t or self.random.choice([*(self._format() for _ in range(5)), INDEX])
        text = f"hcl.cast(T('{t}'), {a.text})"
        self._add(text, t, lambda x: oracle.convert(x, t), a, is_named=True)

    def bitcast(self):
        a = self._named()
        source, t = a.format, self._format()._replace(bits=a.format.bits)
        if t.kind == "float" and t.bits not in (32, 64):
            t = Format("int", t.bits)

        def result(x):
            return oracle.from_pattern(oracle.pattern_of(x, source), t)

        # The bits of a NaN are the processor's choice.
        if all(x == x for x in a.values):
            self._add(f"hcl.bitcast({a.text}, T('{t}'))", t, result, a, is_named=True)

    def unary(self):
        op = self.random.choice(["-", "~", "abs", "popcount", "reverse", "floor", "ceil", "sqrt"])
        if op in ("~", "popcount", "reverse", "sqrt"):
            a = self._named("float") if op == "sqrt" else self._named("int", "fixed")
        else:
            a = self._pick()
        t = a.format

        def result(x):
            if op == "sqrt":
                return oracle.convert(math.nan if x < 0 else math.sqrt(x), t)
            if op in ("floor", "ceil"):
                rounder = getattr(math, op)
                return oracle.whole_float(rounder, x) if t.kind == "float" else Fraction(rounder(x))
            if op in ("-", "abs"):
                return -x if op == "-" else abs(x)
            pattern = oracle.pattern_of(x, t)
            if op == "popcount":
                return Fraction(pattern.bit_count())
            mirrored = int(f"{pattern:0{t.bits}b}"[::-1], 2)
            return oracle.from_pattern(~pattern if op == "~" else mirrored, t)

        text = f"hcl.{op}({a.text})" if op.isalpha() else f"{op}{a.text}"
        text = f"{a.text}.reverse()" if op == "reverse" else text
        if op == "popcount" and t.kind == "fixed":
            text += " + hcl.cast('fixed2_1', 0)"
        self._add(text, t, result, a)

    def select(self):
        test, (a, b) = self._pick(), self._pair()
        t, text = mixed(a.format, b.format), f"hcl.select({test.text}, {a.text}, {b.text})"
        if t.kind == "float":
            text, t = f"hcl.cast('float64', {text})", oracle.FLOAT64
        keep = partial(oracle.convert, t=t) if t.kind == "float" else Fraction
        self._add(text, t, lambda c, x, y: keep(x if c else y), test, a, b)

    def logic(self):
        (a, b), (name, join) = self._pair(), self.random.choice([("and_", all), ("or_", any)])
        text = f"hcl.{name}({a.text}, hcl.not_({b.text}))"
        self._add(text, BOOL, lambda x, y: Fraction(join([x, not y])), a, b, is_named=True)

    def slice(self):
        random, a = self.random, self._named("int", "fixed", "index")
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


def mixed(a, b):
    """The kind of a result, and for a float the type to which it is rounded."""
    if floats := [t for t in (a, b) if t.kind == "float"]:
        return max(floats)
    kind = "fixed" if "fixed" in (a.kind, b.kind) else a.kind if a.kind == b.kind else "int"
    return Format(kind, max(a.bits, b.bits) + max(a.fracs, b.fracs))


def schedule_of(program):
    hcl.init()
    terms = [*program.inputs, *program.outputs]
    tensors = [hcl.placeholder(program.shape, dtype=to_type(term.format)) for term in terms]

    def body(y, x):
        scope = {
            "hcl": hcl,
            "T": to_type,
            "y": y,
            "x": x,
            "r": hcl.reduce_axis(0, program.shape[1]),
        }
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
def test_values_are_those_of_exact_arithmetic(random):
    program = Program(random)
    note(repr(program))
    schedule, stage = schedule_of(program)
    check(program, hcl.build(schedule, "interpreter"), "the interpreter")
    for target in ("fpga-sim", "npu-sim"):
        check(program, hcl.build(schedule, target), target)
    for is_vector in (False, True):
        if is_vector:
            schedule[stage].vectorize(stage.axis[1])
        for optimizes in (False, True):
            with changed_options(optimize=optimizes):
                built = hcl.build(schedule, "cpu")
            check(program, built, f"cpu, vector={is_vector}, optimised={optimizes}")


@pytest.mark.parametrize("target", ["vhls", "mlir"])
def test_emitted_code_gives_the_same_values(target):
    drawn = (Program(Random(seed)) for seed in range(LONG_RUN or 8))
    programs = [each for each in drawn if not each.is_wide]
    runner = RUNNERS[target]([hcl.lower(schedule_of(each)[0]) for each in programs])
    for at, program in enumerate(programs):
        terms = [*program.inputs, *program.outputs]
        cells = [storage.encode(raw_values(term), to_type(term.format)) for term in terms]
        for output in cells[len(program.inputs) :]:
            output[...] = np.zeros_like(output)
        for term, got in zip(terms, runner.run_cells(at, cells).raw, strict=True):
            assert repr(got) == repr(raw_values(term)), f"{term.text} of\n{program}"
