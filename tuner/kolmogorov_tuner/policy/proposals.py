"""The next new trial: an included one, or the sampler's. Settings that have been trained are never proposed again."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

from kolmogorov.hardware import Hardware

from ..spec.options import MAX_TRIALS
from ..spec.space import FIELDS, Axis
from ..store.record import Record, Trial
from .planning import plan_trial
from .sampler import Sampler

_REDRAWS = 100
_MISJUDGED = ("optimizer", "learning_rate")


class Proposer:
    def __init__(self, record: Record, hardware: Hardware, ranks: int) -> None:
        self.record, self.hardware, self.ranks = record, hardware, ranks
        self.spec, self.sampler = record.spec, Sampler(record.spec)
        self.repeats: list[dict[str, Any]] = []
        """Points that turned out to be another's settings."""

    def propose(self) -> Trial | None:
        """None once the space is exhausted."""
        record, spec = self.record, self.spec
        name, trials = f"t{record.issued('t'):03d}", record.searched
        # Another budget makes another trial of an included entry: it is the yardstick for this one.
        comparable = [trial for trial in trials if not trial.foreign]
        entries = ((entry, True, comparable) for entry in spec.search.include)
        drawn = ((params, False, trials) for params in self._points(trials))
        for params, included, earlier in itertools.chain(entries, drawn):
            if params in self.repeats or any(params == trial.params for trial in earlier if not trial.origin):
                continue
            trial = plan_trial(spec, name, params, self.hardware, self.ranks)
            dim = spec.problem_of(params).dim
            twins = (other for other in earlier if other.settings == trial.settings and trial.settings)
            if not any(spec.problem_of(other.params).dim == dim for other in twins):
                trial.included = included
                return trial
            self.repeats.append(params)
        return None

    def _points(self, trials: list[Trial]) -> Iterator[dict[str, Any]]:
        """The sampler's choice, and then others in case it is taken: all of them, if the space is small enough."""
        space, own = self.spec.space, sum(not trial.included and not trial.origin for trial in trials)
        if self.spec.search.timed and (leader := self.sampler.leader(own, trials, self.record)):
            yield self._corrected(leader)
        yield self.sampler.propose(own, trials, self.record)
        generator, options, size = random.Random(f"{self.spec.search.seed} {own}"), {}, 1
        for name, axis in space.axes.items():
            options[name] = _options(name, axis)
            size *= len(options[name]) or MAX_TRIALS + 1
        if size > MAX_TRIALS:
            for attempt in range(1, _REDRAWS):
                yield self.sampler.propose(own + attempt * MAX_TRIALS, [], self.record)
            return
        points = list(itertools.product(*options.values()))
        if any(axis.kind != "grid" for axis in space.axes.values()):
            generator.shuffle(points)
        for point in points:
            values = dict(zip(options, point, strict=True))
            yield space.draw(lambda name, _, values=values: values[name], self.spec.defaults)  # type: ignore[misc]

    def _corrected(self, trial: Trial) -> dict[str, Any]:
        """With the optimizer and the rate that the recipe picks for the whole time: short rungs misjudge these two."""
        spec, axes = self.spec, self.spec.space.axes
        kept = {name: value for name, value in trial.params.items() if name not in _MISJUDGED}
        if "optimizer" in axes and not axes["optimizer"].holds(spec.defaults.values.get("optimizer")):
            kept["optimizer"] = trial.config["optimizer"]
        usual = plan_trial(spec, "", kept, self.hardware, self.ranks).config
        values = trial.config | usual | kept
        return spec.space.draw(lambda name, axis: _nearest(axis, values.get(name)), spec.defaults)


def _nearest(axis: Axis, value: Any) -> Any:
    if axis.holds(value):
        return value
    numbers = [option for option in axis.values if isinstance(option, int | float) and isinstance(value, int | float)]
    return min(numbers, key=lambda option: abs(option - value), default=axis.values[0])


def _options(name: str, axis: Axis) -> list[Any] | range:
    """Empty for a continuous range."""
    if not axis.is_range:
        return axis.values
    return range(axis.values[0], axis.values[1] + 1) if FIELDS[name].type is int else []
