"""Chains of matrix and vector products."""

import hcl
from benchmarks.polybench.blas import ALPHA, BETA
from benchmarks.polybench.problem import Problem, kernel


def matmul(A, B, name):
    k = hcl.reduce_axis(0, A.shape[1], "k")
    shape = (A.shape[0], B.shape[1])
    return hcl.compute(shape, lambda i, j: hcl.sum(A[i, k] * B[k, j], axis=k), name)


def matvec(A, x, name):
    j = hcl.reduce_axis(0, A.shape[1], "j")
    return hcl.compute(A.shape[:1], lambda i: hcl.sum(A[i, j] * x[j], axis=j), name)


def vecmat(x, A, name):
    i = hcl.reduce_axis(0, A.shape[0], "i")
    return hcl.compute(A.shape[1:], lambda j: hcl.sum(x[i] * A[i, j], axis=i), name)


@kernel("2mm")
def two_mm(n, draw):
    """D = alpha A B C + beta D."""

    def program(A, B, C, D):
        ABC = matmul(matmul(A, B, "AB"), C, "ABC")
        hcl.update(D, lambda i, j: ALPHA * ABC[i, j] + BETA * D[i, j], "scale")

    def reference(A, B, C, D):
        D[:] = ALPHA * A @ B @ C + BETA * D

    inputs = [draw(n, n + 1), draw(n + 1, n + 2), draw(n + 2, n + 3), draw(n, n + 3)]
    return Problem(program, reference, inputs)


@kernel("3mm")
def three_mm(n, draw):
    """G = (A B) (C D)."""

    def program(A, B, C, D):
        return matmul(matmul(A, B, "E"), matmul(C, D, "F"), "G")

    def reference(A, B, C, D):
        return (A @ B) @ (C @ D)

    return Problem(program, reference, [draw(n + k, n + k + 1) for k in range(4)])


@kernel("atax")
def atax(n, draw):
    """y = A' A x."""

    def program(A, x):
        return vecmat(matvec(A, x, "Ax"), A, "y")

    def reference(A, x):
        return A.T @ (A @ x)

    return Problem(program, reference, [draw(n, n + 1), draw(n + 1)])


@kernel("bicg")
def bicg(n, draw):
    """q = A p and s = A' r, the products in a step of the biconjugate gradient method."""

    def program(A, p, r):
        return matvec(A, p, "q"), vecmat(r, A, "s")

    def reference(A, p, r):
        return A @ p, A.T @ r

    return Problem(program, reference, [draw(n, n + 1), draw(n + 1), draw(n)])


@kernel("doitgen")
def doitgen(n, draw):
    """Each vector along the last dimension of A is multiplied by C, in place."""

    def program(A, C):
        def transform(r, q):
            product = vecmat(A[r][q], C, "product")
            with hcl.for_(0, n + 2, name="p") as p:
                A[r, q, p] = product[p]

        hcl.mutate((n, n + 1), transform, "transform")

    def reference(A, C):
        A[:] = A @ C

    return Problem(program, reference, [draw(n, n + 1, n + 2), draw(n + 2, n + 2)])


@kernel("mvt")
def mvt(n, draw):
    """x1 += A y1 and x2 += A' y2."""

    def program(A, x1, x2, y1, y2):
        def accumulate(i, j):
            x1[i] += A[i, j] * y1[j]
            x2[j] += A[i, j] * y2[i]

        hcl.mutate(A.shape, accumulate, "accumulate")

    def reference(A, x1, x2, y1, y2):
        x1 += A @ y1
        x2 += A.T @ y2

    return Problem(program, reference, [draw(n, n), *draw(4, n)])
