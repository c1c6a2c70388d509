"""Who leads a search, and its state as JSON and CSV. Reads the record and nothing else."""

import csv
import io
import math
import statistics
from collections import Counter
from dataclasses import dataclass
from typing import Any

from kolmogorov.files import read_json

from ..spec.search_spec import Spec
from .record import Record, Trial

LINK_FILE = "mlflow.json"
RANKABLE = 3
"""Errors below this many times the reference's noise cannot be told apart."""


def rank(trial: Trial) -> tuple[bool, bool, float, float]:
    """Trials that had their whole budget come first, and those without an error last. The objective ranks the rest."""
    score, error = (math.inf if value is None else value for value in (trial.score, trial.l1_error))
    return trial.l1_error is None, trial.state != "completed", score, error


def spread(values: list[float]) -> tuple[float, float]:
    """The mean and the sample deviation."""
    return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else 0.0


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    runs: list[Trial]

    def summary(self) -> dict[str, Any]:
        validation, test = (spread([getattr(run, key) for run in self.runs]) for key in ("l1_error", "test_l1_error"))
        return {
            "id": self.trial.id,
            "seeds": len(self.runs),
            "validation_mean": validation[0],
            "test_mean": test[0],
            "test_deviation": test[1],
        }


def finalists(record: Record) -> list[Finalist]:
    """The best settings, each with the runs made for it so far."""
    completed = sorted((trial for trial in record.searched if trial.state == "completed"), key=rank)
    return [
        Finalist(trial, [run for run in record.trials.values() if run.repeats == trial.id])
        for trial in completed[: record.spec.search.finalists]
    ]


def confirmed(record: Record) -> list[Finalist]:
    """The finalists that completed every seed, by their mean objective."""
    seeds = record.spec.search.finalist_seeds
    whole = [entry for entry in finalists(record) if sum(run.state == "completed" for run in entry.runs) == seeds]
    return sorted(whole, key=lambda entry: [statistics.fmean(rank(run)[i] for run in entry.runs) for i in (2, 3)])


def leaderboard(record: Record) -> list[Trial]:
    """All trials, the winner first."""
    first = sorted(picked[0].runs, key=rank) if (picked := confirmed(record)) else []
    names = {trial.id for trial in first}
    others = (trial for trial in record.trials.values() if trial.id not in names)
    return first + sorted(others, key=lambda trial: (bool(trial.repeats), rank(trial)))


def best(record: Record) -> Trial | None:
    return next((trial for trial in leaderboard(record) if trial.l1_error is not None and trial.has_weights), None)


def default_trial(record: Record) -> Trial | None:
    """The untuned default, if the search included it."""
    return next((trial for trial in reversed(record.searched) if trial.included and not trial.params), None)


def rows(record: Record) -> list[dict[str, Any]]:
    return [
        {
            "id": trial.id,
            "state": trial.state,
            "l1_error": trial.l1_error,
            "score": trial.score if record.spec.search.objective != "l1_error" else trial.l1_error,
            "test_l1_error": trial.test_l1_error,
            "step": trial.step,
            "steps": trial.steps,
            "train_seconds": trial.train_seconds,
            "parameters": trial.parameters,
            "repeats": trial.repeats,
            "cause": trial.cause,
            "node": trial.node,
            "device": trial.device,
            "config": trial.config,
        }
        for trial in leaderboard(record)
    ]


def flat_rows(record: Record) -> list[dict[str, Any]]:
    return [{key: value for key, value in row.items() if key != "config"} | row["config"] for row in rows(record)]


def leaderboard_csv(record: Record) -> str:
    table, text = flat_rows(record), io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in table for key in row}), lineterminator="\n")
    writer.writeheader()
    # A cause quotes a user's exception, which a spreadsheet must not take for a formula.
    writer.writerows(row | {"cause": row["cause"].lstrip("=+-@\t\r ")} for row in table)
    return text.getvalue()


def status(record: Record) -> dict[str, Any]:
    search, leader, link = record.search, best(record), record.folder / LINK_FILE
    tracking = {"tracking_uri": search.tracking_uri, "experiment": experiment_name(search.spec), "parent_run_id": None}
    return {
        "state": search.state,
        "cause": search.cause,
        "folder": str(record.folder),
        "profile": search.spec.profile,
        "requested_trials": search.spec.search.trials,
        "wall_seconds": record.wall_seconds,
        "slots": search.slots,
        "objective": search.spec.search.objective,
        "lost_trials": record.lost,
        "best": leader.id if leader else None,
        "winner": search.winner,
        "finalists": [entry.summary() for entry in confirmed(record)],
        "mlflow": tracking | (read_json(link) if link.exists() else {}),
        "trials": rows(record),
    }


def experiment_name(spec: Spec) -> str:
    return spec.search.experiment or spec.name


def headline(record: Record) -> str:
    counts = Counter(trial.state for trial in record.searched)
    ended = sum(trial.ended for trial in record.searched)
    total = len(record.searched) if record.spec.search.timed or record.search.exhausted else record.spec.search.trials
    states = "".join(f", {count} {state}" for state, count in counts.items())
    runs = len(record.trials) - len(record.searched)
    return f"{ended}/{total} trials ended{states}" + f"; {runs} runs of finalists" * bool(runs)
