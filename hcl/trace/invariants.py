"""Finds the reductions and calls inside a reduction that need not run at each of its steps.

In `sum(exp(A[k] - max(A[r], axis=r)), axis=k)` the maximum is an expression like any other, so
it would be evaluated for every k. It becomes an argument of the sum instead.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from hcl.ir.expr import Expr, lazy_condition
from hcl.trace.nodes import Computed, Symbol, operands_first


def has_effects(roots: Sequence[Expr]) -> bool:
    return any(isinstance(node, Computed) and node.has_effects for node in operands_first(roots))


def symbols_used(roots: Sequence[Expr]) -> dict[int, frozenset[Expr]]:
    """The variables that each node depends on, by the node's address."""
    used: dict[int, frozenset[Expr]] = {}
    for node in operands_first(roots):
        own = node.symbols if isinstance(node, Computed) else frozenset[Expr]()
        own = frozenset([node]) if isinstance(node, Symbol) else own
        used[id(node)] = own.union(*(used[id(operand)] for operand in node.operands))
    return used


def lift_invariants(root: Expr, varying: Set[Expr]) -> tuple[Expr, dict[Symbol, Expr]]:
    """`root` with a new symbol for each part that can run first, and what those stand for.

    `root` must have no effects. A part in a lazy arm stays, since it may never be evaluated.
    """
    used = symbols_used([root])
    lifted: dict[Symbol, Expr] = {}
    rebuilt: dict[int, Expr] = {}
    pending, seen = [root], {id(root)}
    while pending:
        node = pending.pop()
        if isinstance(node, Computed) and used[id(node)].isdisjoint(varying):
            rebuilt[id(node)] = symbol = Symbol(node.name, node.dtype, loc=node.loc)
            lifted[symbol] = node
            continue
        for position, operand in reversed(list(enumerate(node.operands))):
            if lazy_condition(node, position) is None and id(operand) not in seen:
                seen.add(id(operand))
                pending.append(operand)
    for node in operands_first([root]):
        if id(node) not in rebuilt and any(id(operand) in rebuilt for operand in node.operands):
            rebuilt[id(node)] = node.with_operands([rebuilt.get(id(x), x) for x in node.operands])
    return rebuilt.get(id(root), root), lifted
