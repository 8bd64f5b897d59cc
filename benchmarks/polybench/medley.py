"""A recursive image filter and two dynamic programs."""

import math

import numpy as np

import hcl
from benchmarks.polybench.problem import Problem, kernel


@kernel("deriche")
def deriche(n, draw):
    """Smooths rows, then columns, with k (1 + alpha |d|) exp(-alpha |d|) at distance d.

    That response is the sum of two second-order recurrences, one running each way.
    """
    alpha = 0.25
    decay = math.exp(-alpha)
    gain = (1 - decay) ** 2 / (1 + 2 * alpha * decay - decay**2)
    forward_taps = {0: gain, 1: gain * decay * (alpha - 1)}
    backward_taps = {1: gain * decay * (alpha + 1), 2: -gain * decay**2}

    def smooth_and_transpose(image, name):
        lines, length = image.shape
        out = hcl.compute((length, lines), lambda x, y: 0, name)

        def sweep(y, taps, start, stop, step):
            def recent(label):
                return [hcl.scalar(0, f"{label}{age}") for age in range(3)]

            def push(history, value):
                history[2].v = history[1].v
                history[1].v = history[0].v
                history[0].v = value

            inputs, outputs = recent("input"), recent("output")
            with hcl.for_(start, stop, step, name="x") as x:
                push(inputs, image[y, x])
                push(outputs, sum(weight * inputs[age].v for age, weight in taps.items()))
                outputs[0].v += 2 * decay * outputs[1].v - decay**2 * outputs[2].v
                out[x, y] += outputs[0].v

        hcl.mutate((lines,), lambda y: sweep(y, forward_taps, 0, length, 1), f"{name}_forward")
        hcl.mutate((lines,), lambda y: sweep(y, backward_taps, length - 1, -1, -1), f"{name}_back")
        return out

    def program(image):
        return smooth_and_transpose(smooth_and_transpose(image, "rows"), "out")

    def response(length):
        distance = np.abs(np.subtract.outer(np.arange(length), np.arange(length)))
        return gain * (1 + alpha * distance) * decay**distance

    return Problem(program, lambda image: response(n) @ image @ response(n + 1), [draw(n, n + 1)])


@kernel("floyd-warshall")
def floyd_warshall(n, draw):
    """The length of the shortest path between each pair of nodes, in place."""

    def program(path):
        def relax(k, i, j):
            with hcl.if_(path[i, k] + path[k, j] < path[i, j]):
                path[i, j] = path[i, k] + path[k, j]

        hcl.mutate((n, n, n), relax, "relax")

    def reference(path):
        for k in range(n):
            np.minimum(path, path[:, k, None] + path[k], out=path)

    return Problem(program, reference, [(50 * draw(n, n) + 51).astype(int)])


@kernel("nussinov")
def nussinov(n, draw):
    """table[i, j] is the most nested pairs among RNA bases i to j.

    Bases are 0 to 3. Two can pair if they add up to 3 and are not neighbours.
    """

    def program(bases):
        table = hcl.compute((n, n), lambda i, j: 0, "table")
        with hcl.for_(n - 2, -1, -1, tag="rows") as i:
            with hcl.for_(i + 1, n, name="j") as j:
                with hcl.if_(j - i > 1):
                    table[i, j] = table[i + 1, j - 1] + (bases[i] + bases[j] == 3)
                cut = hcl.reduce_axis(i, j, "cut")
                best_cut = hcl.max(table[i, cut] + table[cut + 1, j], axis=cut)
                table[i, j] = hcl.maximum(table[i, j], best_cut)
        return table

    def reference(bases):
        # By the partner of the last base, over half-open ranges.
        most = np.zeros((n + 1, n + 1), int)
        for last in range(n):
            most[:, last + 1] = most[:, last]
            for partner in np.flatnonzero(bases[: max(last - 1, 0)] + bases[last] == 3):
                paired = most[: partner + 1, partner] + most[partner + 1, last] + 1
                most[: partner + 1, last + 1] = np.maximum(most[: partner + 1, last + 1], paired)
        return most[:n, 1:]

    return Problem(program, reference, [(2 * draw(n) + 2).astype(int)])
