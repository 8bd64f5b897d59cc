"""python -m tests.guards.mutations [--files N] [--first SEED]: fuzzes the reader of IR text.

A file must give an error with line and column, or a verified module. That is built for one target,
and run if it is small. Files are tried in a fork, under a cap on memory and time.
"""

import argparse
import contextlib
import gc
import io
import multiprocessing
import random
import re
import resource
import signal
import time
import traceback
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

import hcl

TESTS = Path(__file__).parents[1]
TARGETS = ("cpu", "fpga-sim", "npu-sim", "vhls", "mlir", "interpreter")
NUMBERS = (0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 255, 2**31, 2**40, 10**18 - 1, 2**63, 10**30)
TYPES = ("int1", "uint1", "int8", "uint64", "int65", "float32", "fixed9_12", "index", "int0")
HINTS = ("unroll", "unroll(3)", "pipeline(1)", "parallel", "vectorize", "dataflow", "outline")
GROUPS = (
    ("+", "-", "*", "/", "//", "%", "<<", ">>", "&", "|", "^"),
    ("<", "<=", ">", ">=", "==", "!="),
    ("&&", "||"),
    ("for", "reduce"),
    ("min", "max"),
    ("host", "dram", "port", "chip", "bram", "uram", "lutram", "register", "scratchpad"),
    ("tensor", "copy", "reuse", "write", "tile", "fifo", "temporary"),
    ("complete", "block", "cyclic"),
    ("array", "dma", "vector"),
    ("array_k", "array_m", "array_n", "lanes", "tiles"),
)
_TOKEN = re.compile(r'(?:[\w.]+|"[^"\n]*")@\d+|"[^"\n]*"|\w+|<<|>>|//|&&|\|\||[<>=!]=|\S')
_TYPE = re.compile(r"\b(?:u?int|float|u?fixed)\d\w*")
_LONGEST_SEED, _LARGEST_RUN, _SECONDS_TO_BUILD, _SECONDS_TO_RUN = 1300, 100_000, 10, 0.05


@cache
def seeds():
    """The tests' own files, and what each target's passes make of them."""
    found = {}
    for path in [*sorted(TESTS.glob("passes/text/**/*.hcl")), TESTS / "ir" / "version1.hcl"]:
        # Some are meant to be refused.
        with contextlib.suppress(hcl.HCLError):
            found[str(module := hcl.parse(path.read_text()))] = None
            for target in ("vhls", "npu-sim"):
                lowered = str(hcl.lower(module, target))
                found |= {lowered: None} if len(lowered) <= _LONGEST_SEED else {}
    return list(found)


def _token(text, draw):
    """One token becomes another of its kind, which most often still parses."""
    tokens = list(_TOKEN.finditer(text, text.find("next")))
    for token in draw.sample(tokens, min(len(tokens), 20)):
        choices = next((group for group in GROUPS if token[0] in group), ())
        if token[0].isdecimal():
            choices = NUMBERS
        elif "@" in token[0]:
            choices = [each[0] for each in tokens if "@" in each[0]]
        if choices:
            return f"{text[: token.start()]}{draw.choice(choices)}{text[token.end() :]}"
    return text


def _type(text, draw):
    old = draw.choice(_TYPE.findall(text) or TYPES)
    return re.sub(rf"\b{old}\b", draw.choice(TYPES), text, count=draw.choice((0, 0, 1)))


def _hint(text, draw):
    at = draw.choice([each.start() for each in re.finditer(r"\{\n", text)] or [0])
    return f"{text[:at]}{draw.choice(HINTS)} {text[at:]}"


def _line(text, draw):
    lines = text.split("\n")
    at, other = draw.randrange(len(lines)), draw.choice((text, draw.choice(seeds())))
    match draw.randrange(3):
        case 0:
            del lines[at]
        case 1:
            lines.insert(draw.randrange(len(lines)), lines.pop(at))
        case 2:
            lines.insert(at, draw.choice(other.split("\n")))
    return "\n".join(lines)


@cache
def _directives():
    return [line for seed in seeds() for line in re.findall(r"^schedule .*\n", seed, re.M)]


