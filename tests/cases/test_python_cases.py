"""Traced Python gives what plain Python would, or is refused with the spelling to use.

Each program is a few lines over the tensors A and B. The reference is Python itself: the same lines
with `if`, `for` and `while` in place of hcl's blocks, run on lists. No program has a source file.
"""

import ast
import random
import re
import subprocess
import sys
from collections import deque
from textwrap import indent
from types import SimpleNamespace

import numpy as np
import pytest

import hcl
from tests.lang.kernels import final_values, raises_here, result, trace

DATA = [[3, 1, 4, 1, 5, 9], [-2, 0, 1, 2, 0, -7], [0, 2, 2, 0, 1, 3]]
HELPERS = {"np": np, "deque": deque, "NS": SimpleNamespace, "__name__": "program"}
PLAIN_HCL = SimpleNamespace(
    scalar=lambda value, name=None: SimpleNamespace(v=value),
    mutate=lambda shape, body: [body(i) for i in range(*shape)],
    def_=lambda: lambda function: function,
    select=lambda condition, a, b: a if condition else b,
)
PLAIN_SPELLINGS = {
    r"with hcl\.(if|elif|while)_\((.*)\):$": r"\1 \2:",
    r"with hcl\.else_\(\):$": "else:",
    r"with hcl\.for_\((.*)\) as (\w+):$": r"for \2 in range(\1):",
    r"hcl\.break_\(\)": "break",
    r"hcl\.return_": "return ",
}


def as_function(lines):
    return f"def kernel(A, B):\n{indent(lines, ' ')}"


def in_python(lines, data):
    for traced, plain in PLAIN_SPELLINGS.items():
        lines = re.sub(traced, plain, lines, flags=re.MULTILINE)
    exec(as_function(lines), names := {**HELPERS, "hcl": PLAIN_HCL})
    names["kernel"](*(lists := [list(data), [0] * len(data)]))
    return lists


def traced(lines, where):
    """At a prompt and in a notebook, each statement is compiled on its own."""
    A, B = hcl.placeholder((6,), "A"), hcl.placeholder((6,), "B")
    names = {**HELPERS, "hcl": hcl, "A": A, "B": B}
    if where == "function":
        exec(as_function(lines), names)
        return hcl.create_schedule([A, B], names["kernel"])
    body = ast.parse(lines).body
    for cell in [body] if where == "script" else [[each] for each in body]:
        exec(compile(ast.Module(cell, []), "<stdin>", "exec"), names)
    return hcl.create_schedule([A, B])


def check(lines, schedule, target="interpreter"):
    f = hcl.build(schedule, target)
    for data in DATA:
        f(*(arrays := [np.int32(data), np.zeros(6, np.int32)]))
        assert [each.tolist() for each in arrays] == in_python(lines, data), lines


def programs(text):
    return [each.strip() for each in text.split("\n\n")]


BUMP = "@hcl.def_()\ndef bump(T):\n T[0] += 1\n return T[0]\n"
PEEK = "@hcl.def_()\ndef peek(T):\n return T[0] + T[1]\n"
PUT = "@hcl.def_()\ndef put(T, x):\n T[0] = x\n"

