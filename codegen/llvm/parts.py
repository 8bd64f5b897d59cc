"""The interface through which a back end changes what the LLVM emitter does."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from hcl.codegen.llvm.builder import Val
from hcl.ir.buffer import Buffer
from hcl.ir.expr import Expr, Node
from hcl.ir.stmt import Block, For, Stmt, While


class Part:
    """One concern of a back end, such as vectors or a simulator's clock. It overrides some hooks.

    The emitter asks its parts in order. The first part that gives a true result has emitted the
    node. If none does, the emitter emits plain sequential code.
    """

    def statements(self, block: Block, start: int) -> int:
        """May emit a run of statements from `block[start]` on. Returns how many it emitted."""
        return 0

    def statement(self, stmt: Stmt) -> bool:
        return False

    def loop(self, loop: For, start: Val, stop: Val) -> bool:
        """May emit the iterations of a loop whose bounds have been evaluated."""
        return False

    def expression(self, expr: Expr) -> Val | None:
        return None

    def declare(self, buffer: Buffer) -> bool:
        """May give a buffer its memory, by setting its entry in the emitter's `pointers`."""
        return False

    def offset(self, buffer: Buffer, indices: Sequence[Expr], is_write: bool) -> Val | None:
        """May compute where an element lies in its buffer's memory."""
        return None

    # The hooks below only add code, so the emitter calls them on every part.

    def around(self, stmt: Stmt) -> AbstractContextManager[object]:
        """Adds code before and after a statement. The first part is the outermost."""
        return nullcontext()

    def end_iteration(self, loop: For | While) -> None:
        pass

    def before_stop(self, site: Node) -> None:
        """Adds code on the path where `site` ends the run."""

    def before_return(self) -> None:
        pass
