"""Nominal seconds, from counts and never from a clock.

Choices and compute budgets rest on these, so they come out the same on every run and every machine.
The rates are fitted to one core of an AMD EPYC (Zen 5), and more roughly to an H100.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..internals import is_view
from ..networks.model import feature_count, hidden_maps, weight_count
from ..networks.multilevel import activated_width
from ..paths.grid import segment_counts
from ..paths.kernels import LANES, lanes_for
from ..paths.program import program_of
from ..problems.contract import Problem
from ..settings import Estimator, Settings
from ..simulation.labels import Labeler, label_draws
from ..simulation.simulator import Simulator
from .guide import guide_of

_ELEMENT = 0.3e-9
_FUSED_OPERATION, _PLAIN_STEP_CALLS = 0.012e-9, 2e-7
_FLOP = {"fp32": 1 / 100e9, "tf32": 1 / 100e9, "bf16": 1 / 330e9}
_BLOCK_CALLS = {"fp32": 50e-6, "tf32": 50e-6, "bf16": 110e-6}
_STEP_CALLS = 250e-6
_HIDDEN_VALUE = {"none": 1.2e-9, "batch": 2.5e-9, "layer": 2.5e-9}
_REPLAY_CALLS, _REPLAYED_FLOP, _REPLAYED_VALUE, _REPLAYED_SOAP = 50e-6, 1 / 200e9, 0.45e-9, 5e-11
_INPUT_VALUE, _GUIDE_LINE = 2e-9, 7e-10
_GPU_STEP, _GPU_FLOP, _GPU_HIDDEN_VALUE = 5e-4, 1e-14, 2e-11
_GPU_LABEL_GAIN = 300
# Predicting a row of a large table in float64, as machine code. Torch, which norm layers need, takes longer.
_ROW_WEIGHT, _ROW_ACTIVATION, _ROW_FEATURE, _ROW_GUIDE_LINE, _ROW_BY_TORCH = 1.5e-11, 2.7e-10, 5e-10, 3e-11, 4


class _ElementCounter(TorchFunctionMode):
    elements = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and (not is_view(result) or func.__name__ == "einsum"):
            self.elements += max(result.numel(), args[0].numel() if args and isinstance(args[0], Tensor) else 0)
        return result


@cache
def label_seconds(simulator: Simulator, estimator: Estimator, paths: int, sharing: int) -> float:
    """Per point."""
    problem, generator = simulator.problem, torch.Generator().manual_seed(0)
    labeler = Labeler(simulator, estimator, paths, generator.device)
    points = problem.domain.sample(sharing, generator)[None]
    labeler(points, generator)
    with _ElementCounter() as counter:
        labeler(points, generator)
    seconds = counter.elements * _ELEMENT / sharing + problem.domain.size * _INPUT_VALUE
    stepped = not simulator.sampler or simulator.fuses(labeler.rule.paths, generator.device)
    if stepped and (program := program_of(simulator.walk)):
        paths, (_, segments) = labeler.rule.paths, segment_counts(simulator.walk)
        padded = -(-paths // LANES) * LANES if lanes_for(paths) > 1 else paths * LANES // 2
        steps = simulator.steps * (1 if simulator == simulator.plain else 1.5)
        work = steps * (program.work(program.step) + 10) + program.work(program.date) + program.work(program.jump)
        seconds += padded * (segments * work + program.work(program.result)) * _FUSED_OPERATION
    elif stepped:  # In plain torch, each step's operations are called for only so many points at once.
        seconds += simulator.total_steps * _PLAIN_STEP_CALLS
    return seconds


def network_seconds(settings: Settings, inputs: int, cuda: bool = False) -> float:
    """Per step: the forward and backward passes and the optimizer."""
    maps = hidden_maps(settings, inputs)
    (levels, wide, features), blocks = maps[0], sum(count for count, _, _ in maps)
    weights = sum(count * wide * fan_in for count, _, fan_in in maps)
    if cuda:
        return _GPU_STEP + settings.batch_size * (6 * weights * _GPU_FLOP + blocks * wide * _GPU_HIDDEN_VALUE)
    preconditioning = sum(count * wide * fan_in * (wide + fan_in) for count, _, fan_in in maps)
    if settings.compiler == "replay":
        flops = 6 * weights - 2 * levels * features * wide
        optimizer = _REPLAYED_SOAP * preconditioning if settings.optimizer == "soap" else _STEP_CALLS / 3
        return (
            _REPLAY_CALLS + optimizer + settings.batch_size * (flops * _REPLAYED_FLOP + blocks * wide * _REPLAYED_VALUE)
        )
    flop = _FLOP[settings.precision] * (1 - settings.polish) + _FLOP["fp32"] * settings.polish
    per_point = (6 * weights - 2 * levels * features * wide) * flop + blocks * wide * _HIDDEN_VALUE[settings.norm]
    optimizer = {"soap": 7 * _FLOP["fp32"], "muon": 15 * _FLOP["bf16"]}.get(settings.optimizer, 0) * preconditioning
    calls = _STEP_CALLS * (1.5 if settings.optimizer == "soap" else 1) + blocks * _BLOCK_CALLS[settings.precision]
    return calls + settings.batch_size * per_point + optimizer


def _guide_lines(problem: Problem, settings: Settings) -> int:
    guide = guide_of(Simulator.of(problem, settings)) if settings.output == "guided" else None
    return len(guide.lines) if guide else 0


def guide_seconds(problem: Problem, settings: Settings) -> float:
    """Per point of training."""
    return _guide_lines(problem, settings) * _GUIDE_LINE


def row_seconds(problem: Problem, settings: Settings) -> float:
    """Per row of a large table that the solver predicts."""
    inputs = problem.domain.size
    activations = sum(count * activated_width(settings, wide) for count, wide, _ in hidden_maps(settings, inputs))
    seconds = weight_count(inputs, settings) * _ROW_WEIGHT + activations * _ROW_ACTIVATION
    seconds += feature_count(settings, inputs) * _ROW_FEATURE + _guide_lines(problem, settings) * _ROW_GUIDE_LINE
    return seconds * (1 if settings.norm == "none" else _ROW_BY_TORCH)


def step_seconds(problem: Problem, settings: Settings, cuda: bool) -> float:
    """Per step, labels included."""
    simulator = Simulator.of(problem, settings)
    labels = settings.batch_size * label_seconds(simulator, settings.estimator, settings.paths, settings.noise_sharing)
    labels *= label_draws(simulator, settings)
    labels += settings.batch_size * guide_seconds(problem, settings)
    return network_seconds(settings, problem.domain.size, cuda) + labels / (_GPU_LABEL_GAIN if cuda else 1)