ACCEPTED = programs(f"""
t = A[0]; A[1] = 7; B[0] = t

t = hcl.scalar(A[0]); A[0] = A[1]; A[1] = t.v

A[0], B[0] = B[1], A[1]

t = A[0]
with hcl.for_(0, 6) as i:
 A[i] = t

with hcl.for_(0, 5) as k:
 pivot = A[k]
 with hcl.for_(k + 1, 6) as j:
  A[j] -= pivot

with hcl.for_(0, 6) as k:
 pivot = A[k]
 with hcl.for_(0, 6) as j:
  with hcl.if_(j != k):
   A[j] += pivot

t = A[5]
with hcl.for_(0, 6) as i:
 A[i] = t + i

t = A[0]
with hcl.for_(5, -1, -1) as i:
 A[i] += t

t = A[1]
with hcl.for_(0, 6, 2) as i:
 A[i] += t

x = A[0]
with hcl.if_(x > 2):
 A[0] = 2
with hcl.elif_(x < 0):
 A[0] = -x
with hcl.else_():
 B[0] = x

t = A[0]
with hcl.for_(1, 6) as i:
 with hcl.if_(A[i] > t):
  A[0] = i
  hcl.break_()
 B[i] = t

j = hcl.scalar(A[3])
t = A[j.v]; A[j.v + 1] = 0; B[0] = t

n = hcl.scalar(0)
with hcl.while_(n.v < A[4]):
 n.v += 1; B[0] += n.v

limit = A[4]; n = hcl.scalar(0)
with hcl.while_(n.v < limit):
 n.v += 1; A[0] += 1

with hcl.if_(A[0] > 0):
 t = A[1]; B[0] = t
with hcl.else_():
 t = A[2]; B[0] = t
t = 5; B[1] = t

for k in range(3):
 with hcl.for_(0, 3) as i:
  t = A[i] * k
  t = t + 1
  for m in range(2):
   t += m
  B[i] += t

taps = [0] * 3
with hcl.for_(0, 4) as i:
 for k in range(len(taps)):
  taps[k] = A[i + k]
 B[i] = sum(taps)

p = NS(t=0, gain=3)
with hcl.for_(0, 6) as i:
 p.t = A[i] * p.gain
 B[i] = p.t

count, labels = 0, []
for k in range(3):
 with hcl.if_(A[k] > 0):
  count += 1
  labels.append(f"s{{count}}" + "%d" % count)
  B[k] = 1

n = 2
with hcl.if_(A[0] > 0):
 n = 2
B[0] = n

for k in range(3):
 with hcl.if_(A[k] > 0):
  if k == 1:
   continue
  B[k] = 1

with hcl.if_(A[0] > 0):
 for k in range(6):
  if k == 2:
   break
  B[k] = 1

{BUMP}B[0] = A[0] + bump(A) * 10 + bump(A) * 100 + A[0]

{BUMP}y = bump(A); B[1] = 4; B[0] = y

{BUMP}t = A[1]; hcl.scalar(bump(A)); hcl.scalar(bump(A)); B[0] = t

{BUMP}with hcl.while_(bump(A) < 5):
 B[0] += 1

{BUMP}{PUT}put(B, bump(A)); put(A, A[0] + B[0])

{PEEK}peek(A); t = peek(A); B[0] = t; B[1] = t

@hcl.def_()
def take(T):
 t = T[0]
 with hcl.if_(t > 0):
  T[0] = 0
  hcl.return_(1)
 return t
B[0] = take(A)
""")

