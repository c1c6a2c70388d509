"""What a free slot does next. A scheduler reads the record, and changes nothing."""

import math
from dataclasses import dataclass, field

from ..store.record import Record, Trial
from .outlook import Curve, merit, projected, strain
from .rungs import Verdicts, judge


@dataclass(frozen=True)
class Leg:
    """A stretch of a timed search's trial, from a rung on: one whole schedule, which ends annealed."""

    done: float
    """Seconds of it that lie behind."""
    left: float
    report_seconds: float
    last: bool
    slots: int = 1
    pause_after: float = math.inf


@dataclass
class Decision:
    stop: list[Trial] = field(default_factory=list)
    """If there are any, the scheduler must be asked again once they have ended."""
    trial: Trial | None = None
    """A paused one that goes on."""
    new: bool = False
    lead: bool = False
    """Whether the trial, paused or new, goes on to the deadline."""


class Scheduler:
    """Pauses and promotes trials that each have the same budget."""

    def __init__(self, record: Record) -> None:
        self.record, self.options = record, record.spec.search
        self.budget, self.rung_count = float(self.options.reports), len(self.options.rungs)
        self.apart = int(self.rung_count > 1)

    def count(self, slots: int) -> None:
        """Hears how many trials fit at once."""

    def curve(self, trial: Trial) -> Curve:
        return [(rung, trial.reports[rung - 1]) for rung in self.options.rungs if rung <= len(trial.reports)]

    def pauses(self, trial: Trial, number: int) -> bool:
        """After its report of this number. An included trial is a yardstick, and gets its whole budget."""
        return not trial.repeats and not trial.included and number in self.options.rungs

    def leg(self, trial: Trial, left: float) -> Leg | None:
        return None

    def decide(self, left: float, to_come: int) -> Decision:
        """`left` is in seconds, and infinite without a time limit. At most `to_come` trials may still start."""
        # What the leader still needs stays free: no newcomer could finish either.
        to_come *= left > self._leader_needs()
        verdicts = self.verdicts(to_come)
        if left <= 0 and any(trial.state == "completed" for trial in self.record.searched):
            return Decision(stop=[trial for trial in self.record.searched if trial.state == "paused"])
        if verdicts.stopped or verdicts.promoted:
            return Decision(verdicts.stopped, next(iter(verdicts.promoted), None))
        return Decision(new=bool(to_come))

    def verdicts(self, to_come: int) -> Verdicts:
        standings = [
            (trial, [self.promise(trial, curve[: n + 1], self.budget) for n in range(len(curve))])
            for trial in self.record.searched
            if not trial.foreign
            for curve in [self.curve(trial)]
        ]
        return judge(self.options, standings, self.rung_count, to_come, self.apart)

    def promise(self, trial: Trial, curve: Curve, budget: float) -> float:
        return merit(self.record, trial, projected(self.record, curve, budget) * strain(trial))

    def _leader_needs(self) -> float:
        searched = self.record.searched
        if all(trial.origin for trial in searched):
            return -math.inf
        leader = max((trial for trial in searched if trial.state == "paused"), key=lambda t: t.step, default=None)
        needs = leader.train_seconds * (leader.steps / leader.step - 1) if leader else 0
        return min(needs, (self.options.time_limit or 0) / 2)
