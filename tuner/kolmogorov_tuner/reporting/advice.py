"""What a finished search gained, and the next step that its evidence supports. It loads no torch."""

import json
import math
import os
import shlex
from itertools import count

from ..console import duration
from ..folders import resume_command
from ..policy.edges import edges
from ..store.record import Record, Report, Trial
from ..store.standings import RANKABLE, default_trial
from .verdict import error_text

_FEWEST_NEW_TRIALS = 8


def gain_lines(record: Record, winner: Trial) -> list[str]:
    options, default, lines = record.spec.search, default_trial(record), []
    if options.objective == "latency" and winner.score is None:
        lines.append(f"No trial met the target error of {options.target_error:g}. The winner is the most accurate.")
    elif options.objective not in ("l1_error", "latency"):
        lines.append(f"Objective {options.objective}: {error_text(winner.score)} on validation points.")
    if _unrankable(record, winner):
        lines.append(
            f"The best errors are within {RANKABLE} times the reference's noise ({record.search.noise:.2g}), "
            "so the search cannot rank those trials, and another may be as good."
        )
    if default and default.id in (winner.id, winner.repeats):
        lines.append("The untuned default won: no other trial promised more in this budget.")
    elif default and default.l1_error is None:
        lines.append(f"The untuned default, {default.id}, {default.state}.")
    elif default and options.objective == "latency":
        ratio = default.latency / winner.latency
        lines += [f"It predicts about {ratio:.2g} times as fast as the untuned default, {default.id}."] * bool(ratio)
    elif default and not default.foreign and not winner.foreign:
        lines += _compared(winner, default)
    return lines


def _compared(winner: Trial, default: Trial) -> list[str]:
    """At the largest budget that both had."""
    pair: list[Report] = [winner.reports[-1], default.reports[-1]]
    when = "with the same budget"
    if default.state != "completed" or winner.rungs:
        if not (shared := min(len(winner.rungs), len(default.rungs))):
            return []
        pair = [trial.reports[trial.rungs[shared - 1] - 1] for trial in (winner, default)]
        when = f"after {pair[1].train_seconds:.1f} s each, their last common rung"
    ours, theirs = (report.score or report.l1_error for report in pair)
    return [
        f"Gain over the untuned default, {default.id}: {theirs / max(ours, 1e-300):.2g} times "
        f"({error_text(ours)} against {error_text(theirs)}, {when})."
    ]


def next_step(record: Record, winner: Trial) -> tuple[str, str]:
    """The reason, and a command."""
    options, folder, issued = record.spec.search, shlex.quote(str(record.folder)), record.issued("t")
    again = f"tuner run {folder} --from {folder}"
    total = issued + max(_FEWEST_NEW_TRIALS, sum(not trial.origin for trial in record.searched))
    more = f" --set search.trials={total}" * (options.trials < total)
    if not _unrankable(record, winner) and (found := edges(record)):
        sets = "".join(f" --set {shlex.quote(f'{edge.name}={json.dumps(edge.wider.document())}')}" for edge in found)
        return " ".join(edge.hint for edge in found) + " Search beyond it:", again + sets + more
    if options.objective == "latency" and options.timed and options.time_limit:
        reason = "With more time, a smaller network may meet the target:"
        return reason, f"{again} --time {math.ceil(3 * options.time_limit)}s{more}"
    late = record.searched.index(record.trials.get(winner.repeats or winner.id, record.searched[0])) >= issued / 2
    open_space = not record.search.exhausted and any(axis.kind != "grid" for axis in record.spec.space.axes.values())
    if late and open_space and not options.timed and not _unrankable(record, winner):
        reason = "The best trial came late, so more may find a better one:"
        return reason, f"{resume_command(record.folder)} --trials {total}"
    seconds = max(60, 60 * math.ceil(4 * winner.train_seconds / 60))
    names = (f"{record.folder}-longer" + f"-{number}" * (number > 1) for number in count(1))
    out = next(name for name in names if not os.path.lexists(name))
    reason = "More trials are unlikely to pay" if open_space else "Every point of the space has been tried"
    return (
        f"{reason}. Give the winner {duration(seconds)} more:",
        f"tuner train {folder} --time {seconds}s --out {shlex.quote(out)}",
    )


def _unrankable(record: Record, winner: Trial) -> bool:
    by_l1 = record.spec.search.objective == "l1_error"
    return by_l1 and (winner.l1_error or 0) < RANKABLE * record.search.noise and len(record.searched) > 1
