"""The live ranges of scratchpad buffers, and the check that live buffers never overlap."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hcl.ir.buffer import Buffer, Space
from hcl.ir.expr import Load
from hcl.ir.npu_commands import unit_of
from hcl.ir.stmt import Alloc, Block, For, Stmt, While
from hcl.ir.storage import cell_bytes
from hcl.ir.walk import blocks, expressions, subexpressions, targets
from hcl.support.errors import IRError

ALIGNMENT = 8


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def slot_bytes(buffer: Buffer) -> int:
    return aligned(buffer.size * cell_bytes(buffer.dtype))


def occupied_bytes(buffer: Buffer) -> int:
    return slot_bytes(buffer) * buffer.slots


@dataclass(slots=True)
class PositionRange:
    """Statements from `first` to `last`, numbered from 1 in the order of the text."""

    first: int
    last: int

    def meets(self, other: PositionRange) -> bool:
        return self.first <= other.last and other.first <= self.last


@dataclass(frozen=True, slots=True)
class Lifetime:
    """From a buffer's first use to its last, with the whole of any loop or command in between."""

    buffer: Buffer
    used: PositionRange
    # The loops around its Alloc, outermost first.
    loops: tuple[PositionRange, ...]

    @property
    def live(self) -> PositionRange:
        """With two slots, one is being filled or drained all through the loop."""
        return self.loops[-1] if self.buffer.slots > 1 and self.loops else self.used

    def meets(self, other: Lifetime) -> bool:
        return self.live.meets(other.live)


def lifetimes(block: Block) -> list[Lifetime]:
    """The lifetimes of the buffers in the scratchpad, in the order of their Allocs."""
    finder = _Finder()
    finder.block(block)
    return [
        Lifetime(
            buffer, PositionRange(min(u.first for u in uses), max(u.last for u in uses)), loops
        )
        for buffer, loops, uses in finder.found.values()
        if uses
    ]


@dataclass
class _Finder:
    found: dict[int, tuple[Buffer, tuple[PositionRange, ...], list[PositionRange]]] = field(
        default_factory=dict
    )
    _position: int = 0
    # The loops and commands around the present statement.
    _open: list[PositionRange] = field(default_factory=list)

    def block(self, block: Block) -> None:
        for stmt in block:
            self._position += 1
            here = PositionRange(self._position, self._position)
            is_whole = isinstance(stmt, (For, While)) or unit_of(stmt) is not None
            if isinstance(stmt, Alloc) and stmt.buffer.space == Space.SCRATCHPAD:
                self.found[stmt.buffer.id] = stmt.buffer, tuple(self._open), []
            for _, loops, uses in (self.found[n] for n in _touched(stmt) if n in self.found):
                uses.append(self._open[len(loops)] if len(self._open) > len(loops) else here)
            self._open += [here] * is_whole
            for inner in blocks(stmt):
                self.block(inner)
            if is_whole:
                self._open.pop().last = self._position


def _touched(stmt: Stmt) -> set[int]:
    loads = (each for each in subexpressions(*expressions(stmt)) if isinstance(each, Load))
    return {*targets(stmt), *(load.buffer for load in loads)}


def live_together(lives: Sequence[Lifetime]) -> Iterable[list[Lifetime]]:
    """For each lifetime, those that are live when it starts. It is listed last among them."""
    live: list[Lifetime] = []
    for newest in sorted(lives, key=lambda life: life.live.first):
        live = [*(life for life in live if life.meets(newest)), newest]
        yield live


def fullest(lives: Sequence[Lifetime]) -> list[Buffer]:
    """The buffers that are live at the peak of scratchpad use."""
    groups = ([life.buffer for life in live] for live in live_together(lives))
    return max(groups, key=lambda group: sum(map(occupied_bytes, group)), default=[])


def addresses(buffer: Buffer) -> range:
    start = buffer.address or 0
    return range(start, start + occupied_bytes(buffer))


def share_bytes(one: Buffer, other: Buffer) -> bool:
    mine, theirs = addresses(one), addresses(other)
    return max(mine.start, theirs.start) < min(mine.stop, theirs.stop)


def check_addresses(block: Block, capacity: int | None) -> None:
    def described(buffer: Buffer) -> str:
        span = addresses(buffer)
        return f"{buffer.name} (bytes {span.start} to {span.stop - 1})"

    placed = [life for life in lifetimes(block) if life.buffer.address is not None]
    for *others, newest in live_together(placed):
        buffer = newest.buffer
        if addresses(buffer).start % ALIGNMENT:
            raise IRError(f"{buffer.name} must start at a multiple of {ALIGNMENT}", buffer.loc)
        if capacity is not None and addresses(buffer).stop > capacity:
            problem = f"{described(buffer)} ends past the scratchpad's {capacity} bytes"
            raise IRError(problem, buffer.loc)
        for other in others:
            if share_bytes(other.buffer, buffer):
                pair = f"{described(other.buffer)} and {described(buffer)}"
                raise IRError(f"{pair} are live together and overlap in the scratchpad", buffer.loc)
