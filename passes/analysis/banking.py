"""Where an element of a partitioned buffer lies: which bank, and where in it."""

from __future__ import annotations

from collections.abc import Sequence

from hcl.ir import make
from hcl.ir.buffer import Buffer
from hcl.ir.expr import Const, Expr


def bank_and_offset(buffer: Buffer, indices: Sequence[Expr]) -> tuple[Expr, Expr]:
    """Banks are numbered row-major over the partitioned dimensions. The indices are in range."""
    banks, within = [], list(indices)
    for banking in buffer.banking:
        index = indices[banking.dim]
        if banking.kind == "complete":
            banks.append(index)
            within[banking.dim] = Const(0)
            continue
        is_cyclic = banking.kind == "cyclic"
        period = Const(banking.factor if is_cyclic else buffer.bank_shape[banking.dim])
        quotient, remainder = make.binary("div", index, period), make.binary("rem", index, period)
        banks.append(remainder if is_cyclic else quotient)
        within[banking.dim] = quotient if is_cyclic else remainder
    factors = [banking.factor for banking in buffer.banking]
    return make.row_major(banks, factors), make.row_major(within, buffer.bank_shape)
