"""Statistics of a table with a row for each observation and a column for each variable."""

import numpy as np

import hcl
from benchmarks.polybench.problem import Problem, kernel


def centre(data):
    k = hcl.reduce_axis(0, data.shape[0], "k")
    mean = hcl.compute(data.shape[1:], lambda j: hcl.sum(data[k, j], axis=k) / len(data), "mean")
    return hcl.compute(data.shape, lambda i, j: data[i, j] - mean[j], "centred")


@kernel("covariance")
def covariance(n, draw):
    """The sample covariance of each pair of columns."""

    def program(data):
        centred, k = centre(data), hcl.reduce_axis(0, len(data), "k")

        def element(i, j):
            return hcl.sum(centred[k, i] * centred[k, j], axis=k) / (len(data) - 1)

        return hcl.compute((n, n), element, "cov")

    return Problem(program, lambda data: np.cov(data, rowvar=False), [draw(n + 2, n)])


@kernel("correlation")
def correlation(n, draw):
    """Pearson's coefficient of each pair of columns."""

    def program(data):
        centred, k = centre(data), hcl.reduce_axis(0, len(data), "k")
        norm = hcl.compute(
            (n,), lambda j: hcl.sqrt(hcl.sum(centred[k, j] * centred[k, j], axis=k)), "norm"
        )
        hcl.update(centred, lambda i, j: centred[i, j] / norm[j], "normalise")
        corr = hcl.compute((n, n), lambda i, j: 1, "corr")
        with hcl.for_(0, n, tag="pairs") as i:
            with hcl.for_(i + 1, n, name="j") as j:
                corr[i, j] = hcl.sum(centred[k, i] * centred[k, j], axis=k)
                corr[j, i] = corr[i, j]
        return corr

    return Problem(program, lambda data: np.corrcoef(data, rowvar=False), [draw(n + 2, n)])
