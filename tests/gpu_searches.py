"""Real searches on one GPU, for `benchmarks/gpu.py`. Ray is started only by `tuner run`.

Without a GPU they run on the CPU with a logical one, which checks everything but the device and its memory.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch

from support import Command, assert_mirrored, children, state_of, trials_of, wait_for

REAL = torch.cuda.is_available()
DEVICE = "cuda" if REAL else "cpu"
STEPS = 40_000 if REAL else 24_000  # Enough that four trials overlap, whose workers start seconds apart.
OWN_TENSORS = """
import sys, torch
from kolmogorov import Box, Problem
from kolmogorov.problems import BlackScholes

WEIGHTS = torch.tensor([0.4, 0.6])

class OwnTensors(Problem):
    inputs = {"t": Box(0, 1), "x": Box(0.5, 1.5, shape=(2,))}

    def __init__(self):
        super().__init__()
        self.root = torch.tensor([[0.3, 0.0], [0.1, 0.2]])

    def drift(self, state, p):
        return torch.zeros_like(state)

    def diffusion(self, state, p):
        return self.root.expand(*state.shape, 2)

    def payoff(self, state, p):
        return (state * WEIGHTS).sum(-1) ** 2

class Greedy(BlackScholes):
    def payoff(self, state, p):
        if state.shape[-2] == 7 and "default_worker" in sys.argv[0]:
            torch.empty(2**50, dtype=torch.uint8, device=state.device)
        return super().payoff(state, p)
