"""From searched values to a trial: resolved settings and a step count."""

import time
from dataclasses import replace
from typing import Any

from kolmogorov.errors import cause_of
from kolmogorov.hardware import Hardware
from kolmogorov.networks.model import parameter_count
from kolmogorov.planning.cost import row_seconds, step_seconds
from kolmogorov.planning.pilot import cooled, resolve
from kolmogorov.settings import AUTO, Requested, Settings

from ..spec.search_spec import Spec
from ..store.record import Trial

# A trial is fully cooled once its rungs hold this share of the time.
_REFINED = 1 / 6


def plan_trial(spec: Spec, name: str, params: dict[str, Any], hardware: Hardware, ranks: int = 1) -> Trial:
    """In a timed search the settings are those for the whole time, and the steps only an estimate."""
    problem, options = spec.problem_of(params).build(), spec.search
    seconds = (options.time_limit if options.timed else options.compute) or 0.0
    requested = spec.requested_by(params)
    if options.rungs:
        requested = requested.choosing(first_dip=options.first_rung / options.reports, dip_spacing=options.reduction)
    try:
        settings = resolve(problem, requested, hardware, seconds, options.steps or 0)
        if (ratio := {**spec.space.fixed, **params}.get("width_ratio", 1)) != 1:
            wider = requested.but(factor=min(1024, max(0.001, round(settings.factor * ratio, 6))))
            settings = resolve(problem, wider, hardware, seconds, options.steps or 0)
        settings = replace(settings, batch_size=max(2, round(settings.batch_size / ranks)) * ranks)
        cost = step_seconds(problem, settings, hardware.cuda)
    except Exception as error:  # The pilot runs the problem's code with this trial's settings.
        return Trial(name, params, None, 0, 0, 0.0, time.time(), state="failed", cause=cause_of(error))
    steps = options.steps or max(options.reports, round(seconds / cost))
    parameters, latency = parameter_count(problem.domain, settings), row_seconds(problem, settings)
    return Trial(name, params, settings, steps, parameters, cost, time.time(), latency=latency)


def recounted(spec: Spec, trial: Trial) -> Trial:
    """With its latency on the scale of today's new trials. A stored one can be from another version."""
    if not trial.settings:
        return trial
    latency = row_seconds(spec.problem_of(trial.params).build(), trial.settings)
    reports = [report if report.score is None else replace(report, score=latency) for report in trial.reports]
    return replace(trial, latency=latency, reports=reports)


def auto_rate(spec: Spec, trial: Trial, hardware: Hardware, seconds: float, steps: int = 0) -> float:
    """What the pilot would pick for this trial's other settings."""
    requested = Requested(vars(trial.settings)).but(learning_rate=AUTO)
    return resolve(spec.problem_of(trial.params).build(), requested, hardware, seconds, steps).learning_rate


def rung_settings(spec: Spec, trial: Trial, hardware: Hardware, seconds: float) -> Settings:
    """A short leg wants a higher rate. Scaling it as the pilot would keeps short rungs from favouring high rates."""
    assert trial.settings and spec.search.time_limit
    short, whole = (auto_rate(spec, trial, hardware, budget) for budget in (seconds, spec.search.time_limit))
    own = trial.settings.learning_rate
    # A rate that is high already would blow up, which it need not in the long run.
    return replace(
        trial.settings,
        learning_rate=min(own * short / whole, max(own, 2 * short)),
        compiler="replay" if trial.settings.compiler == "replay" else "eager",
    )


def leading_cooling(spec: Spec, trial: Trial, hardware: Hardware) -> float:
    """The share of its rate at which a trial goes on to the deadline. A rate that is low already is cut less."""
    assert trial.settings and spec.search.time_limit
    if not trial.rungs:
        return 1.0
    trained = trial.reports[trial.rungs[-1] - 1].train_seconds / spec.search.time_limit
    lowness = auto_rate(spec, trial, hardware, spec.search.time_limit) / trial.settings.learning_rate
    share = cooled(spec.problem_of(trial.params).build(), trial.settings) ** min(1.0, trained / _REFINED)
    return min(1.0, max(1.0, lowness) * share)
