"""How each operation becomes a formula or stages. Importing a file registers its rules."""

from hcl.pytorch.rules import elementwise, indexing, products, reductions, separable, views, windows
from hcl.pytorch.rules.registry import Kind, Op, Rule, rule_for

__all__ = [
    "Kind",
    "Op",
    "Rule",
    "elementwise",
    "indexing",
    "products",
    "reductions",
    "rule_for",
    "separable",
    "views",
    "windows",
]
