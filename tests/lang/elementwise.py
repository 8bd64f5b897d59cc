"""Runs many elementwise expressions in one module."""

import hcl
from tests.support import run


def evaluate(target, function, *columns):
    """The values of each expression that `function` returns, given a (type, data) per argument."""
    size = len(columns[0][1])
    inputs = [hcl.placeholder((size,), dtype=dtype) for dtype, _ in columns]

    def kernel(*tensors):
        def at(i):
            return list(function(*(tensor[i] for tensor in tensors)))

        return tuple(
            hcl.compute((size,), lambda i: at(i)[n], dtype=sample.dtype)
            for n, sample in enumerate(at(0))
        )

    results = run(hcl.create_schedule(inputs, kernel), target, *(data for _, data in columns))
    return [result.tolist() for result in results[len(columns) :]]


def element(dtype):
    """An expression of this type, for what can be asked without running anything."""
    return hcl.placeholder((2,), dtype=dtype)[0]


def transposed(rows):
    return [list(column) for column in zip(*rows, strict=True)]
