"""The one training loop. The caller owns it, through `advance`."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, distributed, nn

from ..hardware import keep_freed_memory, using_threads
from ..internals import lerp_each
from ..native.recording import Unrecordable
from ..networks.model import Model
from ..networks.multilevel import width
from ..planning.guide import guide_of
from ..planning.pilot import cooled
from ..problems.contract import Problem
from ..settings import AUTO, Requested, Settings
from ..simulation.moments import output_moments
from ..simulation.simulator import Simulator
from .batches import Batches, split_threads
from .cuda_graphs import GraphedStep
from .optimizers import build_optimizer, learning_rate
from .replays import ReplayedStep

_AVERAGE_EVERY = 8
_LOSS_MEMORY = 0.95
_LEAST_UNIT, _LEAST_GUIDED_UNIT = 0.06, 0.25
_LARGEST_SQUARE = 1e3


class Objective(nn.Module):
    """The weighted squared loss. No weight depends on the noise of its own label, so the minimiser is u."""

    def __init__(self, model: Model, typical_value: float) -> None:
        super().__init__()
        self.model, self.typical_value = model, typical_value
        # The metric's 1, unless u is so large that its smallest values would take all the weight.
        self.unit = max(1.0, (_LEAST_GUIDED_UNIT if model.guide else _LEAST_UNIT) * typical_value)

    def forward(self, features: Tensor, labels: Tensor, bf16: bool) -> Tensor:
        with torch.autocast(features.device.type, torch.bfloat16, enabled=bf16, cache_enabled=False):
            prediction = self.model.from_features(features, bf16)
        prediction = prediction[:, None]
        squares = ((prediction - labels) / self.model.output_scale).square()
        if power := self.model.settings.loss_weighting:
            squares = squares * ((self.unit + self.typical_value) / (self.unit + prediction.detach().abs())) ** power
        if self.model.settings.time_weighting == "inverse":
            # The factor keeps the mean weight near 1.
            squares = squares * (0.42 / (0.1 + self.model.time_share(features)[:, None]))
        if (power := self.model.settings.loss_power) != 2:
            # As weights on the squares, which stay quadratic near zero and keep the loss in its units.
            relative = squares.detach().flip(-1) / squares.detach().mean().clamp_min(1e-30)
            squares = squares * (relative.clamp_max(_LARGEST_SQUARE) + (0.1 if power < 2 else 1)) ** (power / 2 - 1)
        return squares.mean()


class Trainer:
    """Inside a torch process group it is data parallel, on DDP."""

    def __init__(self, problem: Problem, settings: Settings, steps: int, device: torch.device) -> None:
        keep_freed_memory()
        self.problem, self.settings, self.steps, self.device = problem, settings, steps, device
        self.step, self.seconds, self.rate = 0, 0.0, 0.0
        self.cooling = 1.0
        """Multiplies the rate. It is no setting, as a run from scratch wants the whole rate."""
        simulator = Simulator.of(problem, settings)
        moments, guide = output_moments(simulator), guide_of(simulator) if settings.output == "guided" else None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.model = Model(problem.domain, settings, moments.mean, moments.deviation, guide).to(device)
        self.weights: list[Tensor] = list(self.model.parameters())
        # In float32 a long run's average would stall: its updates fall below the last digit.
        self.averaged = copy.deepcopy(self.model).requires_grad_(False).double()
        self.averaged_weights: list[Tensor] = list(self.averaged.parameters())
        self.optimizer = build_optimizer(self.model, settings)
        self.running_loss = torch.zeros((), device=device)

        parallel = distributed.is_initialized()
        rank, ranks = (distributed.get_rank(), distributed.get_world_size()) if parallel else (0, 1)
        threads = torch.get_num_threads()
        self.threads, label_threads = split_threads(threads, settings, problem.domain.size, device)
        with using_threads(threads):
            self.batches = Batches(problem, settings, self.model, rank, ranks, label_threads)
        objective = Objective(self.model, abs(moments.mean))
        self.objective: Callable[..., Tensor] = objective
        if parallel:
            self.objective = nn.parallel.DistributedDataParallel(objective, broadcast_buffers=False)
        if settings.compiler == "inductor":
            torch.compiler.reset()  # A reused worker would otherwise reach the recompile limit and fall back.
            # Widths such as 265 miss the tensor cores' fast kernels unless they are padded.
            options: dict[str, Any] = {"force_shape_pad": device.type == "cuda"}
            self.objective = torch.compile(self.objective, dynamic=False, options=options)
        wider = "tf32" if device.type == "cuda" else "fp32"
        self.final_precision = wider if settings.precision == "bf16" else settings.precision
        graphed = device.type == "cuda" and not parallel and settings.optimizer != "muon"
        self.graphs = {precision: GraphedStep() for precision in (self.final_precision, settings.precision) if graphed}

    def advance(self, count: int, deadline: float = math.inf, wait: bool = True, share: float | None = None) -> None:
        """Takes `count` steps, or fewer if the budget ends or time.perf_counter() passes `deadline`.

        Without `wait`, a GPU may still be at work on them, and `seconds` does not count that.
        With `share`, the steps are taken at that point of the schedule, whatever their number.
        """
        settings, began = self.settings, time.perf_counter()
        with using_threads(1 if self.replay else self.threads):
            for step in range(self.step, min(self.step + count, self.steps) if share is None else self.step + count):
                place = step if share is None else min(int(share * self.steps), self.steps - 1)
                self.rate = self.cooling * learning_rate(settings, place, self.steps)
                self.optimizer.prepare(step, self.rate)
                precision = self.final_precision if place >= (1 - settings.polish) * self.steps else settings.precision
                batch = self.batches[step]
                if self.graphs:
                    self.graphs[precision](partial(self._update, precision), *batch)
                elif self.replay:
                    self.replay(*batch)
                else:
                    self._update(precision, *batch)
                self.step += 1
                if settings.average and self.step % _AVERAGE_EVERY == 0:
                    self._average()
                if time.perf_counter() > deadline:
                    break
        if wait and self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.seconds += time.perf_counter() - began

    @cached_property
    def replay(self) -> ReplayedStep | None:
        """None where the step is not to be replayed, or cannot be."""
        settings, size = self.settings, self.problem.domain.size
        plain = settings.precision == "fp32" and settings.norm == "none" and self.device.type == "cpu"
        if settings.compiler == "replay" and plain and not distributed.is_initialized():
            features = self.model.encode(self.problem.domain.sample(self.batches.size, torch.Generator()))
            batch = features, torch.zeros(self.batches.size, self.batches.draws)
            with suppress(Unrecordable), using_threads(1):
                loss = partial(self.objective, bf16=False)
                return ReplayedStep(loss, self.weights, self._finish, batch, width(settings, size), self.threads)
        return None

    @property
    def loss(self) -> float:
        """Averaged over the last 20 steps or so. Once it is not finite, it stays so."""
        return self.running_loss.item() / (1 - _LOSS_MEMORY ** max(1, self.step))

    def snapshot(self) -> Model:
        """The model to score and save."""
        if not self.settings.average or self.step * self.settings.average < _AVERAGE_EVERY:
            return copy.deepcopy(self.model).requires_grad_(False).eval()
        model = copy.deepcopy(self.averaged).float()
        if norms := [module for module in model.modules() if isinstance(module, nn.BatchNorm1d)]:
            for norm in norms:  # Averaged weights need statistics of their own.
                norm.momentum = 1.0
            points = self.problem.domain.sample(2**15, torch.Generator(self.device).manual_seed(self.settings.seed))
            model.train()(points)
        return model.eval()

    def start_from(self, model: Model, requested: Requested) -> None:
        """Takes the weights of a model of the same shape, for a whole new schedule. A rate of `auto` is cooled."""
        if self.settings.optimizer == "soap" and requested.values["learning_rate"] == AUTO:
            # A budget shorter than the model's own has a higher rate.
            earlier = model.settings.learning_rate / self.settings.learning_rate
            self.cooling = cooled(self.problem, self.settings) * min(1.0, max(0.25, earlier))
        self.model.guide = self.averaged.guide = model.guide
        self.model.load_state_dict(model.state_dict())
        self.averaged.load_state_dict(model.state_dict())

    def state(self) -> dict[str, Tensor]:
        """All that `load` needs for the run to go on as if unbroken."""
        parts = {
            "model": self.model.state_dict(),
            "averaged": self.averaged.state_dict(),
            "optimizer": self.optimizer.state(),
            "centres": {str(block): centres for block, centres in self.batches.centres.items()},
            "progress": {
                "step": torch.tensor(self.step),
                "seconds": torch.tensor(self.seconds, dtype=torch.float64),
                "loss": self.running_loss,
            },
        }
        return {f"{part}/{key}": value for part, tensors in parts.items() for key, value in tensors.items()}

    def load(self, state: dict[str, Tensor]) -> None:
        def part(name: str) -> dict[str, Tensor]:
            return {key.split("/")[1]: value for key, value in state.items() if key.startswith(f"{name}/")}

        self.model.load_state_dict(part("model"))
        self.averaged.load_state_dict(part("averaged"))
        for key, value in self.optimizer.state().items():
            value.copy_(state[f"optimizer/{key}"])
        self.batches.centres = {int(block): centres.to(self.device) for block, centres in part("centres").items()}
        self.step, self.seconds = int(state["progress/step"]), float(state["progress/seconds"])
        self.running_loss.copy_(state["progress/loss"])

    def _update(self, precision: str, features: Tensor, labels: Tensor) -> None:
        for weight in self.weights:
            weight.grad = None
        with _tensor_float(precision == "tf32"):
            loss = self.objective(features, labels, precision == "bf16")
            loss.backward()
        self._finish(loss.detach())

    def _finish(self, loss: Tensor) -> None:
        self.optimizer.step()
        self.running_loss.lerp_(loss, 1 - _LOSS_MEMORY)

    @torch.no_grad()
    def _average(self) -> None:
        share = min(1.0, _AVERAGE_EVERY / (self.settings.average * self.step))
        lerp_each(self.averaged_weights, [weight.double() for weight in self.weights], share)


@contextmanager
def _tensor_float(enabled: bool) -> Iterator[None]:
    """TF32 for the network alone: labels and the optimizer need all of fp32."""
    matmul = torch.backends.cuda.matmul
    before, matmul.allow_tf32 = matmul.allow_tf32, enabled
    try:
        yield
    finally:
        matmul.allow_tf32 = before
