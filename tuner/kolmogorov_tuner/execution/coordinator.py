"""Decides what runs next and what each outcome means, and writes both to the record. It knows nothing of Ray."""

import time
from collections import Counter, deque
from dataclasses import replace
from typing import Any

from kolmogorov.errors import WorkError
from kolmogorov.hardware import Hardware
from kolmogorov.scoring.errors import split_for

from ..console import say
from ..policy.planning import auto_rate, leading_cooling, plan_trial, recounted, rung_settings
from ..policy.proposals import Proposer
from ..policy.scheduler import Scheduler
from ..policy.timed import TimedScheduler
from ..store.record import Reason, Record, Trial, TrialState
from ..store.references import share_reference
from ..store.standings import finalists
from ..store.weights import Keeper
from .worker import Outcome, Task

_DEATHS_IN_A_ROW = 3
# With no healthy trial yet, the search ends at this score. A wide space may well hold a few that diverge.
_ABORT_SCORE, _FAULT_SCORES = 8, {"failed": 2, "diverged": 1}
_FIRST_FINALIST_SEED = 1000
_LEAST_SECONDS, _LONGEST_STRETCH = 2.0, 60.0
# On the clock, steps only set how finely the rate moves, and when it decays.
_FEWEST_SCHEDULE_STEPS = 1000
_CAUSES = {"rung": "ASHA, at report {}", "time": "time limit", "target": "reached the target error", "": ""}