def _directive(text, draw):
    """One from another file, aimed at this one's buffers, loops and stages."""
    kinds = {"loop": "for|reduce", "stage": "stage", "consumer": "stage"}

    def aimed(setting):
        if setting[1] == "id":
            return "id=new@9999"
        found = re.findall(rf"(?:{kinds.get(setting[1], 'param|alloc')}) ([\w.]+@\d+)", text)
        return f"{setting[1]}={draw.choice(found or ['x@1'])}"

    line = re.sub(r"(\w+)=[\w.]+@\d+", aimed, draw.choice(_directives()))
    return re.sub(r"next @\d+", "next @10000", text).replace("\nend\n", f"\n{line}end\n")


def _characters(text, draw):
    at = draw.randrange(len(text) + 1)
    new = draw.choice(["", chr(draw.randrange(128)), chr(draw.randrange(0x110000)), '"', "\\"])
    return text[:at] + new + text[at + draw.choice((0, 1, 1, 5, len(text))) :]


def mutated(seed):
    draw = random.Random(seed)
    text = original = min(draw.sample(seeds(), draw.choice((1, 3, 3))), key=len)
    changes = draw.choice((1, 1, 2, 3))
    while changes > 0 or text == original:
        change = draw.choice((_token, _token, _type, _hint, _line, _directive, _characters))
        text, changes = change(text, draw), changes - 1
    return text


def _expire(*_):
    raise TimeoutError


def outcome(seed):
    """Raises whatever a user should never see."""
    try:
        module = hcl.parse(mutated(seed), "fuzzed.hcl")
    except hcl.IRError as error:
        assert error.loc.file == "fuzzed.hcl" and error.loc.line > 0 and error.loc.column > 0
        return "rejected"
    assert seed % 5 or hcl.parse(str(module)) == module
    try:
        built = hcl.build(module, TARGETS[seed % len(TARGETS)])
    except hcl.HCLError:
        return "refused"
    if isinstance(built, str) or any(b.size > _LARGEST_RUN for b in module.buffers.values()):
        return "built"
    arrays = [hcl.asarray(np.ones(p.shape, np.int8), p.dtype) for p in built.module.params]
    with contextlib.suppress(hcl.HCLError, TimeoutError), contextlib.redirect_stdout(io.StringIO()):
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_TO_RUN)
        try:
            built(*arrays)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return "ran"


def _serve(cases, connection):
    resource.setrlimit(resource.RLIMIT_AS, (resource.getrusage(0).ru_maxrss * 1024 + 2**33,) * 2)
    signal.signal(signal.SIGVTALRM, _expire)
    gc.freeze()
    gc.set_threshold(50_000)
    for seed in cases:
        signal.setitimer(signal.ITIMER_PROF, _SECONDS_TO_BUILD)
        try:
            connection.send(outcome(seed))
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            connection.send(f"failed: {error!r:.100} at {Path(last.filename).name}:{last.lineno}")


def campaign(cases):
    """Yields each seed with its outcome. A process that dies is replaced."""
    context, cases = multiprocessing.get_context("fork"), list(cases)
    seeds()
    while cases:
        ours, theirs = context.Pipe()
        (process := context.Process(target=_serve, args=(cases, theirs), daemon=True)).start()
        theirs.close()
        for done, seed in enumerate(cases, start=1):  # noqa: B007
            try:
                yield seed, ours.recv()
            except EOFError:
                process.join()
                yield seed, f"failed: ended by {signal.Signals(-process.exitcode).name}"
                break
        process.join()
        cases = cases[done:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0)
    options, counts, start = parser.parse_args(), Counter(), time.monotonic()
    for seed, result in campaign(range(options.first, options.first + options.files)):
        counts[result.partition(":")[0]] += 1
        if result.startswith("failed"):
            print(f"seed {seed} on {TARGETS[seed % len(TARGETS)]} {result}", flush=True)
    print(f"{dict(counts)} in {time.monotonic() - start:.0f} s")
    return bool(counts["failed"])


if __name__ == "__main__":
    raise SystemExit(main())
