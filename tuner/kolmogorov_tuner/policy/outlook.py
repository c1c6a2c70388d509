"""What a trial will reach with its whole budget, judged from its rungs."""

import math

from kolmogorov.planning.pilot import lasting_rate

from ..store.record import Record, Report, Trial
from ..store.standings import RANKABLE

Curve = list[tuple[float, Report]]
"""A trial's annealed reports, each with the budget spent by then."""

# Errors fall as a power of the budget, and ever more slowly: the exponent to come is about a + b times the last one.
_BASE_EXPONENT, _KEPT_EXPONENT, _STEEPEST = 0.35, 0.25, 3.0
_DOUBT, _KEPT_LEAD, _HARMLESS_EXCESS = 1.25, 0.7, 2.0


def measured(record: Record, report: Report) -> float:
    """The error that the objective goes by."""
    objective = record.spec.search.objective
    if objective in ("l1_error", "latency"):
        return max(report.l1_error, RANKABLE * record.search.noise, 1e-300)
    return math.inf if report.score is None else max(report.score, 1e-300)


def projected(record: Record, curve: Curve, budget: float) -> float:
    """A network that starts slowly but falls steeply thus overtakes one that has levelled off."""
    spent, error = curve[-1][0], measured(record, curve[-1][1])
    exponent = _BASE_EXPONENT
    if len(curve) > 1 and math.isfinite(error) and spent > curve[-2][0]:
        last = math.log(measured(record, curve[-2][1]) / error) / math.log(spent / curve[-2][0])
        exponent = max(0.0, min(last, _BASE_EXPONENT + _KEPT_EXPONENT * min(last, _STEEPEST)))
    return float(error * max(1.0, budget / spent) ** -exponent)


def projections(record: Record, curves: list[Curve], budgets: list[float]) -> list[float]:
    """A curve with fewer rungs than the best is taken to go on as that one did, and must be clearly ahead of it.

    An early lead is partly luck, so it shrinks with each rung that is missing. A lag stays. And the best may have
    fallen steeply only because it started slowly, so a curve whose own slope promises less gets the mean of the two.
    """
    longest, found = min(curves, key=lambda curve: (-len(curve), measured(record, curve[-1][1])), default=[]), []
    for curve, budget in zip(curves, budgets, strict=True):
        lead = measured(record, curve[-1][1]) / measured(record, longest[len(curve) - 1][1])
        error = projected(record, curve, budget)
        if (missing := len(longest) - len(curve)) and 0 < lead < math.inf:
            borrowed = projected(record, longest, budget) * max(lead, lead ** (_KEPT_LEAD**missing)) * _DOUBT
            error = max(borrowed, math.sqrt(borrowed * error))
        found.append(error)
    return found


def strain(trial: Trial) -> float:
    """What a rate that is too high for the whole budget multiplies the error by. Short rungs show it as a gain."""
    if not trial.settings or trial.settings.optimizer != "soap":
        return 1.0
    return max(1.0, trial.settings.learning_rate / lasting_rate(trial.steps) / _HARMLESS_EXCESS)


def merit(record: Record, trial: Trial, error: float) -> float:
    """Lower is better. Under `latency`, missing the target costs more than a smaller network saves."""
    options = record.spec.search
    if options.objective != "latency" or not options.target_error:
        return error
    return trial.latency * min(max(1.0, error / options.target_error), 1e100) ** 2
