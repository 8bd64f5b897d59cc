"""Splits loops whose variable is divided, so that reshapes and groups become plain strides."""

from __future__ import annotations

from dataclasses import replace

from hcl.ir import make
from hcl.ir.expr import Binary, Const
from hcl.ir.module import Ids, Module
from hcl.ir.npu_commands import has_commands
from hcl.ir.stmt import For, Stmt
from hcl.ir.walk import all_expressions, escaping_breaks, rewrite, substitute
from hcl.passes.analysis.lifetimes import named_by_directives
from hcl.passes.opt.simplify import simplify


def split_divided_loops(module: Module) -> Module:
    """Splits each such loop by its divisor, which keeps the order of iterations.

    for i in range(0, 12)                  for i in range(0, 3)
      B[i] = A[i // 4, i % 4]       ->       for i.digit in range(0, 4)
                                               B[4 * i + i.digit] = A[i, i.digit]
    """
    if module.npu is None or has_commands(module):
        return module
    ids, named = Ids(module.next_id), named_by_directives(module)

    def split(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, For) or stmt.id in named or not (base := _largest_divisor(stmt)):
            return stmt
        low = replace(stmt, id=ids.fresh(), name=f"{stmt.name}.digit", stop=Const(base))
        body = substitute(stmt.body, {stmt.id: make.add(make.mul(stmt.var, base), low.var)})
        return replace(
            stmt, stop=Const(stmt.static_extent // base), body=(replace(low, body=body),)
        )

    while True:
        body = rewrite(module.body, split)
        if ids.next == module.next_id:
            return module
        module = simplify(replace(module, body=body, next_id=ids.next))


def _largest_divisor(loop: For) -> int:
    if loop.start != Const(0) or not loop.extent or escaping_breaks(loop.body):
        return 0
    divisors = (
        int(expr.rhs.value)
        for expr in all_expressions(loop.body)
        if isinstance(expr, Binary) and expr.op in ("floordiv", "mod")
        if isinstance(expr.rhs, Const) and expr.lhs == loop.var
    )
    return max((n for n in divisors if 1 < n < loop.extent and loop.extent % n == 0), default=0)
