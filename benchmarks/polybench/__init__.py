"""The 30 PolyBench kernels, written in hcl from their mathematical definitions.

    problem = KERNELS["gemm"](size=64)
    arguments = problem.arguments()
    hcl.build(problem.schedule())(*arguments)
    problem.check(arguments)

Extents are `size` or a little more, so that no matrix is square unless it has to be.
"""

from benchmarks.polybench import blas, datamining, medley, products, solvers, stencils
from benchmarks.polybench.problem import KERNELS, Problem

__all__ = ["KERNELS", "Problem", "blas", "datamining", "medley", "products", "solvers", "stencils"]
