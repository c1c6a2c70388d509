"""One trial on a worker: train to the next report, score, checkpoint. It knows nothing of Ray."""

import math
import time
from dataclasses import dataclass, field
from typing import Literal

import torch

from kolmogorov.archive import pack, unpack
from kolmogorov.errors import InputError, cause_of
from kolmogorov.hardware import default_device
from kolmogorov.problems.loading import ProblemSpec
from kolmogorov.scoring.errors import l1_error, objective_error, split_for
from kolmogorov.scoring.progress import Diverged, checked_error
from kolmogorov.scoring.reference import Reference, Split
from kolmogorov.settings import Settings
from kolmogorov.solvers.solver import Solver
from kolmogorov.training.timed import agreed, follow_clock
from kolmogorov.training.trainer import Trainer

from ..policy.scheduler import Leg
from ..store.checkpoints import MARKER, Storage, StorageError, solver_file, state_file
from ..store.record import Reason, Report
from ..store.references import shared_reference

# The last part of a trial's time, in which it anneals if its steps will not fit.
_ANNEAL_SHARE, _SHORTEST_ANNEAL = 0.4, 0.5
_references: dict[tuple[str, str, Split], Reference] = {}


@dataclass(frozen=True)
class Task:
    trial: str
    problem: ProblemSpec
    settings: Settings
    steps: int
    reports: int
    recorded: int
    """Reports that the record holds. A newer checkpoint is not used, as its report was lost."""
    storage: str
    threads: int
    ranks: int
    gpu: bool
    seconds_left: float
    expected_seconds: float
    """From one report to the next: nominal, or by the clock in a timed search."""
    target_error: float | None
    wants_test_error: bool
    objective: str = "l1_error"
    leg: Leg | None = None
    """In a timed search."""
    cooling: float = 1.0
    issued: float | None = None
    """When `seconds_left` held, if the worker has the driver's clock."""


@dataclass
class Outcome:
    kind: Literal["progress", "ended", "diverged", "failed", "storage_error"]
    number: int = 0
    report: Report | None = None
    reason: Reason = ""
    cause: str = ""
    met: bool = False
    """Whether it meets the target error."""
    pauses: bool = False
    """Whether its leg is over."""
    test_l1_error: float | None = None
    device: str = ""
    warnings: list[str] = field(default_factory=list)


