"""A plain model of dataflow: every cycle, each stage in turn moves what it can.

It follows the rules in docs/simulator.md, with real queues and one global clock, and shares no code
with the simulator. Each stage is one loop.
"""

from collections import Counter, deque
from dataclasses import dataclass, field


@dataclass
class Fifo:
    depth: int
    # What a stage sees of it is how it stood at the start of the cycle.
    elements: int = 0
    room: int = 0
    held: int = 0
    peak: int = 0

    def start_cycle(self):
        self.elements, self.room = self.held, self.depth - self.held
        self.entering = self.held

    def move(self, kind):
        if not (self.room if kind == "push" else self.elements):
            return False
        if kind == "push":
            self.room, self.held, self.entering = self.room - 1, self.held + 1, self.entering + 1
            self.peak = max(self.peak, self.entering)
        else:
            self.elements, self.held = self.elements - 1, self.held - 1
        return True


@dataclass
class Stage:
    # For each iteration, its ("pop" or "push", FIFO) in program order.
    iterations: list
    # None unless it is pipelined.
    ii: int | None
    depth: int
    # The stages whose arrays it reads.
    after: list = field(default_factory=list)


def timetable(stage, is_split):
    """Each event with the cycle in which it is due if nothing stalls, and when the stage ends."""
    period, events = stage.ii or stage.depth, []
    pushes = (Counter(fifo for kind, fifo in moves if kind == "push") for moves in stage.iterations)
    first_push = stage.depth - max(max(each.values(), default=0) for each in pushes)
    last, moved = Counter(), {}
    for number, moves in enumerate(stage.iterations):
        start = 1 + number * period
        events.append((start, "enter", number))
        for kind, fifo in moves:
            end = kind if is_split else "both"
            due = max(start + first_push * (kind == "push"), last[end], moved.get(fifo, -1) + 1)
            last[end] = moved[fifo] = due
            events.append((due, kind, fifo))
        events.append((start, "leave", number))
    count = len(stage.iterations)
    loop = (
        count * period if stage.ii is None else (count - 1) * period + max(stage.depth - 1, 1) + 1
    )
    return deque(events), loop + 2


class Running:
    """The front of a stage pops. In a pipeline that also pushes, the back does that, later."""

    def __init__(self, stage, start, has_registers):
        kinds = {kind for moves in stage.iterations for kind, _ in moves}
        self.is_split = has_registers and stage.ii is not None and len(kinds) == 2
        self.front, self.length = timetable(stage, self.is_split)
        self.capacity = -(-stage.depth // (stage.ii or 1))
        self.back, self.left = deque(), {}
        # How far behind its timetable each end is.
        self.front_late = self.back_late = start

    def step(self, cycle, fifos):
        """Returns whether it is still going by itself, as against waiting for another stage."""
        return any([self.step_front(cycle, fifos), self.step_back(cycle, fifos)])

    def step_front(self, cycle, fifos):
        while self.front:
            due, kind, subject = self.front[0]
            if self.is_split and kind in ("push", "leave"):
                self.back.append((self.front_late, *self.front.popleft()))
                self.step_back(cycle, fifos)
                continue
            if self.is_split and kind == "enter" and subject >= self.capacity:
                if subject - self.capacity not in self.left:
                    return False
                self.front_late = max(self.front_late, self.left[subject - self.capacity])
            if kind in ("pop", "push"):
                if cycle < due + self.front_late:
                    return True
                if not fifos[subject].move(kind):
                    return False
                self.front_late = cycle - due
            self.front.popleft()
        return False

    def step_back(self, cycle, fifos):
        while self.back:
            late, due, kind, subject = self.back[0]
            self.back_late = max(self.back_late, late)
            if kind == "leave":
                self.left[subject] = self.back_late
            elif cycle < due + self.back_late:
                return True
            elif fifos[subject].move(kind):
                self.back_late = cycle - due
            else:
                return False
            self.back.popleft()
        return False

    @property
    def finish(self):
        if not self.front and not self.back:
            return self.length + max(self.front_late, self.back_late)
        return None


def run(stages, depths, has_registers=True, history=None):
    """The cycles and each FIFO's peak, or None for a deadlock.

    Without `has_registers`, a pipeline takes nothing new while it cannot push. `history` gains,
    for each cycle, the slots in use in each FIFO.
    """
    fifos, running, cycle = {name: Fifo(depth) for name, depth in depths.items()}, {}, 0
    while True:
        finishes = {name: each.finish for name, each in running.items() if each.finish is not None}
        if len(finishes) == len(stages):
            return max(finishes.values()) - 1, {name: fifo.peak for name, fifo in fifos.items()}
        for fifo in fifos.values():
            fifo.start_cycle()
        is_alive = False
        for name, stage in stages.items():
            if name not in running and all(each in finishes for each in stage.after):
                start = max((finishes[each] for each in stage.after), default=0)
                running[name], is_alive = Running(stage, start, has_registers), True
        for name, each in running.items():
            is_alive |= each.step(cycle, fifos) or (
                each.finish is not None and name not in finishes
            )
        if history is not None:
            history.append({name: fifo.entering for name, fifo in fifos.items()})
        has_moved = any(f.elements + f.room != f.depth for f in fifos.values())
        if not is_alive and not has_moved:
            return None
        cycle += 1
