"""Factorisations and linear systems, on inputs that are well conditioned at every size."""

import numpy as np

import hcl
from benchmarks.polybench.problem import Problem, kernel


def dominant(matrix):
    """With a diagonal so large that elimination needs no pivoting."""
    return matrix + (len(matrix) + 1) * np.eye(*matrix.shape)


def dot(start, stop, term):
    k = hcl.reduce_axis(start, stop, "k")
    return hcl.sum(term(k), axis=k)


def factorise(A):
    """A = L U in place; the diagonal of L is all ones, and is not stored."""
    with hcl.for_(0, len(A), tag="rows") as i:
        with hcl.for_(0, i, name="lower") as j:
            A[i, j] = (A[i, j] - dot(0, j, lambda k: A[i, k] * A[k, j])) / A[j, j]
        with hcl.for_(i, len(A), name="upper") as j:
            A[i, j] -= dot(0, i, lambda k: A[i, k] * A[k, j])


def eliminate(A):
    """What `factorise` gives, by Gaussian elimination in NumPy."""
    for k in range(len(A)):
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])


@kernel("cholesky")
def cholesky(n, draw):
    """A = L L', with L written over the lower triangle of A."""

    def program(A):
        with hcl.for_(0, n, tag="rows") as i:
            with hcl.for_(0, i + 1, name="j") as j:
                rest = hcl.scalar(A[i][j], "rest")
                with hcl.for_(0, j, name="k") as k:
                    rest.v -= A[i][k] * A[j][k]
                with hcl.if_(i == j):
                    A[i][j] = hcl.sqrt(rest.v)
                with hcl.else_():
                    A[i][j] = rest.v / A[j][j]

    def reference(A):
        A[:] = np.linalg.cholesky(A) + np.triu(A, 1)

    half = draw(n, n) / 2
    return Problem(program, reference, [dominant(half + half.T)])


@kernel("durbin")
def durbin(n, draw):
    """Solves T y = -r, where T is the symmetric Toeplitz matrix of (1, r[0], ..., r[n - 2])."""

    def program(r):
        y = hcl.compute((n,), lambda i: 0, "y")
        error = hcl.scalar(1, "error")
        with hcl.for_(0, n, tag="orders") as m:
            residual = r[m] + dot(0, m, lambda k: r[m - 1 - k] * y[k])
            reflection = hcl.scalar(-residual / error.v, "reflection")
            extended = hcl.compute((n,), lambda i: 0, "extended")
            with hcl.for_(0, m, name="extend") as i:
                extended[i] = y[i] + reflection.v * y[m - 1 - i]
            with hcl.for_(0, m, name="keep") as i:
                y[i] = extended[i]
            y[m] = reflection.v
            error.v *= 1 - reflection.v * reflection.v
        return y

    def reference(r):
        lags = np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
        return np.linalg.solve(np.append(1, r)[lags], -r)

    return Problem(program, reference, [draw(n) / (2 * n)])


@kernel("gramschmidt")
def gramschmidt(n, draw):
    """A = Q R by the modified Gram-Schmidt process, which leaves A's columns orthogonal."""
    rows = n + 2

    def program(A):
        Q = hcl.compute(A.shape, lambda i, j: 0, "Q")
        R = hcl.compute((n, n), lambda i, j: 0, "R")
        with hcl.for_(0, n, tag="columns") as c:
            R[c, c] = hcl.sqrt(dot(0, rows, lambda k: A[k, c] * A[k, c]))
            with hcl.for_(0, rows, name="normalise") as i:
                Q[i, c] = A[i, c] / R[c, c]
            with hcl.for_(c + 1, n, name="j") as j:
                R[c, j] = dot(0, rows, lambda k: Q[k, c] * A[k, j])
                with hcl.for_(0, rows, name="project") as i:
                    A[i, j] -= Q[i, c] * R[c, j]
        return Q, R

    def reference(A):
        Q, R = np.linalg.qr(A)
        A[:] = Q * np.diag(R)
        signs = np.sign(np.diag(R))
        return Q * signs, R * signs[:, None]

    return Problem(program, reference, [dominant(draw(rows, n))])


@kernel("lu")
def lu(n, draw):
    """A = L U, in place and without pivoting."""

    def program(A):
        factorise(A)

    return Problem(program, eliminate, [dominant(draw(n, n))])


@kernel("ludcmp")
def ludcmp(n, draw):
    """Solves A x = b by factorising A in place, then substituting forward and back."""

    def program(A, b):
        factorise(A)
        x = hcl.copy(b, "x")
        with hcl.for_(0, n, tag="forward") as i:
            x[i] -= dot(0, i, lambda k: A[i, k] * x[k])
        with hcl.for_(n - 1, -1, -1, tag="back") as i:
            x[i] = (x[i] - dot(i + 1, n, lambda k: A[i, k] * x[k])) / A[i, i]
        return x

    def reference(A, b):
        x = np.linalg.solve(A, b)
        eliminate(A)
        return x

    return Problem(program, reference, [dominant(draw(n, n)), draw(n)])


@kernel("trisolv")
def trisolv(n, draw):
    """Solves L x = b, where L is lower triangular."""

    def program(L, b):
        x = hcl.copy(b, "x")
        hcl.update(x, lambda i: (x[i] - dot(0, i, lambda k: L[i, k] * x[k])) / L[i, i], "solve")
        return x

    return Problem(program, np.linalg.solve, [np.tril(dominant(draw(n, n))), draw(n)])
