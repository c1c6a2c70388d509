"""Proposes trials. A proposal depends on the seed, its number and the record, and not on restarts."""

import math
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from ..spec.search_spec import Spec
from ..spec.space import FIELDS, Axis
from ..store.record import Record, Trial
from .outlook import measured, merit, strain
from .study import distribution, held_params, new_study

_SPREAD_TRIALS = 6
# TPE sees the best trials and the latest of the others, which keeps a proposal's cost flat.
_BEST, _LATEST = 20, 60


class Sampler:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.grid = spec, spec.space.grid(spec.defaults)
        axes = spec.space.axes
        self.guided = spec.search.sampler == "tpe"
        # TPE takes a list of numbers by position, so that a good 256 also speaks for 512.
        self.ladders = {name: sorted(axis.values) for name, axis in axes.items() if self.guided and _is_ladder(axis)}
        self.distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(0, len(axis.values) - 1) if name in self.ladders else distribution(name, axis)
            for name, axis in axes.items()
        }

    def propose(self, number: int, earlier: list[Trial], record: Record | None = None) -> dict[str, Any]:
        """Without a record, the objective is the L1 error."""
        seed = int(np.random.SeedSequence([self.spec.search.seed, number]).generate_state(1)[0])
        study = new_study(self.spec)
        if self.guided:
            study.sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=_SPREAD_TRIALS - 1, multivariate=False
            )
            scores = {trial.id: _score(trial, record) for trial in earlier}
            study.add_trials(self._observation(trial, scores[trial.id]) for trial in _telling(earlier, scores))
        else:
            study.sampler = optuna.samplers.RandomSampler(seed)
        asked, point = study.ask(), self.grid[number % len(self.grid)]

        def pick(name: str, axis: Axis) -> Any:
            if name in point:
                return point[name]
            if self.guided and number < _SPREAD_TRIALS:
                return self._spread(name, axis, number)
            if ladder := self.ladders.get(name):
                return ladder[asked.suggest_int(name, 0, len(ladder) - 1)]
            if not axis.is_range:
                return asked.suggest_categorical(name, axis.values)
            suggest = asked.suggest_int if FIELDS[name].type is int else asked.suggest_float
            return suggest(name, axis.values[0], axis.values[1], log=axis.kind == "log_uniform")

        return self.spec.space.draw(pick, self.spec.defaults)

    def leader(self, number: int, earlier: list[Trial], record: Record) -> Trial | None:
        """The best drawn trial, once TPE has taken over from the first draws."""
        drawn = [trial for trial in earlier if trial.l1_error is not None and not trial.included and not trial.origin]
        if not self.guided or number < _SPREAD_TRIALS or self.grid != [{}]:
            return None
        return min(drawn, key=lambda trial: _score(trial, record), default=None)

    def _spread(self, name: str, axis: Axis, number: int) -> Any:
        """A Latin hypercube: between them, the first trials cover each axis evenly."""
        generator = np.random.default_rng([self.spec.search.seed, *name.encode()])
        level = float(generator.permutation(_SPREAD_TRIALS)[number] + generator.random()) / _SPREAD_TRIALS
        if not axis.is_range:
            return axis.values[int(level * len(axis.values))]
        whole = FIELDS[name].type is int
        low, high = axis.values[0], axis.values[1] + whole
        value = low * (high / low) ** level if axis.kind == "log_uniform" else low + (high - low) * level
        return min(math.floor(value) if whole else value, axis.values[1])

    def _observation(self, trial: Trial, score: float) -> optuna.trial.FrozenTrial:
        """A trial with no result yet is told as running, which keeps TPE from proposing its like."""
        inside = held_params(self.spec, trial).items()
        params = {name: self.ladders[name].index(value) if name in self.ladders else value for name, value in inside}
        known = trial.ended or trial.reports
        return create_trial(
            state=TrialState.COMPLETE if known else TrialState.RUNNING,
            value=score if known else None,
            params=params,
            distributions={name: self.distributions[name] for name in params},
        )


def _is_ladder(axis: Axis) -> bool:
    return axis.kind == "choice" and len(axis.values) > 2 and not any(isinstance(value, str) for value in axis.values)


def _score(trial: Trial, record: Record | None) -> float:
    """The lowest error so far. Left to itself, TPE would count a leader that is still running among the bad."""
    if trial.l1_error is None:
        return math.inf
    if not record:
        return min(report.l1_error for report in trial.reports)
    lowest = min(measured(record, report) for report in trial.reports)
    return merit(record, trial, lowest * (1 if trial.state == "completed" else strain(trial)))


def _telling(trials: list[Trial], scores: dict[str, float]) -> list[Trial]:
    chosen = {trial.id for trial in sorted(trials, key=lambda trial: scores[trial.id])[:_BEST] + trials[-_LATEST:]}
    return [trial for trial in trials if trial.id in chosen]