ACCEPTED += programs("""
n = 0
with hcl.for_(0, 3) as i:
 t = hcl.scalar(A[i], f"t{n}"); n += 1; B[i] = t.v

n = [0]
def fresh():
 n[0] += 1
 return "t" + str(n[0])
with hcl.for_(0, 3) as i:
 t = hcl.scalar(A[i], fresh()); B[i] = t.v
t = hcl.scalar(A[0], fresh()); B[4] = t.v

class N:
 n = 0
 def __call__(self):
  self.n += 1
  return f"t{self.n}"
namer = N()
with hcl.for_(0, 6) as i:
 B[i] = hcl.scalar(A[i], namer()).v
hcl.mutate((6,), lambda i: B.__setitem__(i, hcl.scalar(A[i], namer()).v))
B[0] = hcl.scalar(A[0], namer()).v

ids = [0]
def uid():
 ids[0] += 1
 return ids[0]
def body(i):
 B[i] = hcl.scalar(A[i], "t%d" % uid()).v
hcl.mutate((6,), lambda i: body(i))
with hcl.for_(0, 6) as i:
 body(i)
B[0] = hcl.scalar(1, "t_{}_{:02d}".format(uid(), uid())).v
B[0] = hcl.scalar(1, "t%s_%02d" % (uid(), uid())).v

class PE:
 def __init__(self): self.x = None
 def load(self, x): self.x = x
pes = [PE(), PE()]
with hcl.for_(0, 6) as i:
 for pe in pes: pe.load(A[i])
 B[i] = pes[0].x + pes[1].x

s = set()
with hcl.for_(0, 6) as i:
 s.add("a"); B[i] = 1

terms = []
with hcl.for_(0, 3) as i:
 terms.clear()
 for k in range(2):
  terms.append(A[i + k])
 B[i] = sum(terms)

x = 1
with hcl.if_(1):
 x = 2
B[0] = x

x = 1
with hcl.if_(False):
 B[1] = 1
with hcl.else_():
 x = 2
B[0] = x

with hcl.for_(0, 2) as s:
 half = 1 << s
 with hcl.for_(0, 2) as i:
  a = i; b = a + half
  t = hcl.scalar(A[b]); u = A[a]
  A[b] = u - t.v
  A[a] = u + t.v

with hcl.for_(0, 4) as i:
 u = A[i]
 A[i ^ 1] = u + 1
 B[i] = u

h = hcl.scalar(2); half = h.v
with hcl.for_(0, half) as i:
 t = hcl.scalar(A[i + half]); u = A[i]
 A[i + half] = u - t.v
 A[i] = u + t.v

with hcl.for_(0, 2) as s:
 half = 2 >> s
 with hcl.for_(0, 2) as i:
  t = hcl.scalar(A[i + half]); u = A[i]
  A[i + half] = u - t.v
  A[i] = u + t.v

info = {"n": 0}
def body(i):
 info["n"] = 3; B[i] = 1
hcl.mutate((6,), body)
B[0] = info["n"]

st = [1]
def body(i):
 st[0] += 1; B[0] = st[0]
hcl.mutate((1,), body)
B[1] = st[0]

taps = [0] * 2
def body(i):
 for k in range(2): taps[k] = A[i + k]
 B[i] = sum(taps)
hcl.mutate((5,), body); hcl.mutate((4,), body)

import functools
class K:
 @functools.cached_property
 def n(self): return 3
k = K()
with hcl.for_(0, 6) as i:
 B[i] = k.n
B[0] = k.n

class K:
 def __init__(self): self._n = None
 def n(self):
  if self._n is None: self._n = 3
  return self._n
k = K()
with hcl.for_(0, 6) as i:
 B[i] = k.n()
B[0] = k.n()

class Cfg:
 def __getattr__(self, n): raise KeyError(n)
class S:
 __slots__ = ("a",)
 def __getattr__(self, n): raise KeyError(n)
c = Cfg(); s = S()
with hcl.if_(A[0] > 0):
 B[0] = 1 if c is not s else 0

with hcl.for_(0, 2) as k:
 p = A[k * 2 + k]
 with hcl.for_(k + 1, 2) as i:
  A[i * 2 + k] = A[i * 2 + k] - p
  l = A[i * 2 + k]
  with hcl.for_(k + 1, 2) as j:
   A[i * 2 + j] -= l * A[k * 2 + j]

cache = {}
def coef(k):
 if k not in cache: cache[k] = k * k + 1
 return cache[k]
with hcl.for_(0, 3) as i:
 B[i] = coef(2) * A[i]
B[4] = coef(2)
""")

