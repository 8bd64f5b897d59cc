"""Makes a program safe to run on random inputs."""

from __future__ import annotations

from dataclasses import replace

from hcl.ir import make
from hcl.ir.buffer import Buffer, Kind
from hcl.ir.expr import FLOAT_FUNCTIONS, TRUE, Cast, Compare, Const, Expr, Load, Logical, Unary
from hcl.ir.module import Module
from hcl.ir.stmt import Alloc, Assert, Block, For, OnDevice, Print, Stmt, Store, While
from hcl.ir.types import FLOAT32, FLOAT64, INT64
from hcl.ir.walk import rewrite, rewrite_expressions
from hcl.passes.analysis.ranges import Ranges
from hcl.passes.analysis.work import estimate_work
from hcl.passes.fpga.tasks import drop_tasks
from hcl.support.options import compiler_options

# A program that surely evaluates fewer nodes than this ends within seconds.
_MOST_UNCOUNTED_WORK = 2e10


def for_trial(module: Module) -> Module:
    """Removes prints, makes every assertion raise, and stops a run that seems endless.

    while c { ... }    ->    while c { left -= 1; assert(left > 0); ... }
    """
    module = drop_tasks(module)
    counter = Buffer(module.next_id, "iterations", INT64, (1,), Kind.TEMPORARY)
    left = Load(counter.id, (Const(0),), INT64)
    is_counted = estimate_work(module.body, Ranges(module.body)) > _MOST_UNCOUNTED_WORK
    most = compiler_options().most_trial_iterations
    problem = f"the program is still running after {most:,} iterations\n"

    def change(stmt: Stmt) -> Stmt | Block:
        if isinstance(stmt, Assert):
            return replace(stmt, raises=True)
        if isinstance(stmt, (For, While)) and is_counted:
            step = Store(counter.id, left.indices, make.sub(left, 1))
            check = Assert(make.compare("gt", left, 0), problem, loc=stmt.loc)
            return replace(stmt, body=(step, check, *stmt.body))
        if isinstance(stmt, Print):
            # These always hold, and keep whatever faults the values have.
            tests = (Logical("or", Compare("eq", value, value), TRUE) for value in stmt.values)
            return tuple(Assert(test, "") for test in tests)
        if isinstance(stmt, Alloc):
            return replace(stmt, buffer=stmt.buffer.in_space(None))
        return stmt.body if isinstance(stmt, OnDevice) else stmt

    start = Alloc(counter), Store(counter.id, left.indices, Const(most, INT64))
    # Host and device share the counter, so they become one.
    params = tuple(param.in_space(None) for param in module.params)
    body = (*start, *rewrite(rewrite_expressions(module.body, _precise), change))
    return replace(module, params=params, body=body, next_id=counter.id + 1, placed=False)


def _precise(expr: Expr) -> Expr:
    """The CPU's own functions may be off by a bit, which a cast to an integer would magnify."""
    if isinstance(expr, Unary) and expr.op in FLOAT_FUNCTIONS and expr.dtype == FLOAT32:
        return Cast(Unary(Cast(expr.value, FLOAT64), expr.op), FLOAT32)
    return expr
