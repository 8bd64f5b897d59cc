"""Running one operation on arrays."""

import numpy as np

import hcl


def schedule_of(operation, *arguments, **options):
    """Every ndarray among the arguments becomes a parameter. Returns those arrays too."""
    given = dict(enumerate(arguments)) | options
    arrays = {key: each for key, each in given.items() if isinstance(each, np.ndarray)}
    inputs = [
        hcl.placeholder(each.shape, f"in_{key}", "uint1" if each.dtype == bool else each.dtype.name)
        for key, each in arrays.items()
    ]

    def kernel(*tensors):
        actual = given | dict(zip(arrays, tensors, strict=True))
        positional = [actual.pop(at) for at in range(len(arguments))]
        return operation(*positional, **actual)

    return hcl.create_schedule(inputs, kernel), list(arrays.values())


def apply(target, operation, *arguments, **options):
    """The results, after checking that no input changed."""
    s, arrays = schedule_of(operation, *arguments, **options)
    built, inputs = hcl.build(s, target), [each.copy() for each in arrays]
    results = [np.full(p.shape, 77, str(p.dtype)) for p in built.module.params[len(inputs) :]]
    built(*inputs, *results)
    for before, after in zip(arrays, inputs, strict=True):
        np.testing.assert_array_equal(after, before)
    return results[0] if len(results) == 1 else results


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)