STALE = programs(f"""
A[0], A[1] = A[1], A[0]

t = A[0]; A[0] = 1; B[0] = t

t = A[0] * 2 + 1; A[0] = 1; B[0] = A[1] + t

t = A[0]; A[A[3]] = 8; B[0] = t

a, b = hcl.scalar(A[0]), hcl.scalar(A[1])
a.v, b.v = b.v, a.v + b.v; B[0] = b.v

a, b = hcl.scalar(A[0]), hcl.scalar(A[1])
a.v, b.v = b, a; B[0] = b.v

n = hcl.scalar(0); t = A[n.v]; n.v += 1; B[0] = t

t = A[0]
with hcl.for_(0, 6) as i:
 A[i] -= t

t = A[0]
with hcl.for_(0, 3) as i:
 B[i] = t
 A[0] += 1

t = A[5]
with hcl.for_(5, -1, -1) as i:
 A[i] += t

with hcl.for_(0, 5) as i:
 A[i], A[i + 1] = A[i + 1], A[i]

t = A[0]
with hcl.if_(A[1] > 0):
 A[0] = 9
B[0] = t

is_big = A[0] > 2
with hcl.if_(is_big):
 A[0] = 0
with hcl.if_(is_big):
 B[0] = 1

t = A[0]
with hcl.for_(0, 2) as i:
 with hcl.if_(i == 0):
  A[0] = 9
 with hcl.else_():
  B[0] = t

t = A[0]
with hcl.for_(0, 2) as k:
 with hcl.for_(0, 3) as i:
  B[k] = t
  A[0] = 9
  hcl.break_()

limit = A[0]; n = hcl.scalar(0)
with hcl.while_(n.v < limit):
 n.v += 1; A[0] -= 1

goes_on = A[0] < 5
with hcl.while_(goes_on):
 A[0] += 1
 with hcl.if_(A[0] > 7):
  hcl.break_()

r = hcl.reduce_axis(0, 6); top = hcl.max(A[r], r)
hcl.update(A, lambda i: A[i] - top)

with hcl.for_(0, 3) as s:
 half = 2 >> s
 with hcl.for_(0, 2) as i:
  t = hcl.scalar(A[i + half]); u = A[i]
  A[i + half] = u - t.v
  A[i] = u + t.v

with hcl.for_(0, 2) as m:
 u = A[2]; A[2 ^ m] = 7; B[m] = u

r = hcl.reduce_axis(0, 3); t = hcl.reducer(0, lambda x, total: total + x * A[5])(A[r], r)
A[5] = 0; B[0] = t

{PEEK}t = peek(A); A[1] = 9; B[0] = t

{PUT}t = A[0]; put(A, 9); B[0] = t

{PUT}put(B, A[1]); t = A[0]; put(A, A[2]); B[0] = t

{BUMP}t = A[0]; B[0] = bump(A) + t
""")

MISPLACED_CALLS = programs(f"""
{BUMP}bump(A); B[0] = 1

{BUMP}y = bump(A) + 1; B[0] = 1

{BUMP}y = bump(A); B[0] = y; B[1] = y

{BUMP}y = bump(A); B[0] = A[0]; B[1] = y

{BUMP}y = bump(A); A[0] = 7; B[1] = y

{BUMP}x, y = bump(A), bump(A); B[0] = y - x

{BUMP}y = bump(A); B[0] = hcl.select(A[1] > 0, y, 0)

{BUMP}y = bump(A); r = hcl.reduce_axis(0, 2); B[0] = hcl.sum(y, r)

{BUMP}y = bump(A)
with hcl.if_(A[1] > 0):
 B[0] = y

{BUMP}y = bump(A)
with hcl.for_(0, 6) as i:
 B[i] = y

{BUMP}with hcl.for_(0, 6) as i:
 y = bump(A)
 with hcl.if_(i > 2):
  hcl.break_()
 B[i] = y

@hcl.def_()
def checked(x):
 hcl.assert_(x > 0)
 return x
checked(A[0]); B[0] = 1

@hcl.def_()
def shown(x):
 hcl.print(x)
 return x
y = shown(A[0]); hcl.print(1); B[0] = y
""")