class TrialRun:
    """Every rank of a data-parallel trial trains. Rank 0 also scores and writes."""

    def __init__(self, task: Task, rank: int = 0) -> None:
        self.task, self.rank = task, rank
        # A worker that had to be started first has less time.
        late = max(0.0, time.time() - task.issued) if task.issued else 0.0
        self.began = time.perf_counter() - late
        self.deadline = self.began + task.seconds_left
        self.share: float | None = None
        self.trainer: Trainer | None = None
        self.number = 0
        self.warnings: list[str] = []

    def advance(self) -> Outcome:
        try:
            return self._advance()
        except StorageError as error:
            return Outcome("storage_error", cause=str(error))
        except Diverged as error:
            return Outcome("diverged", cause=error.cause)
        except Exception as error:
            return Outcome("failed", cause=cause_of(error))

    def _advance(self) -> Outcome:
        task = self.task
        trainer = self.trainer = self.trainer or self._start()
        self.number += 1
        over, reason = self._follow(trainer, task.leg) if task.leg else self._count(trainer)
        if self.rank:
            return Outcome("progress")
        validation = self._reference("validation")
        model, error = checked_error(trainer, validation)
        split, columns = split_for(task.objective), trainer.problem.domain.columns
        score = (
            None if split == "validation" else objective_error(model, self._reference(split), task.objective, columns)
        )
        report = Report(trainer.step, error, trainer.loss, trainer.rate, trainer.seconds, score=score)
        outcome = Outcome("progress", self.number, report, device=trainer.device.type, warnings=self.warnings)
        self.warnings = []
        met = (error if score is None else score) < (task.target_error or 0)
        if met or (over and (not task.leg or (task.leg.last and self.share == 1))):
            outcome.kind, outcome.reason, outcome.met = "ended", reason if over else "target", met
            outcome.test_l1_error = l1_error(model, self._reference("test")) if task.wants_test_error else None
        else:
            outcome.pauses = over
        files = {solver_file(task.trial, self.number): Solver(model, trainer.problem.domain, task.problem).to_bytes()}
        if outcome.kind == "progress":
            files[state_file(task.trial, self.number)] = pack(trainer.state(), {})
        self._store(files)
        return outcome

    def _count(self, trainer: Trainer) -> tuple[bool, Reason]:
        """Trains to the next report of a budget in steps. Returns whether the trial is over, and why."""
        task = self.task
        goal, left = math.ceil(task.steps * self.number / task.reports), self._until(self.deadline, trainer)
        if math.isfinite(left):
            # Ranks must take the same steps, so a clock cannot cut in between reports.
            hurry = self.deadline - _ANNEAL_SHARE * (trainer.seconds + left)
            trainer.advance(goal - trainer.step if task.ranks == 1 else 1, hurry)
            left, pace = self._until(self.deadline, trainer), agreed(trainer.seconds / trainer.step, trainer.device)
            reaches_report = (goal - trainer.step) * pace < left - _ANNEAL_SHARE * (pace * trainer.step + left)
            if not reaches_report and (task.steps - trainer.step) * pace > left and trainer.step < task.steps:
                follow_clock(trainer, trainer.step / task.steps, max(left, _SHORTEST_ANNEAL), math.inf)
                return True, "time"
        trainer.advance(goal - trainer.step)
        return trainer.step == task.steps, ""

    def _follow(self, trainer: Trainer, leg: Leg) -> tuple[bool, Reason]:
        """Trains to the next report of a leg on the clock. Returns whether the leg is over or must pause."""
        if self.share is None:
            self.share = leg.done / (leg.done + leg.left)
            trainer.advance(1, share=self.share)  # It may compile, which is no part of a rung's budget.
            self.end = (self.began if leg.last else time.perf_counter()) + leg.left
        left = max(self._until(self.end, trainer), _SHORTEST_ANNEAL * leg.last, 1e-3)
        pause = self._until(self.began + leg.pause_after, trainer)
        stop = min(left, pause)
        stretch = stop if stop < 1.5 * leg.report_seconds else leg.report_seconds
        self.share = follow_clock(trainer, self.share, left, stretch)
        return stretch == stop or self.share == 1, ""

    def _until(self, moment: float, trainer: Trainer) -> float:
        return agreed(moment - time.perf_counter(), trainer.device) if math.isfinite(moment) else moment

    def _start(self) -> Trainer:
        task = self.task
        try:
            self.storage = Storage(task.storage)
            self.storage.read(MARKER)
        except (OSError, InputError) as error:
            raise StorageError(f"a worker cannot reach {task.storage} ({error})") from None
        torch.set_num_threads(task.threads)
        trainer = Trainer(task.problem.build(), task.settings, task.steps, default_device(task.gpu))
        trainer.cooling = task.cooling
        for number in range(task.recorded, max(0, task.recorded - 2), -1):
            name = state_file(task.trial, number)
            try:
                trainer.load(unpack(self.storage.read(name), f"{task.storage}/{name}")[0])
            except (FileNotFoundError, InputError) as error:
                self.warnings.append(f"{error} {task.trial} goes on from its last good state.")
            else:
                self.number = number
                break
        if task.leg:  # Steps on the clock cannot be repeated, so there is no catching up.
            self.number = task.recorded
        return trainer

    def _reference(self, split: Split) -> Reference:
        problem = self.task.problem
        key = self.task.storage, problem.key, split
        if key not in _references:
            if len(_references) > 4:
                _references.clear()
            _references[key] = shared_reference(self.storage, problem, split)
        return _references[key]

    def _store(self, files: dict[str, bytes]) -> None:
        """Keeps the recorded report's files, and those before them in case they turn out to be damaged."""
        trial = self.task.trial
        numbers = {*range(self.number - 2, self.number + 1), self.task.recorded * (self.number < self.task.recorded)}
        for name, content in files.items():
            self.storage.write(name, content)
        self.storage.keep_only(trial, [name(trial, n) for n in numbers for name in (state_file, solver_file)])
