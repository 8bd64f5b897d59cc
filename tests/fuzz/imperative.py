"""Random imperative programs for the NPU: lookups, guards, exits and bounds that depend on data.

`python -m tests.fuzz.imperative COUNT` compares that many, lowered and not, on the interpreter.
"""

import io
import random
import sys
from contextlib import redirect_stdout

import hcl
from hcl.ir.interp.interpreter import Interpreter
from hcl.ir.verifier import verify_module
from tests.fuzz.npus import draw_npu, lower_for_npu
from tests.fuzz.programs import draw_inputs
from tests.fuzz.statements import Writer

SHAPES = {"A": (13,), "B": (5, 6), "C": (9,), "D": (4, 7), "table": (150,)}


def _outcome(module, inputs):
    arrays = [cells.copy() for cells in inputs]
    with redirect_stdout(io.StringIO()) as printed:
        Interpreter(module).run(arrays)
    return [array.tolist() for array in arrays], printed.getvalue()


def agrees(seed):
    hcl.init()
    tensors = [hcl.placeholder(shape, name) for name, shape in SHAPES.items()]
    rng = random.Random(f"imperative {seed}")
    results = rng.sample(tensors, rng.randint(1, 2))
    module = hcl.create_schedule(tensors, lambda *given: Writer(rng, given, results).block()).module
    lowered, inputs = lower_for_npu(module, draw_npu(seed)), draw_inputs(module, seed)
    verify_module(lowered)
    return _outcome(lowered, inputs) == _outcome(module, inputs)


if __name__ == "__main__":
    wrong = [seed for seed in range(int(sys.argv[1])) if not agrees(seed)]
    sys.exit(f"wrong values at seeds {wrong}" if wrong else 0)