REBOUND = programs("""
mode = "a"
with hcl.if_(A[0] > 0):
 mode = "b"
B[0] = 1 if mode == "b" else 0

m = 0
with hcl.if_(A[0] > 0):
 m = 1
B[0] = {0: 5, 1: 7}.get(m, 9)

best = None
with hcl.if_(A[0] > 0):
 best = (A[0], 1)
B[0] = best[0] if best else 0

prev = None
with hcl.for_(0, 6) as i:
 if prev is not None: B[i] = A[i] - prev
 prev = A[i]

prev = 0
def diff(x): return x - prev
with hcl.for_(0, 6) as i:
 B[i] = diff(A[i])
 prev = A[i]

class P:
 __slots__ = ("n",)
p = P(); p.n = 0
with hcl.if_(A[0] > 0):
 p.n = 1
B[0] = p.n

class Delay:
 def __init__(self): self.prev = 0
 def push(self, x):
  out, self.prev = self.prev, x
  return out
d = Delay()
with hcl.for_(0, 6) as i:
 B[i] = d.push(A[i])

c = [0]
def inc(): c[0] += 1
with hcl.if_(A[0] > 0):
 inc()
B[0] = c[0]

from collections import defaultdict
c = defaultdict(int)
with hcl.if_(A[0] > 0):
 c["a"] += 1
B[0] = c["a"]

terms = []
with hcl.for_(0, 6) as i:
 terms.append(A[i])
 B[i] = sum(terms)

n = hcl.scalar(0)
with hcl.if_(A[1] > 0):
 n = 1
B[0] = n

best = A[0]; x = A[1]
with hcl.if_(x > best):
 best = x
B[0] = best

with hcl.if_(A[0] > 0):
 sign = 1
with hcl.else_():
 sign = -1
B[0] = sign

x = A[0]
with hcl.if_(x > 0):
 x = x + 1; B[0] = x
with hcl.else_():
 B[0] = x

found = False
with hcl.for_(0, 6) as i:
 with hcl.if_(A[i] == 4):
  found = True
if found:
 B[0] = 1

first = None
with hcl.if_(A[0] > 0):
 first = A[0]
B[0] = -1 if first is None else first

with hcl.for_(0, 6) as i:
 A[0] = i
 with hcl.if_(i > 2):
  hcl.break_()
 kept = A[0]
B[0] = kept

count = 0
with hcl.for_(0, 6) as i:
 count += 1
B[0] = count

before = 0
with hcl.for_(0, 6) as i:
 B[i] = A[i] - before
 before = A[i]

with hcl.for_(0, 6) as i:
 with hcl.if_(A[i] > 0):
  last = A[i]
 B[i] = last

x = A[0]
with hcl.while_(x > 1):
 x = A[1]

T = hcl.copy(A)
with hcl.if_(A[0] > 0):
 T = hcl.compute((6,), lambda i: -A[i])
B[0] = T[0]

with hcl.for_(0, 3) as i:
 B[i] = A[i] + 1
 A, B = B, A

counts = [0, 0]
with hcl.if_(A[0] > 0):
 counts[1] += 1
B[0] = counts[1]

window = [0, 0]
with hcl.for_(0, 6) as i:
 window[1] = A[i]
 B[i] = window[0] + window[1]
 window[0] = window[1]

window = deque([0, 0], 2)
with hcl.for_(0, 6) as i:
 window.append(A[i])
 B[i] = sum(window)

terms = [A[0]]
with hcl.if_(A[1] > 0):
 terms.append(A[1])
B[0] = sum(terms)

state = {"rows": [[0]]}
with hcl.if_(A[0] > 0):
 state["rows"][0][0] = 1
B[0] = state["rows"][0][0]

flags = np.zeros(2, int)
with hcl.if_(A[0] > 0):
 flags[0] = 1
B[0] = flags[0]

p = NS(total=0)
with hcl.for_(0, 6) as i:
 p.total += 2
 B[i] = p.total

class Counter:
 n = 0
 def __init__(self): self.n = 0
 def bump(self): self.n += 1
c = Counter()
with hcl.if_(A[0] > 0):
 c.bump()
B[0] = c.n

class Counter:
 n = 0
 def bump(self): self.n += 1
c = Counter()
with hcl.if_(A[0] > 0):
 c.bump()
B[0] = c.n

def set_mode():
 global mode
 mode = 1
globals()["mode"] = 0
with hcl.if_(A[0] > 0):
 set_mode()
B[0] = mode

import contextlib
@contextlib.contextmanager
def positive(x):
 with hcl.if_(x > 0):
  yield
n = 0
with positive(A[0]):
 n = 1
B[0] = n

import contextlib
n = 0
with contextlib.ExitStack() as stack:
 stack.enter_context(hcl.if_(A[0] > 0))
 n = 1
B[0] = n
""")

