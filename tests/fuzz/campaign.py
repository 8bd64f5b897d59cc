"""Runs seeds until enough schedules are accepted, keeps the score, and shrinks failures."""

import itertools
from collections import Counter, defaultdict
from contextlib import ExitStack

from tests.fuzz.legality import JUDGED
from tests.fuzz.programs import trace
from tests.fuzz.schedules import WEIGHTS
from tests.fuzz.workers import Worker, next_outcome

LEAST_LEGAL_SHARE = 0.95


def outcomes(seeds, jobs=1):
    """The outcome of each seed, in order whatever the number of jobs."""
    seeds, order = itertools.tee(seeds)
    with ExitStack() as stack:
        idle, busy, finished = [stack.enter_context(Worker()) for _ in range(jobs)], [], {}
        for wanted in order:
            while wanted not in finished:
                while idle and (seed := next(seeds, None)) is not None:
                    busy.append(idle.pop())
                    busy[-1].begin(seed)
                worker, outcome = next_outcome(busy)
                finished[outcome.seed] = outcome
                busy.remove(worker)
                idle.append(worker)
            yield finished.pop(wanted)


def shrink(outcome):
    """The same failure from a list of calls of which none can be dropped."""
    with Worker() as worker:
        position = len(outcome.calls)
        while (position := position - 1) >= 0:
            calls = outcome.calls[:position] + outcome.calls[position + 1 :]
            smaller = worker.run(outcome.seed, calls)
            if smaller.failure and smaller.failure.cause == outcome.failure.cause:
                outcome, position = smaller, len(smaller.calls)
    return outcome


def describe(outcome):
    """The program, its calls and, if it fails, the fewest calls that do."""
    parts = [str(trace(outcome.seed)[0].module), "# calls tried", *map(str, outcome.calls)]
    parts += ["\n# schedule", outcome.printed]
    parts += [f"\n# legal, but refused\n{refusal}" for _, refusal in outcome.legal if refusal]
    if not outcome.failure:
        return "\n".join([*parts, f"\n# seed {outcome.seed} passes"])
    small = shrink(outcome)
    parts += ["\n# shrunk to", *map(str, small.calls), f"\n# seed {small.seed} fails"]
    return "\n".join([*parts, small.failure.cause, small.failure.detail])


class Score:
    def __init__(self):
        self.cases = self.accepted = 0
        self.requests, self.legal, self.checks = Counter(), Counter(), Counter()
        # Seeds, by the cause of the failure and by the primitive that refused a legal request.
        self.failures, self.refusals = defaultdict(list), defaultdict(list)

    def add(self, outcome):
        self.cases += 1
        self.accepted += outcome.is_accepted
        self.requests.update(outcome.requests)
        self.checks.update(outcome.checks)
        for label, refusal in outcome.legal:
            self.legal[label, refusal is None] += 1
            if refusal:
                self.refusals[label].append(outcome.seed)
        if outcome.failure:
            self.failures[outcome.failure.cause].append(outcome.seed)

    @property
    def legal_share(self):
        return sum(self.legal[label, True] for label in JUDGED) / max(self.legal.total(), 1)

    def __str__(self):
        def share(counts, label):
            total = counts[label, True] + counts[label, False]
            return f"  {label:15}{counts[label, True]:7} of {total:<7}" + (
                f"{counts[label, True] / total:7.1%}" if total else ""
            )

        def some(seeds):
            return " ".join(map(str, seeds[:8])) + " ..." * (len(seeds) > 8)

        lines = [f"{self.accepted} accepted schedules in {self.cases} cases"]
        lines += [f"  {count} with the {name} check" for name, count in sorted(self.checks.items())]
        lines += ["calls accepted and built", *(share(self.requests, n) for n in WEIGHTS)]
        lines.append(f"calls accepted among those legal by enumeration: {self.legal_share:.1%}")
        for label in JUDGED:
            seeds = self.refusals.get(label)
            lines.append(share(self.legal, label) + (f"  refused: {some(seeds)}" if seeds else ""))
        lines.append(f"{sum(map(len, self.failures.values()))} failures")
        for cause, seeds in sorted(self.failures.items()):
            lines.append(f"  {len(seeds):4} x {cause}: {some(seeds)}")
        return "\n".join(lines)
