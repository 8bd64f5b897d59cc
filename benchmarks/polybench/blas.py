"""Routines from the BLAS."""

import numpy as np

import hcl
from benchmarks.polybench.problem import Problem, kernel

ALPHA, BETA = 1.5, 1.2


@kernel("gemm")
def gemm(n, draw):
    """C = alpha A B + beta C."""

    def program(A, B, C):
        k = hcl.reduce_axis(0, n + 2, "k")
        hcl.update(
            C, lambda i, j: ALPHA * hcl.sum(A[i, k] * B[k, j], axis=k) + BETA * C[i, j], "gemm"
        )

    def reference(A, B, C):
        C[:] = ALPHA * A @ B + BETA * C

    return Problem(program, reference, [draw(n, n + 2), draw(n + 2, n + 1), draw(n, n + 1)])


@kernel("gemver")
def gemver(n, draw):
    """A += u1 v1' + u2 v2', then x += beta A' y + z, then w += alpha A x."""

    def program(A, u1, v1, u2, v2, w, x, y, z):
        k = hcl.reduce_axis(0, n, "k")
        hcl.update(A, lambda i, j: A[i, j] + u1[i] * v1[j] + u2[i] * v2[j], "rank2")
        hcl.update(x, lambda i: x[i] + BETA * hcl.sum(A[k, i] * y[k], axis=k) + z[i], "add_x")
        hcl.update(w, lambda i: w[i] + ALPHA * hcl.sum(A[i, k] * x[k], axis=k), "add_w")

    def reference(A, u1, v1, u2, v2, w, x, y, z):
        A += np.outer(u1, v1) + np.outer(u2, v2)
        x += BETA * A.T @ y + z
        w += ALPHA * A @ x

    return Problem(program, reference, [draw(n, n), *draw(8, n)])


@kernel("gesummv")
def gesummv(n, draw):
    """y = alpha A x + beta B x."""

    def program(A, B, x):
        j = hcl.reduce_axis(0, n, "j")

        def row(i):
            return ALPHA * hcl.sum(A[i, j] * x[j], axis=j) + BETA * hcl.sum(B[i, j] * x[j], axis=j)

        return hcl.compute((n,), row, "y")

    def reference(A, B, x):
        return ALPHA * A @ x + BETA * B @ x

    return Problem(program, reference, [draw(n, n), draw(n, n), draw(n)])


@kernel("symm")
def symm(n, draw):
    """C = alpha A B + beta C, where only the lower triangle of the symmetric A is stored."""

    def program(A, B, C):
        k = hcl.reduce_axis(0, n, "k")

        def element(i, j):
            mirrored = hcl.select(k <= i, A[i, k], A[k, i])
            return ALPHA * hcl.sum(mirrored * B[k, j], axis=k) + BETA * C[i, j]

        hcl.update(C, element, "symm")

    def reference(A, B, C):
        C[:] = ALPHA * (np.tril(A) + np.tril(A, -1).T) @ B + BETA * C

    return Problem(program, reference, [draw(n, n), draw(n, n + 1), draw(n, n + 1)])


@kernel("syrk")
def syrk(n, draw):
    """The lower triangle of C = alpha A A' + beta C."""

    def program(A, C):
        with hcl.for_(0, n, tag="rows") as i:
            with hcl.for_(0, i + 1, name="j") as j:
                C[i][j] *= BETA
                with hcl.for_(0, n + 1, name="k") as k:
                    C[i][j] += ALPHA * A[i][k] * A[j][k]

    def reference(A, C):
        np.copyto(C, ALPHA * A @ A.T + BETA * C, where=np.tri(n, dtype=bool))

    return Problem(program, reference, [draw(n, n + 1), draw(n, n)])


@kernel("syr2k")
def syr2k(n, draw):
    """The lower triangle of C = alpha (A B' + B A') + beta C."""

    def program(A, B, C):
        k = hcl.reduce_axis(0, n + 1, "k")

        def element(i, j):
            with hcl.if_(j <= i):
                both = hcl.sum(A[i, k] * B[j, k] + B[i, k] * A[j, k], axis=k)
                C[i, j] = ALPHA * both + BETA * C[i, j]

        hcl.mutate(C.shape, element, "syr2k")

    def reference(A, B, C):
        np.copyto(C, ALPHA * (A @ B.T + B @ A.T) + BETA * C, where=np.tri(n, dtype=bool))

    return Problem(program, reference, [draw(n, n + 1), draw(n, n + 1), draw(n, n)])


@kernel("trmm")
def trmm(n, draw):
    """B = alpha A' B, where A is lower triangular with an implied diagonal of ones."""

    def program(A, B):
        def element(i, j):
            k = hcl.reduce_axis(i + 1, n, "k")
            return ALPHA * (B[i, j] + hcl.sum(A[k, i] * B[k, j], axis=k))

        hcl.update(B, element, "trmm")

    def reference(A, B):
        B[:] = ALPHA * (np.tril(A, -1) + np.eye(n)).T @ B

    return Problem(program, reference, [draw(n, n), draw(n, n + 1)])