CARRIED_BY_A_BODY = programs("""
st = NS(n=0)
def body(i):
 st.n += 1
 B[i] = st.n
hcl.mutate((6,), body)

st = [0]
def body(i):
 st[0] = st[0] + A[i]
 B[i] = st[0]
hcl.mutate((6,), body)

st = [0]
def body(i):
 st[0] += 1
 B[i] = 1
hcl.mutate((6,), body)
B[0] = st[0]

def running_sum():
 total = 0
 def step(i):
  nonlocal total
  total = total + A[i]
  return total
 hcl.update(B, lambda i: step(i))
running_sum()

weights = [1]
def weigh(x, total):
 weights[0] *= 2
 return total + x * weights[0]
r = hcl.reduce_axis(0, 3); B[0] = hcl.reducer(0, weigh)(A[r], r)
""")

JUMPS = programs("""
for k in range(3):
 with hcl.if_(A[k] > 0):
  B[0] = k
  break

for k in range(3):
 with hcl.if_(A[k] > 0):
  if k == 1:
   continue
 B[k] = 1

def find():
 with hcl.for_(0, 6) as i:
  with hcl.if_(A[i] > 1):
   B[0] = i
   return
find()

def first():
 with hcl.for_(0, 6) as i:
  B[i] = 1
  return 2
B[0] = first()

def positive(i):
 with hcl.if_(A[i] > 0):
  return A[i]
hcl.update(B, positive)

def sign(i):
 with hcl.if_(A[i] > 0): return 1
 return 0
hcl.update(B, sign)

def skip():
 with hcl.if_(A[0] > 0):
  return
 B[0] = 1
skip()

for k in range(2):
 with hcl.while_(A[k] > 0):
  A[k] -= 1
  break
""")

TEMPORARIES = programs("""
x = A[0] + 1; x[0] = 1; B[0] = x

x = A[0] | 1; x[0:4][1] = 1; B[0] = x

A[0].astype("uint8")[0:4] = 3

x = hcl.cast(hcl.Struct({"lo": "int8", "hi": "int8"}), A[0]); x.lo = 1; B[0] = x.lo

with hcl.for_(0, 6) as i:
 i[0] = 1
""")

LOOK_UPS = programs("""
B[0] = {1: 2, 3: 4}.get(A[0], 0)

B[0] = A[0] in {1, 3}

p = NS(table={1: 2}); B[0] = p.table[A[0]]
""")

REFUSED = [
    *((each, r"old value.*hcl.scalar.*new one") for each in STALE),
    *((each, r"side effects.*y = hcl.scalar\(") for each in MISPLACED_CALLS),
    *((each, r"is assigned in an hcl.*n.v = ") for each in REBOUND),
    *((each, r"is assigned in the body.*n.v = ") for each in CARRIED_BY_A_BODY),
    *((each, r"hcl.break_.*hcl.else_.*hcl.return_") for each in JUMPS),
    *((each, r"temporary.*hcl.scalar") for each in TEMPORARIES),
    *((each, r"hcl.const_tensor") for each in LOOK_UPS),
]
PLACES = ["function", "script", "prompt"]


@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize("lines", ACCEPTED, ids=range(len(ACCEPTED)))
def test_an_ordinary_program_gives_what_python_does(lines, where):
    check(lines, traced(lines, where))


@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize(("lines", "advice"), REFUSED, ids=range(len(REFUSED)))
def test_a_program_that_would_differ_from_python_is_refused(lines, advice, where):
    with pytest.raises(hcl.APIError, match=advice):
        traced(lines, where)


