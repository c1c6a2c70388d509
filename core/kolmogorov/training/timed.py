"""Training against the clock."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable

import torch
from torch import distributed

from ..hardware import Hardware
from ..networks.model import Model
from ..planning.pilot import resolve
from ..problems.contract import Problem
from ..settings import Requested
from .trainer import Trainer

_STRETCH_SECONDS = 0.25
_UNKNOWN_PACE_STEPS = 1000
_STEPS_AT_ONE_RATE = 4


def train_for(
    problem: Problem,
    requested: Requested,
    seconds: float,
    device: torch.device,
    after_stretch: Callable[[Trainer, float], None] = lambda trainer, share: None,
    start: Model | None = None,
) -> Trainer:
    """`seconds` covers the pilot and any compilation as well. The step budget is refitted as the run shows its pace."""
    deadline = time.perf_counter() + seconds
    trainer = Trainer(problem, resolve(problem, requested, Hardware.of(device), seconds), _UNKNOWN_PACE_STEPS, device)
    if start:
        trainer.start_from(start, requested)
    stretch, paces = 1, deque[float](maxlen=16)
    while trainer.step < trainer.steps:
        step, spent = trainer.step, trainer.seconds
        trainer.advance(stretch, deadline)
        paces.append((trainer.seconds - spent) / (trainer.step - step))
        # The median sets aside the first stretches, which hold the compilation.
        pace, left = statistics.median_low(paces), deadline - time.perf_counter()
        stretch = max(1, min(4 * stretch, int(min(_STRETCH_SECONDS, left / 4) / pace)))
        steps_left = max(0, int(left / pace) - 1)
        trainer.steps = trainer.step + (max(steps_left, 1) if left > 0 and len(paces) < 3 else steps_left)
        after_stretch(trainer, min(1.0, 1 - left / seconds))
    return trainer


def agreed(value: float, device: torch.device) -> float:
    """Rank 0's value. The ranks of a trial must take the same steps, and their clocks differ."""
    if not distributed.is_initialized():
        return value
    shared = torch.tensor(value, dtype=torch.float64, device=device)
    distributed.broadcast(shared, 0)
    return shared.item()


def follow_clock(trainer: Trainer, share: float, seconds: float, pause: float) -> float:
    """Takes the schedule from `share` to its end in `seconds`, or as far as it gets in `pause`. Returns that share."""
    began, first, stop = time.perf_counter(), share, min(seconds, pause)
    deadline = math.inf if distributed.is_initialized() else began + stop
    while True:
        trainer.advance(_STEPS_AT_ONE_RATE, deadline, wait=False, share=share)
        spent = agreed(time.perf_counter() - began, trainer.device)
        share = first + (1 - first) * spent / seconds if spent < seconds else 1.0
        if spent >= stop:
            trainer.advance(0)
            return share
