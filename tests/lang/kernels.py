"""Tracing and running a small kernel in one step."""

from contextlib import contextmanager

import numpy as np
import pytest

import hcl
from tests.support import run


def inputs_like(*arrays):
    """Placeholders named A, B, ..., of the default type."""
    return [hcl.placeholder(np.shape(each), chr(ord("A") + at)) for at, each in enumerate(arrays)]


def checked_run(schedule, target, *arrays):
    """Every parameter's final value. The program's text must also parse back to it."""
    if target == "interpreter":
        for module in (schedule.module, hcl.lower(schedule)):
            assert hcl.parse(str(module)) == module
    return run(schedule, target, *map(np.atleast_1d, arrays))


def final_values(kernel, target, *arrays):
    return checked_run(hcl.create_schedule(inputs_like(*arrays), kernel), target, *arrays)


def result(kernel, target, *arrays):
    """The last parameter, as nested lists."""
    return final_values(kernel, target, *arrays)[-1].tolist()


def trace(kernel, *shapes):
    return hcl.create_schedule(inputs_like(*map(np.zeros, shapes)), kernel)


def stage(name=None):
    """An `hcl.Stage` whose deprecation warning is expected."""

    @contextmanager
    def entered():
        with pytest.warns(DeprecationWarning, match="deprecated"), hcl.Stage(name) as handle:
            yield handle

    return entered()


@contextmanager
def raises_here(error, match=None):
    """The error must cite a line that ends in `# here`."""
    with pytest.raises(error, match=match) as caught:
        yield caught
    assert caught.value.loc.text().endswith("# here"), str(caught.value)