def random_lines(rng, indices=(), in_loop=False, depth=0):
    def index():
        return rng.choice([str(rng.randrange(6)), *indices, *(f"{i} + 1" for i in indices)])

    def atom():
        return rng.choice([f"A[{index()}]", f"A[{index()}]", "x", "y", "s.v", "xs[0]", "1"])

    def value():
        return rng.choice([atom(), f"{atom()} + {atom()}", f"{atom()} - 2"])

    def block(head, inner=indices, is_loop=False):
        body = random_lines(rng, inner, in_loop or is_loop, depth + 1)
        return f"with hcl.{head}:\n{indent(body, ' ')}"

    def statement():
        kind = rng.randrange(11 if depth < 2 else 7)
        if kind < 6:
            place = [
                f"A[{index()}]",
                f"B[{index()}]",
                "B[5]",
                "s.v",
                "x",
                rng.choice(["y", "xs[0]"]),
            ]
            return f"{place[kind]} {rng.choice(['=', '=', '+='])} {value()}"
        if kind == 6:
            return "hcl.break_()" if in_loop else f"B[0] += {value()}"
        if kind < 9:
            return block(f"if_({value()} > 0)") + ("\n" + block("else_()")) * (kind - 7)
        bounds = rng.choice(["0, 5", "4, -1, -1", "1, 5, 2", "0, A[3]", f"{index()}, 5"])
        return block(f"for_({bounds}) as i{depth}", (*indices, f"i{depth}"), True)

    return "\n".join(statement() for _ in range(rng.randint(1, 4 - depth)))


def test_random_programs_give_what_python_does_or_are_refused():
    accepted = 0
    for seed in range(300):
        lines = random_lines(random.Random(seed)).replace("A[3])", "m.v)")
        lines = f"x, y, xs = A[1], 2, [A[4]]; s, m = hcl.scalar(A[0]), hcl.scalar(A[3])\n{lines}"
        hcl.init()
        try:
            schedule = traced(lines, PLACES[seed % 3])
        except hcl.APIError:
            continue
        check(lines, schedule)
        accepted += 1
    assert accepted > 150


def test_a_mistake_is_caught_under_python_c():
    program = "import hcl\nA, n = hcl.placeholder((2,)), 0\nwith hcl.if_(A[0]): n = 1\nA[1] = n"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "<string>:4: n is assigned in an hcl.if_ (line 3)" in done.stderr


def test_the_error_points_at_the_use():
    def kernel(A):
        first = A[0]
        with hcl.for_(0, 4) as i:
            A[3] = first + i  # here
            A[0] += 1

    with raises_here(hcl.APIError, r"read from A \(line \d+\), and a store \(line \d+\)"):
        trace(kernel, 4)


def test_an_update_of_a_parameter_that_would_be_lost():
    def lost(A, total):
        with hcl.if_(A[0] > 0):
            total += A[0]  # here

    def used(n, A):
        n += 1
        a, b = hcl.scalar(), hcl.scalar()
        a.v, b.v = n, n
        A[0], A[1] = a, b

    with raises_here(hcl.APIError, r"n.v \+= x"):
        trace(lost, 2, 1)
    assert result(used, "interpreter", [4], [0, 0]) == [5, 5]


def test_variables_have_their_values_back_after_tracing():
    count, seen = 0, []

    def kernel(A):
        nonlocal count
        with hcl.if_(A[0] > 0):
            count += 1
            seen.append(7)
            A[0] = 0

    trace(kernel, 1)
    assert (type(count), count, seen) == (int, 1, [7])


def test_a_reducer_may_read_a_tensor_that_changes_after_its_value_is_used():
    def kernel(A):
        r = hcl.reduce_axis(0, 2)
        with hcl.for_(0, 2):
            A[2] = hcl.reducer(0, lambda x, total: total + x * A[2])(A[r], r)

    assert final_values(kernel, "interpreter", [1, 2, 5])[0].tolist() == [1, 2, 45]