"""
SMALL = {"levels": 1, "factor": 4, "batch_size": 128}


def search(base, name, spec, *options):
    if isinstance(spec, dict):
        (base / f"{name}.yaml").write_text(json.dumps(spec))
        spec = f"{name}.yaml"
    env = {} if REAL else {"TUNER_LOGICAL_GPUS": "1", "RAY_OVERRIDE_RESOURCES": '{"CPU": 4}'}
    arguments = ["-m", "kolmogorov_tuner", "run", spec, f"--out={name}", *options]
    return Command(*arguments, cwd=base, env=env, program=sys.executable)


def gigabytes_used():
    free, total = torch.cuda.mem_get_info() if REAL else (0, 0)
    return (total - free) / 1e9


def on_the_device(folder):
    assert {trial.device for trial in trials_of(folder) if trial.reports} == {DEVICE}
    assert_mirrored(folder)


def four_packed_trials_and_one_killed(base):
    spec = {"problem": "black_scholes", "space": SMALL | {"seed": {"grid": [0, 1, 2, 3]}}}
    spec |= {"search": {"steps": STEPS, "reports": 12, "scheduler": "none"}, "resources": {"gpus_per_trial": 0.25}}
    with search(base, "packed", spec) as command:

        def all_four_train():
            assert command.process.poll() is None, command.err
            return sum(bool(trial.reports) and trial.state == "running" for trial in trials_of(base / "packed")) == 4

        wait_for(all_four_train)
        used, before = gigabytes_used(), trials_of(base / "packed")
        next(process for process, title in command.titles().items() if title.startswith("ray::TrialActor")).kill()
        assert command.finish().err.count("lost its worker") == 1, command.err
    for old, new in zip(before, trials_of(base / "packed"), strict=True):
        assert new.state == "completed" and len(new.reports) == 12 and new.reports[: len(old.reports)] == old.reports
    on_the_device(base / "packed")
    return f"{used:.1f} GB in use with four" * REAL


def a_problem_with_its_own_tensors(base):
    spec = {"problem": "own.py:OwnTensors", "space": SMALL | {"seed": {"grid": [0]}}, "search": {"steps": 600}}
    idle = gigabytes_used()
    with search(base, "own", spec | {"resources": {"gpus_per_trial": 1}}) as command:
        wait_for(lambda: trials_of(base / "own") or command.process.poll() is not None)
        held = gigabytes_used() - idle  # The reference is made, and the first worker is still importing torch.
        command.finish()
    assert held < 0.1, f"the driver holds {held:.2f} GB"
    on_the_device(base / "own")

    from kolmogorov import load_solver

    found, exact = load_solver(base / "own")(t=1.0, x=[1.0, 1.0]), 1 + 0.18**2 + 0.12**2
    assert abs(found - exact) < 0.01, (found, exact)
    return f"u is {found:.4f} against {exact:.4f}" + f", and the driver holds {held:.2f} GB" * REAL


def a_trial_out_of_memory_among_others(base):
    spec = {"problem": "own.py:Greedy", "space": SMALL | {"estimator": "plain", "paths": {"grid": [4, 7, 8, 12]}}}
    spec |= {"search": {"steps": STEPS // 8, "scheduler": "none"}, "resources": {"gpus_per_trial": 0.25}}
    with search(base, "greedy", spec) as command:
        assert "lost its worker" not in command.finish().err
    for trial in trials_of(base / "greedy"):
        greedy = trial.params["paths"] == 7
        assert trial.state == ("failed" if greedy else "completed") and ("out of memory" in trial.cause) == greedy, (
            trial
        )
    on_the_device(base / "greedy")


def memory_after_stopped_trials(base):
    """One process trains them all, and ASHA stops those whose learning rate is too low to learn."""
    large = 2**17 if REAL else 512
    space = {"levels": 3 if REAL else 1, "factor": 6 if REAL else 1, "optimizer": "adamw"}
    space |= {"batch_size": {"grid": [large, 128]}, "learning_rate": {"grid": [1e-7, 3e-3]}}
    options = {"steps": 3600 if REAL else 900, "reports": 9, "first_rung": 3, "scheduler": "asha"}
    spec = {"problem": "heat_paraboloid", "space": space, "search": options, "resources": {"gpus_per_trial": 1}}
    idle, with_large, after = gigabytes_used(), [], []
    with search(base, "stops", spec) as command:
        while command.process.poll() is None:
            for trial in trials_of(base / "stops"):
                is_large = trial.params["batch_size"] == large
                if trial.state == "running" and trial.reports and (is_large or with_large):
                    (with_large if is_large else after).append(gigabytes_used() - idle)
            time.sleep(0.05)
        command.finish()
        wait_for(lambda: not command.family() and gigabytes_used() < idle + 0.1, 20)
    assert all(trial.state == "stopped" for trial in trials_of(base / "stops") if trial.params["learning_rate"] < 1e-6)
    peak, then = max(with_large), statistics.median(after)
    assert not REAL or then < peak / 2, (peak, then)
    on_the_device(base / "stops")
    return f"{peak:.1f} GB with a large trial, then {then:.1f} GB" * REAL


def a_short_search_of_table_6(base):
    options = ["--profile", "full" if REAL else "cpu", "--set=resources.gpus_per_trial=1"]
    options += ["--set=search.trials=8", "--set=search.compute=4s"]
    with search(base, "table6", "heat_paraboloid", *options) as command:
        command.finish()
    on_the_device(base / "table6")
    state, (client, parent, runs) = state_of(base / "table6"), children(base / "table6")
    model = client.get_logged_model(state["mlflow"]["model_uri"].removeprefix("models:/"))
    assert model.tags["trial_id"] == parent.data.tags["winner"] == state["best"] and str(model.status) == "READY"
    assert len(runs) >= 8 and state["winner"]["l1_error"] < 0.05, state["winner"]
    return f"{len(runs)} trials, L1 error {state['winner']['l1_error']:.2g}"


def a_timed_search(base):
    """Four slots on the card: trials pause, go on from their checkpoints, and the leaders end at the deadline."""
    began, seconds = time.monotonic(), 60
    options = ["--set=problem=black_scholes", "--set=resources.gpus_per_trial=0.25", f"--time={seconds}s"]
    with search(base, "timed", "general", *options) as command:
        command.finish()
    took, trials, winner = time.monotonic() - began, trials_of(base / "timed"), state_of(base / "timed")["winner"]
    assert all(trial.ended and trial.state != "failed" for trial in trials), [trial.cause for trial in trials]
    assert any(trial.state == "completed" and trial.rungs for trial in trials)
    assert took < 1.1 * seconds and winner["l1_error"] < 1e-4, (took, winner["l1_error"])
    on_the_device(base / "timed")
    return f"{len(trials)} trials in {took:.0f} s, L1 error {winner['l1_error']:.2g}"


SEARCHES = [
    four_packed_trials_and_one_killed,
    a_problem_with_its_own_tensors,
    a_trial_out_of_memory_among_others,
    memory_after_stopped_trials,
    a_short_search_of_table_6,
    a_timed_search,
]


def run(chosen=SEARCHES):
    """The names of those that failed."""
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "TUNER_STORAGE", "TUNER_LOGICAL_GPUS"):
        os.environ.pop(name, None)
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "own.py").write_text(OWN_TENSORS)
        for case in chosen:
            began, name = time.monotonic(), case.__name__.replace("_", " ")
            try:
                verdict, note = "ok  ", case(Path(scratch))
            except Exception as error:  # A GPU is scarce, so one failure must not hide the others.
                verdict, note = "FAIL", f"{error!r:.2000} at line {error.__traceback__.tb_next.tb_lineno}"
                failed.append(name)
            print(f"{verdict} {name} ({time.monotonic() - began:.0f} s){': ' + note if note else ''}", flush=True)
    return failed
