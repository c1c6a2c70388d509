"""The scheduler of a timed search: it explores on rungs of growing length, and anneals its leaders at the deadline."""

import math

from ..store.record import Record, Trial
from .outlook import Curve, merit, projections, strain
from .scheduler import Decision, Leg, Scheduler
from .timetable import ENOUGH_TRIALS, timetable

_SHORTEST_LEAD = 1.0
_RESERVES = 2
_SAFETY = 1.5


class TimedScheduler(Scheduler):
    def __init__(self, record: Record, pooled: bool) -> None:
        super().__init__(record)
        self.pooled, self.finishing = pooled, False
        self.widened: set[str] = set()
        self.count(record.search.slots)

    def count(self, slots: int) -> None:
        seconds = self.record.deadline - self.record.search.limit_from
        self.table = timetable(self.options, seconds, max(1, slots), self.pooled, self.record.search.usual_step)
        self.budget, self.rung_count = self.table.window, len(self.table.rungs) - 1
        self.apart, self.explores_until = self.rung_count, self.table.explores_until

    def curve(self, trial: Trial) -> Curve:
        return [(spent, trial.reports[n - 1]) for spent, n in zip(self.table.rungs, trial.rungs, strict=False)]

    def pauses(self, trial: Trial, number: int) -> bool:
        """A leader on one core makes way when it is overtaken, and for the last stretch, in which it may get all."""
        if self.table.threads == 1 or not trial.leading or not trial.rungs or trial.id in self.widened:
            return False
        leaders = [
            other for other in self.record.searched if other.leading and other.state == "running" and other.rungs
        ]
        left = self.record.deadline - self.record.wall_seconds
        return self.finishing or trial in self._ranked(leaders, leaders, left)[self.table.leaders :]

    def leg(self, trial: Trial, left: float) -> Leg:
        table, every = self.table, self.table.report_seconds
        done = trial.train_seconds - (trial.reports[trial.rungs[-1] - 1].train_seconds if trial.rungs else 0)
        if not table.rungs:
            return Leg(done, max(_SHORTEST_LEAD, min(left, table.even_share - done)), every, True)
        if not trial.leading:
            length = table.leg_seconds(min(len(trial.rungs), len(table.rungs) - 1))
            return Leg(done, max(0.1 * length, min(length - done, left)), every, False)
        if self.finishing or table.threads == 1:
            self.widened.add(trial.id)
            return Leg(done, max(_SHORTEST_LEAD, left), every, True, table.threads)
        return Leg(done, max(_SHORTEST_LEAD, left), every, True, pause_after=max(0.1, left - self.explores_until))

    def decide(self, left: float, to_come: int) -> Decision:
        table, own = self.table, [trial for trial in self.record.searched if not trial.origin]
        running = [trial for trial in own if trial.state == "running"]
        needed = not running and not any(trial.state == "completed" for trial in own)
        if not table.rungs:
            return Decision(new=bool(to_come) and (left > _SHORTEST_LEAD or needed), lead=True)
        challengers = [] if self.finishing or table.threads == 1 else self._challengers(own, left)
        if challengers:
            self.explores_until = table.rungs[-1] / 2
        self.finishing |= left <= self.explores_until
        if not self.finishing:
            if decision := self._explore(own, left, to_come):
                return decision
            if paused := [trial for trial in challengers if trial.state == "paused"]:
                return Decision(trial=paused[0])
            if table.threads > 1:
                if any(not trial.leading for trial in running):  # Its result may still be worth a promotion.
                    return Decision()
                self.finishing = True
        return self._finish(own, left, to_come, needed)

    def _explore(self, own: list[Trial], left: float, to_come: int) -> Decision | None:
        table, top = self.table, len(self.table.rungs)
        spare, unended = left - table.explores_until, [trial for trial in own if not trial.ended]
        # Included trials climb to the top rung unjudged, and no other leads before they are there.
        climbing = [trial for trial in unended if trial.included and not trial.leading and len(trial.rungs) < top]
        if self.options.objective == "latency":  # There the default is a yardstick by its size alone.
            climbing = [trial for trial in climbing if trial.params]
        if paused := [trial for trial in climbing if trial.state == "paused"]:
            return Decision(trial=paused[0])
        if to_come and len(own) < len(self.options.include) and spare > table.rungs[-1]:
            return Decision(new=True)
        if not climbing and sum(t.leading and t.state == "running" for t in unended) <= table.leaders:
            contenders = self._ranked([trial for trial in unended if len(trial.rungs) >= top], own, left)
            if paused := [trial for trial in contenders[: table.leaders] if trial.state == "paused"]:
                return Decision(trial=paused[0], lead=True)
        # Once there is a leader, breadth is worth more than another promotion.
        few = sum(not trial.included for trial in own) < ENOUGH_TRIALS and any(trial.leading for trial in own)
        if to_come and few and table.rungs[0] < spare < 2 * table.rungs[-1]:
            return Decision(new=True)
        to_come *= spare > 1.1 * table.rungs[-1]  # A later one could not climb in time.
        verdicts = self.verdicts(to_come)
        if table.threads > 1 and (stop := [trial for trial in verdicts.stopped if trial not in climbing]):
            return Decision(stop=stop)
        for trial in verdicts.promoted:
            if not trial.leading and table.leg_seconds(len(trial.rungs)) < spare:
                return Decision(trial=trial)
        return Decision(new=True) if to_come else None

    def _challengers(self, own: list[Trial], left: float) -> list[Trial]:
        """Trials that promise more than one at the top rung does. They must climb it before they take its cores."""
        rungs, count = self.table.rungs, self.table.finishers
        ranked = self._ranked([trial for trial in own if trial.rungs and not trial.ended], own, left)
        if all(len(trial.rungs) < len(rungs) for trial in ranked[count:]):
            return []
        short = [trial for trial in ranked[:count] if len(trial.rungs) < len(rungs)]
        return [trial for trial in short if left > 2 * (rungs[-1] - rungs[len(trial.rungs) - 1])]

    def _finish(self, own: list[Trial], left: float, to_come: int, needed: bool) -> Decision:
        table, unended = self.table, [trial for trial in own if not trial.ended]
        finishers = [trial for trial in unended if trial.state == "running" and trial.id in self.widened]
        others = self._ranked([trial for trial in unended if trial not in finishers and trial.rungs], own, left)
        if table.threads > 1:
            others.sort(key=lambda trial: len(trial.rungs) < len(table.rungs))
        worthwhile = needed or left > max(_SHORTEST_LEAD, 0.03 * table.window)
        kept = others[: table.finishers - len(finishers) + _RESERVES] if worthwhile or finishers else []
        if self.finishing and (stop := [t for t in unended if t.state == "paused" and t not in kept]):
            return Decision(stop=stop)
        if not worthwhile or len(finishers) >= table.finishers:
            return Decision()
        # A trial that takes other slots' cores is worth waiting for.
        field = others[: table.finishers - len(finishers)] if table.threads > 1 else others
        if paused := [trial for trial in field if trial.state == "paused"]:
            return Decision(trial=paused[0], lead=True)
        if table.threads == 1 and to_come or needed:
            return Decision(new=bool(to_come), lead=True)
        self.finishing |= not any(trial.state == "running" for trial in unended)
        return Decision(stop=[t for t in unended if t.state == "paused"] if self.finishing and not others else [])

    def _ranked(self, trials: list[Trial], own: list[Trial], left: float) -> list[Trial]:
        """By what each would reach if it went on until the deadline. In a tie the earlier leads."""
        margin = 1.0
        if self.options.objective == "latency":
            met = [trial.score for trial in self.record.searched if trial.state == "completed" and trial.score]
            trials = [trial for trial in trials if trial.latency < min(met, default=math.inf)]
            if not met and any(trial.leading and trial.state == "running" for trial in own):
                margin = _SAFETY  # One leader tries for speed, and the next keeps further from the target.
        found = projections(self.record, list(map(self.curve, trials)), [t.train_seconds + left for t in trials])
        errors = {trial.id: error * strain(trial) for trial, error in zip(trials, found, strict=True)}
        return sorted(trials, key=lambda trial: merit(self.record, trial, margin * errors[trial.id]))