def test_a_last_else_may_return(target):
    def sign(A, i):
        with hcl.if_(A[i] > 0):
            hcl.return_(1)
        with hcl.else_():
            return -1

    assert result(lambda A: hcl.compute((2,), lambda i: sign(A, i)), target, [4, -4]) == [1, -1]


def test_a_call_that_a_constant_condition_drops_is_not_missed():
    lines = f"{BUMP}B[0] = hcl.select(False, bump(A), 4)"
    hcl.build(traced(lines, "function"))(a := np.zeros(6, np.int32), b := np.zeros(6, np.int32))
    assert (a[0], b[0]) == (0, 4)


def test_fields_and_bits_of_a_named_element(target):
    def kernel(A):
        p = hcl.scalar(A[0], dtype=hcl.Struct({"x": "uint8", "y": "uint8"}))
        old = p.v
        p.v.x = old.x + 1
        p.v.y = old.y + 2
        A[0] = p.v.x * 100 + p.v.y
        word = A[1]
        with hcl.for_(0, 3) as k:
            word[k] = 1
        high = word[4:8]
        high[0] = 1
        high[1] = 1
        A[2] = word

    assert result(kernel, target, [0x0304, 0, 0]) == [505, 0x37, 0x37]


@pytest.mark.parametrize("swap", ["e[0], e[1] = e[1], e[0]", "t = e[0:4]; e[2] = 1; B[0] = t"])
def test_bits_that_were_overwritten(swap):
    with pytest.raises(hcl.APIError, match="old value"):
        traced(f"e = A[0]; {swap}", "function")


def test_a_traced_step_counts_as_range_does(target):
    def kernel(A, B):
        with hcl.for_(A[0], A[1], A[2]) as i:
            B[0] += 1
            B[1] = i

    f = hcl.build(trace(kernel, 3, 2), target)
    for bounds in ((a, b, c) for a in (-3, 4) for b in range(-5, 7) for c in (-3, -1, 1, 2, 9)):
        f(np.int32(bounds), out := np.zeros(2, np.int32))
        assert out.tolist() == [len(range(*bounds)), [0, *range(*bounds)][-1]], bounds
    with pytest.raises(hcl.DivisionByZeroError):
        f(np.int32([0, 0, 0]), out)


def under_a_branch(A):
    with hcl.if_(A[0] > 0):
        T = hcl.compute(A.shape, lambda i: A[i] * 7)
    return T


def from_a_call_under_a_branch(A):
    with hcl.if_(A[0] > 0):
        T = hcl.def_()(lambda X: hcl.compute(X.shape, lambda i: X[i] * 7))(A)
    return T


def after_an_early_return(A):
    @hcl.def_()
    def scaled(X):
        with hcl.if_(X[0] == 0):
            hcl.return_()
        return hcl.compute(X.shape, lambda i: X[i] * 7)

    scaled(A)
    return scaled(A)


def cut_short_by_break(A):
    def element(i):
        with hcl.if_(A[i] == 0):
            hcl.break_()
        return A[i] * 7

    return hcl.compute(A.shape, element)


@pytest.mark.parametrize("is_result", [False, True])
@pytest.mark.parametrize(
    "make", [under_a_branch, from_a_call_under_a_branch, after_an_early_return, cut_short_by_break]
)
def test_a_tensor_that_was_not_computed_holds_zeros(target, make, is_result):
    f = hcl.build(trace(make if is_result else lambda A: hcl.copy(make(A)), 1100), target)
    out = np.ones(1100, np.int32)
    for value in (6, 0):
        f(np.full(1100, value, np.int32), out)
        assert (out == 7 * value).all()


def test_a_scalar_from_the_branch_of_an_earlier_iteration_is_not_seen(target):
    def kernel(A):
        with hcl.for_(0, 2) as i:
            with hcl.if_(A[i] > 0):
                n = hcl.scalar(5)
            A[i] = n.v

    assert final_values(kernel, target, [1, -1])[0].tolist() == [5, 0]
