"""A kernel at one size, and the registry of kernels."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import hcl

SMALLEST_SIZE = 3
# Of the largest value in an array, since cancellation leaves small ones with few good digits.
TOLERANCES = {"float32": 1e-3, "float64": 1e-10, "int32": 0}


@dataclass(frozen=True)
class Problem:
    """`program` (hcl) and `reference` (NumPy) take the same inputs. Each may change them in
    place, and returns its other results. Named stages become attributes of `program`.
    """

    program: Callable
    reference: Callable
    inputs: list[np.ndarray]

    @property
    def dtype(self):
        return self.inputs[0].dtype.name

    def schedule(self):
        """A new schedule, with no primitive applied."""
        previous_default = hcl.config.default_type
        hcl.init(self.dtype)
        try:
            named = zip(inspect.signature(self.program).parameters, self.inputs, strict=True)
            placeholders = [hcl.placeholder(array.shape, name) for name, array in named]
            return hcl.create_schedule(placeholders, self.program)
        finally:
            hcl.init(previous_default)

    def arguments(self):
        """New arrays for a call: the inputs, then zeros for each result."""
        results = self.schedule().module.params[len(self.inputs) :]
        zeros = [np.zeros(result.shape, self.dtype) for result in results]
        return [*(array.copy() for array in self.inputs), *zeros]

    def expected(self):
        """What each argument holds after a call."""
        inputs = [array.copy() for array in self.inputs]
        results = self.reference(*inputs)
        if results is None:
            return inputs
        return [*inputs, *results] if isinstance(results, tuple) else [*inputs, results]

    def check(self, arguments):
        """Raise AssertionError unless these are the arguments after one correct call."""
        for actual, expected in zip(arguments, self.expected(), strict=True):
            assert np.isfinite(expected).all(), "the reference overflowed, so it proves nothing"
            tolerance = TOLERANCES[self.dtype] * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


KERNELS: dict[str, Callable[..., Problem]] = {}


def kernel(name):
    """Register `define(size, draw)`, where `draw(*shape)` gives seeded values in [-1, 1)."""

    def register(define):
        def make(size, *, seed=0, real="float64"):
            """`real` is the type of the kernels on real numbers; the others are int32."""
            if size < SMALLEST_SIZE:
                raise ValueError(f"the size is {SMALLEST_SIZE} at least, not {size}")
            if real not in ("float32", "float64"):
                raise ValueError(f'real is "float32" or "float64", not {real!r}')
            generator = np.random.default_rng(seed)
            problem = define(size, lambda *shape: generator.uniform(-1, 1, shape))
            inputs = [a.astype(real if a.dtype.kind == "f" else "int32") for a in problem.inputs]
            return replace(problem, inputs=inputs)

        KERNELS[name] = make
        return define

    return register
