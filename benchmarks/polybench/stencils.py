"""Finite-difference time stepping. Borders keep their values unless a kernel says otherwise."""

import numpy as np

import hcl
from benchmarks.polybench.problem import Problem, kernel


def time_steps(n):
    return max(n // 3, 2)


def neighbours(rank):
    """The offsets one step along each dimension, both ways."""
    return [
        tuple(sign * (d == dim) for d in range(rank)) for dim in range(rank) for sign in (-1, 1)
    ]


def two_grid_problem(shape, draw, centre_weight, neighbour_weight):
    """Each step writes the interior of B from a star of points in A, then that of A from B."""
    steps, offsets = time_steps(shape[0]), neighbours(len(shape))

    def sweep(source, destination, name):
        def point(*corner):
            centre = tuple(index + 1 for index in corner)
            around = sum(source[tuple(map(sum, zip(centre, to, strict=True)))] for to in offsets)
            destination[centre] = centre_weight * source[centre] + neighbour_weight * around

        hcl.mutate(tuple(extent - 2 for extent in shape), point, name)

    def program(A, B):
        with hcl.for_(0, steps, tag="time"):
            sweep(A, B, "into_B")
            sweep(B, A, "into_A")

    def reference(A, B):
        axes, interior = range(A.ndim), (slice(1, -1),) * A.ndim
        for old, new in [(A, B), (B, A)] * steps:
            around = sum(np.roll(old, 1, axis) + np.roll(old, -1, axis) for axis in axes)
            new[interior] = (centre_weight * old + neighbour_weight * around)[interior]

    return Problem(program, reference, [draw(*shape), draw(*shape)])


@kernel("jacobi-1d")
def jacobi_1d(n, draw):
    """The mean of three points."""
    return two_grid_problem((n,), draw, 1 / 3, 1 / 3)


@kernel("jacobi-2d")
def jacobi_2d(n, draw):
    """The mean of five points."""
    return two_grid_problem((n, n + 1), draw, 1 / 5, 1 / 5)


@kernel("heat-3d")
def heat_3d(n, draw):
    """The heat equation: each point gains an eighth of the Laplacian."""
    return two_grid_problem((n, n + 1, n + 2), draw, 1 - 6 / 8, 1 / 8)


@kernel("seidel-2d")
def seidel_2d(n, draw):
    """The mean of nine points, in place, so that each sees the new values before it."""
    steps = time_steps(n)

    def program(A):
        with hcl.for_(0, steps, tag="time"):
            with hcl.for_(1, n - 1, name="i") as i:
                with hcl.for_(1, n, name="j") as j:
                    A[i][j] = sum(A[i + di][j + dj] for di in (-1, 0, 1) for dj in (-1, 0, 1)) / 9

    def reference(A):
        # The points with one value of 2i + j do not depend on each other.
        rows, columns = np.mgrid[1 : n - 1, 1:n]
        front = 2 * rows + columns
        waves = [(rows[front == each], columns[front == each]) for each in np.unique(front)]
        for i, j in waves * steps:
            A[i, j] = sum(A[i + di, j + dj] for di in (-1, 0, 1) for dj in (-1, 0, 1)) / 9

    return Problem(program, reference, [draw(n, n + 1)])


@kernel("fdtd-2d")
def fdtd_2d(n, draw):
    """Maxwell's equations on a Yee grid, with a source that drives the first row of ey."""
    steps = time_steps(n)

    def program(ex, ey, hz, source):
        def step(t):
            def new_ey(i, j):
                return hcl.select(i == 0, source[t], ey[i, j] - 0.5 * (hz[i, j] - hz[i - 1, j]))

            def advance_ex(i, j):
                ex[i, j + 1] -= 0.5 * (hz[i, j + 1] - hz[i, j])

            def advance_hz(i, j):
                hz[i, j] -= 0.7 * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])

            hcl.update(ey, new_ey, "advance_ey")
            hcl.mutate((n, n), advance_ex, "advance_ex")
            hcl.mutate((n - 1, n), advance_hz, "advance_hz")

        hcl.mutate((steps,), step, "time")

    def reference(ex, ey, hz, source):
        for drive in source:
            ey[0] = drive
            ey[1:] -= 0.5 * np.diff(hz, axis=0)
            ex[:, 1:] -= 0.5 * np.diff(hz, axis=1)
            hz[:-1, :-1] -= 0.7 * (np.diff(ex, axis=1)[:-1] + np.diff(ey, axis=0)[:, :-1])

    return Problem(program, reference, [*draw(3, n, n + 1), draw(steps)])


@kernel("adi")
def adi(n, draw):
    """Heat diffusion by alternating directions, with the border held at 1.

    Each half step is explicit along one dimension, and solves tridiagonal systems along the other.
    """
    steps = time_steps(n)
    # Diffusivity times half a time step, over the square of the grid spacing.
    down, across = n * n / steps, n * n / (2 * steps)

    def half_step(old, new, implicit, explicit, name):
        """`old(line, at)` reads a point, and `new(line, at, value)` writes one."""

        def solve(before):
            line = before + 1
            # Thomas's algorithm: point k is slope[k] times point k + 1, plus offset[k].
            slope = hcl.compute((n,), lambda k: 0, "slope")
            offset = hcl.compute((n,), lambda k: 1, "offset")
            with hcl.for_(1, n - 1, name="eliminate") as k:
                curvature = old(line - 1, k) - 2 * old(line, k) + old(line + 1, k)
                pivot = hcl.scalar(1 + implicit * (2 - slope[k - 1]), "pivot")
                slope[k] = implicit / pivot.v
                offset[k] = (
                    old(line, k) + explicit * curvature + implicit * offset[k - 1]
                ) / pivot.v
            point = hcl.scalar(1, "point")
            with hcl.for_(n - 2, 0, -1, name="substitute") as k:
                point.v = slope[k] * point.v + offset[k]
                new(line, k, point.v)

        hcl.mutate((n - 2,), solve, name)

    def program(u):
        v = hcl.copy(u, "v")

        def set_v(column, row, value):
            v[row, column] = value

        def set_u(row, column, value):
            u[row, column] = value

        with hcl.for_(0, steps, tag="time"):
            half_step(lambda column, row: u[row, column], set_v, down, across, "columns")
            half_step(lambda row, column: v[row, column], set_u, across, down, "rows")

    def reference(u):
        laplacian = np.eye(n, k=-1) - 2 * np.eye(n) + np.eye(n, k=1)
        laplacian[[0, -1]] = 0
        for grid, implicit, explicit in [(u, down, across), (u.T, across, down)] * steps:
            known = grid + explicit * grid @ laplacian.T
            solved = np.linalg.solve(np.eye(n) - implicit * laplacian, known)
            # Rounding errors in the border would grow with every step.
            grid[1:-1, 1:-1] = solved[1:-1, 1:-1]

    return Problem(program, reference, [np.pad(draw(n - 2, n - 2), 1, constant_values=1)])
