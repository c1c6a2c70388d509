"""The optimizers behind one interface, and the learning rate at each step."""

import math
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from .settings import Settings
from .soap import Soap

_DIP_SHARE = 0.3


class Optimizer(Protocol):
    def prepare(self, step: int, rate: float) -> None:
        """The host's part of a step, which a CUDA graph cannot hold."""

    def step(self) -> None: ...

    def state(self) -> dict[str, Tensor]: ...

    def load(self, state: dict[str, Tensor]) -> None: ...


def learning_rate(settings: Settings, step: int, steps: int) -> float:
    """Step decay, under a linear warm-up and a linear anneal. `step` counts from 0.

    At a high rate the error mostly shows the rate. A dip before each rung lets ASHA see what a trial has learnt.
    """
    rate = settings.learning_rate * settings.lr_decay ** (step // settings.patience_for(steps))
    if settings.warmup:
        rate *= min(1.0, (step + 1) / math.ceil(settings.warmup * steps))
    if settings.anneal:
        rate *= min(1.0, max(1, steps - step) / (settings.anneal * steps))
    start, end = 0.0, settings.first_dip * steps
    while 0 < end <= step:
        start, end = end, end * settings.dip_spacing
    if 0 < end < steps - 1:
        rate *= min(1.0, (end - step) / (_DIP_SHARE * (end - start))) ** 2
    return rate


def build_optimizer(model: nn.Module, settings: Settings) -> Optimizer:
    if settings.optimizer == "soap":
        return Soap(model, settings.momentum, settings.weight_decay)
    return _Stock(model, settings)


class _Stock:
    """torch's own optimizers. Muon takes the hidden matrices, and leaves the rest to AdamW."""

    def __init__(self, model: nn.Module, settings: Settings) -> None:
        parameters = list(model.parameters())
        cuda = parameters[0].is_cuda
        self.rate = parameters[0].new_zeros(()) if cuda and settings.optimizer != "muon" else None
        shared: dict[str, Any] = {"lr": 1.0 if self.rate is None else self.rate, "weight_decay": settings.weight_decay}
        self.parts: list[torch.optim.Optimizer] = []
        if settings.optimizer == "sgd":
            self.parts.append(torch.optim.SGD(parameters, momentum=settings.momentum, fused=True, **shared))
            return
        matrices = [p for p in parameters if settings.optimizer == "muon" and p.dim() == 2 and len(p) > 1]
        if matrices:
            muon = torch.optim.Muon(matrices, momentum=settings.momentum, adjust_lr_fn="match_rms_adamw", **shared)
            self.parts.append(muon)
        rest = [p for p in parameters if not any(p is matrix for matrix in matrices)]
        betas = (settings.momentum, 0.999)
        self.parts.append(torch.optim.AdamW(rest, betas=betas, fused=True, capturable=cuda, **shared))

    def prepare(self, step: int, rate: float) -> None:
        if self.rate is not None:
            self.rate.fill_(rate)
        else:
            for part in self.parts:
                part.param_groups[0]["lr"] = rate

    def step(self) -> None:
        for part in self.parts:
            part.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}.{key}": value
            for number, part in enumerate(self.parts)
            for index, entry in part.state_dict()["state"].items()
            for key, value in entry.items()
            if value is not None
        }

    def load(self, state: dict[str, Tensor]) -> None:
        stored = [part.state_dict() for part in self.parts]
        for name, value in state.items():
            number, index, key = name.split(".")
            stored[int(number)]["state"].setdefault(int(index), {})[key] = value
        for part, entry in zip(self.parts, stored, strict=True):
            part.load_state_dict(entry)
            # Loading copies the groups, which would cut the tie to the one rate tensor.
            part.param_groups[0]["lr"] = 1.0 if self.rate is None else self.rate