class Coordinator:
    def __init__(
        self, keeper: Keeper, hardware: Hardware, ranks: int, local: bool = False, began: float | None = None
    ) -> None:
        """`local` says that all slots are on this machine. The clock runs from `began`, or from the first trial."""
        self.keeper, self.hardware, self.ranks = keeper, hardware, ranks
        self.record, self.writer, self.spec = keeper.record, keeper.writer, keeper.record.spec
        self.local, self.proposer = local, Proposer(self.record, hardware, ranks)
        if not self.record.search.usual_step and (default := plan_trial(self.spec, "", {}, hardware, ranks)).settings:
            rate = auto_rate(self.spec, default, hardware, 0, default.steps)
            self.writer.search(usual_rate=rate, usual_step=default.step_cost)
        for trial in list(self.record.trials.values()) if self.spec.search.objective == "latency" else []:
            if (anew := recounted(self.spec, trial)) != trial:
                self.writer.trial(anew)
        self.scheduler = Scheduler(self.record)
        if self.spec.search.timed:
            self.scheduler = TimedScheduler(self.record, pooled=local and not hardware.cuda)
        self._earlier_seconds, self._began = self.record.wall_seconds, began
        self._has_run, self._stretch, self._given_up = False, 0.0, False
        self._noises: dict[str, float] = {}
        self.waiting = deque[Trial]()
        for trial in self.record.trials.values():
            if trial.state in ("running", "interrupted"):
                self._put_back(trial)
        self.active: set[str] = set()
        self.deaths = Counter[str]()
        self.fault_score = 0

    @property
    def clock(self) -> float:
        return self._earlier_seconds + (time.monotonic() - self._began if self._began else 0)

    @property
    def seconds_left(self) -> float:
        """A limit too short for starting the workers is stretched, so that one trial can complete."""
        left = self.record.deadline - self.clock
        if not self._has_run and self.spec.search.timed:
            self._stretch = min(max(0.0, _LEAST_SECONDS - left), _LONGEST_STRETCH)
        return left + self._stretch

    def next_task(self) -> Task | None:
        """None when nothing can start now. With no trial active either, the search is over."""
        while (trial := self._next_trial()) and not trial.settings:
            self._fail(trial, "failed", trial.cause)
        if not trial or not trial.settings:
            return None
        options, problem = self.spec.search, self.spec.problem_of(trial.params)
        if problem.key not in self._noises:
            self._noises[problem.key] = share_reference(self.record, problem, "validation").noise
            share_reference(self.record, problem, split_for(options.objective))
            self.writer.search(noise=max(self._noises.values()))
        if trial.repeats:
            share_reference(self.record, problem, "test")
        self.active.add(trial.id)
        settings, steps, leg = trial.settings, trial.steps, self.scheduler.leg(trial, self.seconds_left)
        expected = trial.step_cost * steps / options.reports
        if leg:
            settings = settings if leg.last else rung_settings(self.spec, trial, self.hardware, leg.done + leg.left)
            steps = max(_FEWEST_SCHEDULE_STEPS, round((leg.done + leg.left) / trial.step_cost))
            expected = min(leg.left, 1.5 * leg.report_seconds) + trial.step_cost
        self.writer.trial(trial, state="running")
        return Task(
            trial=trial.id,
            problem=problem,
            settings=settings,
            steps=steps,
            reports=options.reports,
            recorded=len(trial.reports),
            storage=self.keeper.storage.uri,
            threads=self.spec.resources.cpus_per_trial * (leg.slots if leg else 1),
            ranks=self.ranks,
            gpu=self.hardware.cuda,
            seconds_left=self.seconds_left,
            expected_seconds=expected,
            leg=leg,
            cooling=leading_cooling(self.spec, trial, self.hardware) if leg and leg.last else 1.0,
            issued=time.time() if self.local and self._began else None,
            objective=options.objective,
            target_error=options.target_error,
            wants_test_error=bool(trial.repeats),
        )

    def started(self) -> None:
        self._began, self._has_run = self._began or time.monotonic(), True

    def count(self, slots: int) -> None:
        if slots not in (0, self.record.search.slots):
            self.writer.search(slots=slots)
            self.scheduler.count(slots)

    def receive(self, name: str, outcome: Outcome, node: str) -> bool:
        """Whether the trial goes on in its slot."""
        trial = self.record.trials[name]
        if name not in self.active:
            return False
        for warning in outcome.warnings:
            say(f"Warning: {warning}")
        if outcome.kind == "storage_error":
            raise OSError(f"{name}: {outcome.cause}")
        if outcome.report is None:
            self._fail(trial, "diverged" if outcome.kind == "diverged" else "failed", outcome.cause)
            return False
        news: dict[str, Any] = {"node": node, "device": outcome.device, "has_weights": True}
        if outcome.number > len(trial.reports):
            report = replace(outcome.report, timestamp=time.time(), clock=self.clock)
            if self.spec.search.objective == "latency" and outcome.met:
                report.score = trial.latency
            news["reports"] = [*trial.reports, report]
            del self.deaths[name]
        elif outcome.kind == "progress":  # It is catching up from an older checkpoint.
            return True
        if outcome.kind == "ended":
            if self.spec.search.timed:
                news["steps"] = outcome.report.step
            self._end(trial, "completed", outcome.reason, test_l1_error=outcome.test_l1_error, **news)
        elif outcome.pauses or self.scheduler.pauses(trial, outcome.number):
            if outcome.pauses and not trial.leading:
                news["rungs"] = [*trial.rungs, outcome.number]
            self.active.discard(name)
            self.writer.trial(trial, state="paused", **news)
        else:
            self.writer.trial(trial, **news)
        if trial.state == "paused" or not self.keeper.published:
            self.keeper.publish()
        return name in self.active

    def lost(self, name: str, cause: str, hopeless: bool = False) -> None:
        """The trial's process is gone or silent. It goes on from its checkpoint, unless that keeps happening."""
        trial = self.record.trials[name]
        if name not in self.active:
            return
        self.deaths[name] += 1
        if hopeless or self.deaths[name] >= _DEATHS_IN_A_ROW:
            self._fail(trial, "failed", cause)
        else:
            say(f"{name} lost its worker, and goes on from report {len(trial.reports)}: {cause}")
            self.active.discard(name)
            self._put_back(trial)

    def abandon(self, name: str, cause: str) -> None:
        """The time is up, and the trial has not answered. Its last report stands."""
        trial = self.record.trials[name]
        self._given_up = True
        if name in self.active:
            self._end(trial, "stopped" if trial.reports else "failed", "time", cause=cause)

    def _put_back(self, trial: Trial) -> None:
        """The scheduler decides anew on a trial that has a rung behind it in a timed search, or stands at one."""
        self.writer.trial(
            trial, state="paused" if trial.rungs or self.scheduler.pauses(trial, len(trial.reports)) else "interrupted"
        )
        if trial.state != "paused":
            self.waiting.append(trial)

    def _next_trial(self) -> Trial | None:
        record = self.record
        while not self.waiting:
            to_come = (
                0 if record.search.exhausted or self._given_up else max(0, self.spec.search.trials - record.issued("t"))
            )
            decision = self.scheduler.decide(self.seconds_left, to_come)
            for trial in decision.stop:
                self._end(trial, "stopped", "rung")
            if decision.stop:
                continue
            if chosen := self.proposer.propose() if decision.new else decision.trial:
                self.writer.trial(chosen, leading=chosen.leading or decision.lead)
                return chosen
            if not decision.new:
                return self._finalist_run() if self.seconds_left > 0 else None
            self.writer.search(exhausted=True)
        return self.waiting.popleft()

    def _finalist_run(self) -> Trial | None:
        record = self.record
        seeds = range(_FIRST_FINALIST_SEED, _FIRST_FINALIST_SEED + self.spec.search.finalist_seeds)
        for entry in finalists(record) if all(trial.ended for trial in record.searched) else ():
            for seed in sorted(set(seeds) - {run.config["seed"] for run in entry.runs}):
                source, name = entry.trial, f"f{record.issued('f'):03d}"
                settings = source.settings and replace(source.settings, seed=seed)
                budget = source.steps, source.parameters, source.step_cost
                return Trial(name, source.params, settings, *budget, time.time(), source.id, latency=source.latency)
        return None

    def _end(self, trial: Trial, state: TrialState, reason: Reason, **news: Any) -> None:
        self.active.discard(trial.id)
        cause = _CAUSES[reason].format(len(trial.reports))
        self.writer.trial(trial, **{"state": state, "reason": reason, "cause": cause} | news)
        self.keeper.settle(trial)

    def _fail(self, trial: Trial, state: TrialState, cause: str) -> None:
        self._end(trial, state, "", cause=cause, has_weights=False)
        self.fault_score += _FAULT_SCORES[state]
        if self.fault_score >= _ABORT_SCORE and all(other.l1_error is None for other in self.record.trials.values()):
            raise no_winner(self.record)


def no_winner(record: Record) -> WorkError:
    faults = [trial for trial in record.trials.values() if trial.state in _FAULT_SCORES]
    if not faults:
        return WorkError("No trial has weights, so there is no winner.")
    who = f"All {len(faults)} trials so far" if len(faults) > 1 else "The only trial"
    return WorkError(f"{who} went wrong. {faults[0].id} {faults[0].state}: {faults[0].cause}")
