"""What a search wastes, how it grows, and how fast it finds a good solver."""

import contextlib
import json
import shlex
import statistics
import sys
import tempfile
import timeit
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from harness import ROOT, TUNER, chosen, minute_here, named, row, timed, verdict
from kolmogorov import load_solver
from kolmogorov.recipes import TABLE_5
from kolmogorov_tuner.spec.loading import load_spec
from kolmogorov_tuner.store.record import Record

SHORT = ["search.trials=24", "search.compute=1.8s", "search.reduction=3", "search.include=[]"]
SEEDS = range(301, 306)
# No constant of the search was tuned on these.
UNSEEN = "GeometricBasket", "RevertingBasket", "AllAbove", "SquareRootVariance"
KEPT = tempfile.TemporaryDirectory()


def search(out, *overrides, spec="heat_paraboloid", watch_every=None):
    options = [f"--set={override}" for override in overrides]
    return timed(TUNER, "run", spec, "--out", out, "--profile=cpu", "--json", *options, watch_every=watch_every)


def training(state):
    return sum(trial["train_seconds"] for trial in state["trials"])


def overhead():
    """Overhead is wall time less the training time per slot."""
    inner, whole = [], []
    for _ in range(3):
        with contextlib.chdir(tempfile.mkdtemp(dir=Path.cwd())):  # Both start with no MLflow store.
            stock, ours = timed(sys.executable, ROOT / "benchmarks/stock_search.py", *SHORT), search("ours", *SHORT)
        theirs, slots = json.loads(stock.out.splitlines()[-1]), ours.json["slots"]
        trained = np.array([theirs["training"], training(ours.json)]) / slots
        inner.append([theirs["wall"], ours.json["wall_seconds"]] - trained)
        whole.append([stock.seconds, ours.seconds] - trained)
    row("Overhead of 24 short trials, median of 3, s", "Stock", "tuner", "Ratio", "Target", "")
    before, after = np.median(inner, 0)
    row("First trial's start to the last one's end", before, after, after / before, 0.5, verdict(after / before, 0.5))
    before, after = np.median(whole, 0)
    row("The whole command", before, after, after / before, "", "")


def growth():
    row("Trials", "Overhead per trial, s", "Peak memory, GB", "Driver, GB", "Folder, MB")
    for count in (20, 200):
        run = search(f"n{count}", f"search.trials={count}", "search.compute=0.3s", "search.include=[]", watch_every=3)
        per_trial = (run.json["wall_seconds"] - training(run.json) / run.json["slots"]) / count
        size = sum(path.stat().st_size for path in Path(f"n{count}").rglob("*"))
        row(count, per_trial, run.peak_bytes / 1e9, run.own_peak_bytes / 1e9, size / 1e6)


def shipped():
    """Targets: 6 minutes, 85% training, and a preview within a factor of 1.5."""
    row("Search", "Seconds", "Predicted", "Peak GB", "Predicted", "Training share", "Trials", "Test L1")
    for name in TABLE_5:
        preview, run = timed(TUNER, "check", name, "--json").json, search(name, spec=name, watch_every=5)
        state, record = run.json, Record.open(Path(name))
        # From the moment when it takes every core, the leader's seconds count for every slot.
        others = max(
            trial.reports[-1].clock for trial in record.searched if trial.reports and trial.id != state["best"]
        )
        widened = (state["slots"] - 1) * (state["wall_seconds"] - others)
        share = (training(state) + widened) / state["slots"] / state["wall_seconds"]
        memory = run.peak_bytes / 1e9, preview["peak_memory_bytes"] / 1e9
        row(name, run.seconds, preview["seconds"], *memory, share, len(state["trials"]), state["winner"]["l1_error"])


def wide():
    """A one-minute search of the general space, on prices near 100 and years to expiry."""
    run = search_for(minute_here(), "wide", "WideCall")
    error = run.json["winner"]["l1_error"]
    row("Whole command, s", "Trials", "Test L1", "Target", "")
    row(run.seconds, len(run.json["trials"]), error, 0.001, verdict(error, 0.001))


def search_for(seconds, out, problem, *overrides):
    """A built-in problem's own space, or else `general`."""
    options = [f"--set={override}" for override in overrides]
    return timed(TUNER, "run", named(problem), "--time", f"{seconds:.1f}s", "--out", out, "--json", *options)


@cache
def train_for(seconds, problem):
    """The result and the folder. Its start-up and scoring come on top of `seconds`, unlike a search's."""
    out = Path(tempfile.mkdtemp(dir=KEPT.name)) / "solver"
    return timed(TUNER, "train", named(problem), "--time", f"{seconds:.1f}s", "--out", out, "--json").json, out


def pays():
    """A search against plain training, at two of the targets' minutes each."""
    ratios, seconds = [], 2 * minute_here()
    row("Problem", "Search: s", "Trials", "Winner", "L1", "train: L1", "Ratio", "Target", "")
    for number, problem in enumerate(chosen("PROBLEMS", [*TABLE_5, *UNSEEN])):
        run = search_for(seconds, f"pays{number}", problem)
        winner, plain = run.json["winner"], train_for(seconds, problem)[0]["l1_error"]
        ratios.append(winner["l1_error"] / plain)
        cells = run.seconds, len(run.json["trials"]), winner["id"], winner["l1_error"], plain, ratios[-1]
        row(problem, *cells, 1.5, verdict(ratios[-1], 1.5))
    mean = statistics.geometric_mean(ratios)
    row("Geometric mean", "", "", "", "", "", mean, 1.0, verdict(mean, 1.0))


