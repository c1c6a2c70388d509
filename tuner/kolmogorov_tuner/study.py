"""Optuna's view of a search, rebuilt from the record."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from .record import Trial
from .space import FIELDS, Axis
from .spec import Spec

STUDY_FILE = "optuna.log"
_RANDOM_TRIALS = 6


def _distribution(name: str, axis: Axis) -> BaseDistribution:
    if not axis.is_range:
        return CategoricalDistribution(axis.values)
    kind = IntDistribution if FIELDS[name].type is int else FloatDistribution
    return kind(axis.values[0], axis.values[1], log=axis.kind == "log_uniform")


class Study:
    def __init__(self, spec: Spec, trials: list[Trial]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        self.spec, self.grid = spec, spec.space.grid(spec.defaults)
        self.study = optuna.create_study(study_name=spec.name, direction="minimize")
        self.distributions = {name: _distribution(name, axis) for name, axis in spec.space.axes.items()}
        self.open: list[optuna.Trial] = []
        for trial in trials:
            self.study.enqueue_trial(trial.params)
            self.open.append(self.study.ask({name: self.distributions[name] for name in trial.params}))
            if trial.ended:
                self.tell(trial)

    def ask(self) -> dict[str, Any]:
        """The next trial's values. They depend on the seed, its number and the history, and not on restarts."""
        number, options = len(self.open), self.spec.search
        seed = int(np.random.SeedSequence([options.seed, number]).generate_state(1)[0])
        self.study.sampler = (
            optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
            if options.sampler == "tpe"
            else optuna.samplers.RandomSampler(seed)
        )
        if point := self.grid[number % len(self.grid)]:
            self.study.enqueue_trial(point)
        asked = self.study.ask()
        self.open.append(asked)

        def pick(name: str, axis: Axis) -> Any:
            if not axis.is_range:
                return asked.suggest_categorical(name, axis.values)
            suggest = asked.suggest_int if FIELDS[name].type is int else asked.suggest_float
            return suggest(name, axis.values[0], axis.values[1], log=axis.kind == "log_uniform")

        return self.spec.space.draw(pick, self.spec.defaults)

    def tell(self, trial: Trial) -> None:
        """TPE ignores FAIL, so a trial that went wrong is told as pruned with no value, which it ranks last."""
        asked = self.open[int(trial.id[1:])]
        asked.set_user_attr("trial_id", trial.id)
        asked.set_user_attr("outcome", f"{trial.state} {trial.cause}".strip())
        for number, report in enumerate(trial.reports if trial.l1_error is not None else [], 1):
            asked.report(report.l1_error, number)
        if trial.state == "completed":
            self.study.tell(asked, trial.l1_error)
        else:
            self.study.tell(asked, state=TrialState.PRUNED)

    def importances(self, scores: dict[str, float]) -> dict[str, float]:
        """PED-ANOVA on the given score of each trial, so that pruned trials count too."""
        scored = optuna.create_study()
        for frozen in self.study.get_trials(deepcopy=False):
            if (name := frozen.user_attrs.get("trial_id")) in scores:
                scored.add_trial(
                    create_trial(params=frozen.params, distributions=frozen.distributions, value=scores[name])
                )
        if len(scored.trials) < 4 or not self.distributions:
            return {}
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        return optuna.importance.get_param_importances(scored, evaluator=evaluator)

    def export(self, folder: Path) -> None:
        """As a journal file, which optuna-dashboard opens."""
        from optuna.storages.journal import JournalFileBackend

        partial = folder / f".{STUDY_FILE}.partial"
        for stale in (partial, Path(f"{partial}.lock")):
            stale.unlink(missing_ok=True)
        storage = optuna.storages.JournalStorage(JournalFileBackend(str(partial)))
        copy = optuna.create_study(storage=storage, study_name=self.spec.name, direction="minimize")
        copy.add_trials(self.study.get_trials(deepcopy=False))
        partial.replace(folder / STUDY_FILE)
