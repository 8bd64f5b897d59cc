"""Control flow, under HeteroCL's module name."""

from hcl import Stage, and_, break_, def_, elif_, else_, for_, if_, not_, or_, return_, while_

__all__ = [
    "Stage",
    "and_",
    "break_",
    "def_",
    "elif_",
    "else_",
    "for_",
    "if_",
    "not_",
    "or_",
    "return_",
    "while_",
]
