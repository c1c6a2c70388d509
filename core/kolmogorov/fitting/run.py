"""Trains, scores and stores one solver."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError, WorkError, cause_of
from ..files import SOLVER_FILE, write_atomically, write_json
from ..hardware import Hardware, using_threads
from ..networks.model import Model, parameter_count
from ..planning.pilot import resolve
from ..scoring.evaluation import assess
from ..scoring.oracle import Progress
from ..scoring.progress import Diverged, checked_error
from ..scoring.truth import allowed_seconds, compute_truth
from ..settings import Requested
from ..simulation.shortcuts import shortcuts_of
from ..solvers.solver import Solver
from ..training.timed import train_for
from ..training.trainer import Trainer
from .config import Config
from .continuation import check_same_network
from .locks import claim, contents

DEFAULT_SECONDS = 60.0
_UPDATES = 100
Stage = Callable[[str], AbstractContextManager[Progress]]
"""Opens a named stage of the work, and gives the function that hears its share done."""


def fit(
    config: Config,
    seconds: float | None,
    device: torch.device,
    place: Callable[[], Path] | None = None,
    start: Solver | None = None,
    stage: Stage = lambda title: nullcontext(lambda share: None),
) -> tuple[Solver, dict[str, Any]]:
    """The solver and its result. `seconds` is the budget unless the config has steps.

    `place` gives the folder, and is called once the problem has passed its checks.
    """
    problem = config.problem.build()
    if start:
        check_same_network(start, config)
    with ExitStack() as stack:
        stack.enter_context(using_threads(config.threads or torch.get_num_threads()))
        shortcuts_of(problem)
        if folder := place() if place else None:
            stack.enter_context(claim(folder))
            if found := contents(folder):
                raise InputError(
                    f"{folder} is not empty (it holds {found[0]}). Nothing is overwritten: choose another --out."
                )
        began = time.perf_counter()
        try:
            with stage("Training") as progress:
                trainer = _train(config, seconds or DEFAULT_SECONDS, device, start.model if start else None, progress)
            # Read back, it is on the CPU and computes what every later reader will.
            content = Solver(trainer.snapshot(), problem.domain, config.problem).to_bytes()
            solver, settings = Solver.from_bytes(content, "The solver"), Requested(vars(trainer.settings))
            if folder:  # Scoring takes a while, and Ctrl-C must not cost the training.
                write_atomically(folder / SOLVER_FILE, content)
                replace(config, settings=settings, steps=trainer.step, threads=torch.get_num_threads()).write(folder)
            with stage("Reference") as progress:
                truth = compute_truth(solver, allowed_seconds(time.perf_counter() - began), progress, device=device)
            checked_error(trainer, truth.validation)
        except Diverged:
            if folder:
                (folder / SOLVER_FILE).unlink(missing_ok=True)
            raise
        except (InputError, WorkError, OSError):
            raise
        except Exception as error:  # Too little memory, or a user's method on a state that the probe did not meet.
            raise WorkError(f"Training failed: {cause_of(error)}") from None
        result = asdict(assess(solver, truth)) | {
            "steps": trainer.step,
            "parameters": parameter_count(problem.domain, trainer.settings),
            "train_seconds": trainer.seconds,
            "device": device.type,
            "folder": str(folder) if folder else None,
        }
        if folder:
            truth.write(folder, solver)
            write_json(folder / "result.json", result)
    return solver, result


def _train(config: Config, seconds: float, device: torch.device, start: Model | None, progress: Progress) -> Trainer:
    def watch(trainer: Trainer, share: float) -> None:
        if not math.isfinite(trainer.loss):
            raise Diverged(trainer)
        progress(share)

    problem, steps = config.problem.build(), config.steps
    if not steps:
        return train_for(problem, config.settings, seconds, device, watch, start)
    trainer = Trainer(problem, resolve(problem, config.settings, Hardware.of(device), steps=steps), steps, device)
    if start:
        trainer.start_from(start, config.settings)
    while trainer.step < steps:
        trainer.advance(math.ceil(steps / _UPDATES))
        watch(trainer, trainer.step / steps)
    return trainer
