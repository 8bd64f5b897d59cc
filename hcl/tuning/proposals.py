"""What to try next: Optuna's suggestions, in turn with small changes to the best trials so far.

A planner's first options are already good, so most gains lie a step or two from them. Its later
decisions depend on earlier ones, so the space is learnt from the trials as they come.
"""

from __future__ import annotations

import random
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from hcl.targets.table import GOALS
from hcl.tuning.extras import optional
from hcl.tuning.trials import MEASURED, Choices, Decision, Trial, decide, pareto_front

# Optuna proposes one trial in this many. Knobs get more, since they have no good first guess.
_PERIOD_FOR_PLANNERS, _PERIOD_FOR_KNOBS = 4, 2
_RANDOM_START = 8
_SHARE_AROUND_THE_BEST = 0.6


@dataclass
class _Node:
    """A decision, and what followed each option that was taken at it. A leaf has none."""

    decision: Decision | None = None
    after: dict[str, _Node] = field(default_factory=dict)


class Proposals:
    def __init__(
        self, target: str, knobs: Mapping[str, tuple[str, ...]], seed: int, reference: Choices
    ) -> None:
        self._reference = reference
        self._target, self._knobs, self._random = target, knobs, random.Random(seed)
        self._model = _Model(target, seed)
        self._model.learn_options(decide(name, each, {}) for name, each in knobs.items())
        self._trials: list[Trial] = []
        self._tree, self._asked = _Node(), set[frozenset[tuple[str, str]]]()
        # How often each option was taken, and the trials with no new neighbour left.
        self._taken, self._exhausted = Counter[tuple[str, str]](), set[int]()

    def record(self, trial: Trial) -> None:
        self._trials.append(trial)
        self.reserve(trial.requested)
        self._taken.update(trial.choices.items())
        node = self._tree
        for decision in trial.decisions:
            node.decision = decision
            node = node.after.setdefault(decision.taken, _Node())
        self._model.record(trial)

    def reserve(self, requested: Choices) -> None:
        """These choices will not be proposed again."""
        self._asked.add(frozenset(requested.items()))

    def next(self) -> Choices | None:
        """None if nothing new can be tried until a running trial ends."""
        period = _PERIOD_FOR_KNOBS if self._knobs else _PERIOD_FOR_PLANNERS
        is_early = len(self._asked) < _RANDOM_START

        def candidates() -> Iterator[Choices]:
            yield {}
            statuses = {trial.status for trial in self._trials}
            if "too inexact" in statuses and "ok" not in statuses:
                yield self._reference
            if bool(self._knobs) if is_early else len(self._asked) % period == 0:
                yield self._model.suggestion()
            for trial in self._bases():
                yield from self._neighbours(trial)
                self._exhausted.add(trial.number)

        for requested in candidates():
            if self._is_new(requested):
                self.reserve(requested)
                return requested
        return None

    def _is_new(self, requested: Choices) -> bool:
        if frozenset(requested.items()) in self._asked:
            return False
        node: _Node | None = self._tree
        while node is not None and (met := node.decision) is not None:
            node = node.after.get(decide(met.name, met.options, requested).taken)
        return node is None or node is self._tree

    def _bases(self) -> list[Trial]:
        """The trials to vary. The best comes first, or at times another one on the front."""
        open_trials = (trial for trial in self._trials if trial.number not in self._exhausted)
        ranked = sorted(open_trials, key=lambda trial: trial.rank(self._target))
        front = pareto_front(self._trials, self._target)
        if len(front) > 1 and self._random.random() > _SHARE_AROUND_THE_BEST:
            ranked.insert(0, self._random.choice(front))
        return ranked

    def _neighbours(self, trial: Trial) -> Iterator[Choices]:
        """Every change of one decision, starting with nearby and rarely tried options."""
        changes = []
        for each in trial.decisions:
            here = each.options.index(each.taken)
            for at, option in enumerate(each.options):
                order = self._taken[each.name, option], abs(at - here)
                changes.append((*(order[::-1] if self._knobs else order), each, option))
        self._random.shuffle(changes)
        own = {each.name: each.taken for each in trial.decisions if each.taken != each.options[0]}
        for *_, each, option in sorted(changes, key=lambda change: change[:2]):
            others = {name: taken for name, taken in own.items() if name != each.name}
            yield others if option == each.options[0] else others | {each.name: option}


class _Model:
    """Optuna's tree-structured Parzen estimator, over every decision met so far."""

    def __init__(self, target: str, seed: int) -> None:
        self._optuna, self._target, self._seed = optional("optuna"), target, seed
        # The first option of a decision stays first.
        self._options: dict[str, dict[str, None]] = {}
        self._trials: list[Trial] = []
        self._study: Any = None
        self._told = 0

    def learn_options(self, decisions: Iterable[Decision]) -> None:
        for each in decisions:
            known = self._options.setdefault(each.name, {})
            if not known.keys() >= set(each.options):
                known |= dict.fromkeys(each.options)
                # A study's distributions cannot change.
                self._study = None

    def record(self, trial: Trial) -> None:
        self.learn_options(trial.decisions)
        if trial.status in MEASURED:
            self._trials.append(trial)

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        logging = self._optuna.logging
        verbosity = logging.get_verbosity()
        logging.set_verbosity(logging.ERROR)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        finally:
            logging.set_verbosity(verbosity)

    def suggestion(self) -> Choices:
        optuna, kinds = self._optuna, self._optuna.distributions
        scales = {name: _scale(list(options)) for name, options in self._options.items()}
        space = {
            name: kinds.IntDistribution(0, len(options) - 1)
            if is_ordered
            else kinds.CategoricalDistribution(range(len(options)))
            for name, (options, is_ordered) in scales.items()
        }
        with self._quietly():
            if self._study is None:
                seed = (self._seed + len(self._trials)) % 2**32
                sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_START)
                directions = ["minimize"] * len(GOALS[self._target])
                self._study = optuna.create_study(sampler=sampler, directions=directions)
                self._told = 0
            for trial in self._trials[self._told :]:
                taken = {d.name: scales[d.name][0].index(d.taken) for d in trial.decisions}
                # A trial that breaks a limit ranks behind all others. Optuna needs floats here.
                penalty = 0.0 if trial.status == "ok" else 2.0**40
                self._study.add_trial(
                    optuna.trial.create_trial(
                        params=taken,
                        distributions={name: space[name] for name in taken},
                        values=[penalty + goal for goal in trial.goals(self._target)],
                    )
                )
            self._told = len(self._trials)
            asked = self._study.ask(space)
            # The trial that really runs may meet other decisions, and is added when it ends.
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
        requested = {name: scales[name][0][at] for name, at in asked.params.items()}
        return {name: x for name, x in requested.items() if x != next(iter(self._options[name]))}


def _scale(options: Sequence[str]) -> tuple[Sequence[str], bool]:
    """The options, in order of size if they are numbers, and whether they are."""
    with suppress(ValueError):
        return sorted(options, key=float), True
    return options, False
