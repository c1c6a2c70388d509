"""Starting a search with the trials of an earlier one."""

from dataclasses import replace

from kolmogorov.errors import InputError

from ..console import say
from ..folders import lasting
from ..spec.search_spec import Spec, differences
from ..store.checkpoints import Storage, solver_file
from ..store.record import Record, Trial
from ..store.writer import Writer

_BUDGET = ("steps", "compute", "reports", "rungs", "reduction", "objective", "target_error")


def open_source(folder: str, spec: Spec) -> Record:
    """Refuses a search of another problem."""
    source = Record.view(lasting(folder))
    old, new = (replace(spec, problem=one.problem_of({})) for one in (source.spec, spec))
    if changes := differences(old, new):
        raise InputError(f"--from {folder} searched another problem, which differs in: {'; '.join(changes)}.")
    return source


def inherit(source: Record, writer: Writer) -> None:
    """Copies its trials and their weights. They are not trained again, so an unfinished one is stopped."""
    record, old, new = writer.record, source.spec.search, writer.record.spec.search
    same = all(getattr(old, key) == getattr(new, key) for key in _BUDGET)
    foreign = not same or (new.timed and old.time_limit != new.time_limit)
    theirs, ours = Storage.of(source), Storage.of(record)
    for trial in source.searched:
        if not trial.ended and not trial.reports:
            continue
        name = solver_file(trial.id, len(trial.reports))
        trial = replace(trial, id=f"t{record.issued('t'):03d}", origin=trial.origin or source.search.id)
        if not trial.ended:
            trial = replace(trial, state="stopped", reason="time", cause="unfinished in the earlier search")
        if has_weights := trial.has_weights and theirs.exists(name):
            ours.write(solver_file(trial.id, len(trial.reports)), theirs.read(name))
        trial = replace(trial, has_weights=has_weights, foreign=trial.foreign or foreign)
        changed = (old.objective, old.target_error) != (new.objective, new.target_error)
        writer.trial(_rescored(record, trial) if trial.reports and (changed or new.objective == "latency") else trial)
    count = len(record.trials)
    say(f"Starting with the {count} trials of {source.folder}.")
    if count >= new.trials:
        say(f"Warning: they fill search.trials, so nothing is trained. Try --set search.trials={2 * count}.")


def _rescored(record: Record, trial: Trial) -> Trial:
    """On this search's objective, where its weights allow."""
    from kolmogorov.scoring.errors import objective_error, split_for
    from kolmogorov.solvers.solver import Solver

    from ..policy.planning import recounted
    from ..store.references import share_reference

    options, reports = record.spec.search, [replace(report, score=None) for report in trial.reports]
    if options.objective == "latency":
        trial = recounted(record.spec, trial)
        reports[-1].score = trial.latency if reports[-1].l1_error < (options.target_error or 0) else None
    elif trial.has_weights and options.objective != "l1_error":
        name, problem = solver_file(trial.id, len(reports)), record.spec.problem_of(trial.params)
        solver = Solver.from_bytes(Storage.of(record).read(name), name)
        truth = share_reference(record, problem, split_for(options.objective))
        reports[-1].score = objective_error(solver.model, truth, options.objective, solver.domain.columns)
    return replace(trial, reports=reports)