def make_run():
    run = search("run")
    sampled = sum(not trial.included for trial in Record.open(Path("run")).searched)
    ratio = run.json["winner"]["l1_error"] / train_for(run.seconds, "heat_paraboloid")[0]["l1_error"]
    row("make run", "Measured", "Target", "")
    row("Seconds", run.seconds, 240, verdict(run.seconds, 240))
    row("Settings drawn on Table 6's axes", sampled, "at least 16", verdict(16, sampled))
    row(f"L1 error, {run.json['winner']['l1_error']:.2g}, over that of train", ratio, 1.0, verdict(ratio, 1.0))


def efficiency():
    """With no included trial, against 24 random trials of 20 nominal seconds that all run to their end."""
    ratios = []
    row("Seed", "Random: s", "L1", "Search: s", "L1", "Ratio")
    for seed in chosen("SEEDS", SEEDS):
        common = f"search.seed={seed}", "search.include=[]"
        random = "search.sampler=random", "search.scheduler=none", "search.trials=24", "search.compute=20s"
        plain = search(f"plain{seed}", *common, *random)
        ours = search_for(plain.seconds / 3, f"ours{seed}", "heat_paraboloid", *common)
        before, after = (run.json["winner"]["l1_error"] for run in (plain, ours))
        ratios.append(after / before)
        row(seed, plain.seconds, before, ours.seconds, after, ratios[-1])
    median = statistics.median(ratios)
    row("Median ratio in a third of the time", median, "Target", 1.0, verdict(median, 1.0))


def largest():
    """The largest term of the L1 error on the test points, and the largest absolute error that a climb finds."""
    seconds = 2 * minute_here()
    row("Problem", "Largest error", "Search", "train", "Ratio", "Target", "")
    for number, problem in enumerate(chosen("PROBLEMS", [*TABLE_5, *UNSEEN])):
        ours = search_for(seconds, f"largest{number}", problem, "search.objective=max_error").json["winner"]
        plain = train_for(seconds, problem)[0]
        for key in ("max_error", "max_absolute_error"):
            row(problem, key, ours[key], plain[key], ours[key] / plain[key], 0.5, verdict(ours[key] / plain[key], 0.5))


def rows_per_second(folder):
    solver = load_solver(folder)
    points = solver.domain.sample(2**17, torch.Generator().manual_seed(0))
    return len(points) / min(timeit.repeat(lambda: solver.values(points), number=1, repeat=7))


def fastest():
    """The target error is three times that of plain training."""
    seconds = 2 * minute_here()
    row("Problem", "Target error", "Winner's validation L1", "Times as fast as train's solver", "Target", "")
    for number, problem in enumerate(chosen("PROBLEMS", [*TABLE_5, *UNSEEN])):
        plain, folder = train_for(seconds, problem)
        target, out = 3 * plain["l1_error"], f"fastest{number}"
        run = search_for(seconds, out, problem, "search.objective=latency", f"search.target_error={target}")
        error, gain = run.json["winner"]["validation_l1_error"], rows_per_second(out) / rows_per_second(folder)
        row(problem, target, error, gain, 3, verdict(3, gain if error <= target else 0))


def next_command():
    """On a space whose learning rates are all too low."""
    spec = {"problem": "black_scholes", "space": {"learning_rate": {"log_uniform": [1e-7, 1e-5]}}}
    Path("low.yaml").write_text(json.dumps(spec))
    first = timed(TUNER, "run", "low.yaml", "--time", f"{minute_here():.0f}s", "--out", "low")
    command = shlex.split(first.out.splitlines()[-1])
    before = Record.open(Path("low")).search.winner["l1_error"]
    after = timed(TUNER, *command[1:], "--json").json["winner"]["l1_error"]
    row("Command", "L1 before", "After", "Gain", "Target", "")
    row(shlex.join(command), before, after, before / after, 10, verdict(10, before / after))


def slots():
    """The real scheduler on 64 simulated slots, with the curves that a real search has recorded."""
    sys.path.insert(0, str(ROOT / "tests"))
    from replay import replay

    search_for(2 * minute_here(), "curves", "WideCall")
    trials = [trial for trial in Record.open(Path("curves")).searched if trial.rungs]
    annealed = [[trial.reports[number - 1] for number in trial.rungs] for trial in trials]
    curves = [[(report.train_seconds, report.l1_error) for report in reports] for reports in annealed]
    row("Time", "Trials", "Slots busy, with 0.3 s between legs", "Target", "")
    for time in ("2m", "10m"):
        found = replay(load_spec("general", time=time), curves, 64)
        row(time, len(found.record.trials), found.busy, 0.85, verdict(0.85, found.busy))


def rungs():
    """How well each report predicts the final ranking, on random trials with a budget of 20 nominal seconds."""
    fixed = "search.trials=20", "search.compute=20s", "search.include=[]"
    search("rungs", "search.sampler=random", "search.scheduler=none", *fixed, f"first_dip={1 / 9}")
    completed = [trial for trial in Record.open(Path("rungs")).searched if trial.state == "completed"]
    errors = pd.DataFrame([report.l1_error for report in trial.reports] for trial in completed)
    top = errors.iloc[:, -1].rank(pct=True) <= 0.2
    row("Report", *(errors.columns + 1))
    row("Rank correlation with the end", *errors.corr("spearman").iloc[-1])
    row("Share of the final top fifth in the top third", *(errors.rank(pct=True) <= 1 / 3)[top].mean())
