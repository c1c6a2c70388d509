"""The network between its input and output scaling: a function of points in the user's units."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ..problems.domain import Domain
from ..settings import Settings
from ..tracing.formula import Formula
from .multilevel import Network, activated_width, depths, width

# Keeps √t and log t differentiable at t = 0, as a share of the longest time.
TIME_OFFSET = 1e-3
GUIDE_FEATURES = 12


def feature_count(settings: Settings, inputs: int) -> int:
    own = inputs * (2 if settings.features == "squares" else 1) + 2 * settings.time_features
    return own + GUIDE_FEATURES * (settings.output == "guided")


class Model(nn.Module):
    center: Tensor
    inverse_deviation: Tensor
    output_shift: Tensor
    output_scale: Tensor
    is_log: Tensor

    def __init__(
        self, domain: Domain, settings: Settings, shift: float = 0.0, scale: float = 1.0, guide: Formula | None = None
    ) -> None:
        """`shift` and `scale` are the mean and the deviation of u; stored weights bring their own.

        The output `guided` needs a `guide`. At a point that gives GUIDE_FEATURES features and then a, b and c,
        for u = max(a + b · network, c).
        """
        super().__init__()
        self.settings, self.edge, self.guide = settings, domain.edge, guide
        self.time_column = domain.slices["t"].start
        self.longest_time = float(domain.high[self.time_column]) or 1.0
        self.network = Network(domain.size, feature_count(settings, domain.size), settings)
        if settings.output == "raw":
            shift, scale = 0.0, 1.0
        span, center = domain.axis_high - domain.axis_low, (domain.axis_low + domain.axis_high) / 2
        if guide and settings.features == "inputs":  # An input's columns together then weigh as much as one feature.
            sizes = [part.stop - part.start for part in domain.slices.values()]
            span = span * np.sqrt(np.repeat(sizes, sizes))
        self.has_log, self.log_time = domain.has_log, bool(domain.log[self.time_column])
        self.time_deviation = float(span[self.time_column]) / math.sqrt(12)
        self.time_center = float(center[self.time_column])
        self.register_buffer("is_log", torch.tensor(domain.log), persistent=False)
        for name, value in {
            "center": center,
            "inverse_deviation": math.sqrt(12) / np.where(span > 0, span, np.inf),
            "output_shift": shift / scale,
            "output_scale": scale,
        }.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))

    def encode(self, points: Tensor) -> Tensor:
        """Features (..., features) of points (..., p). A guide's last three results follow them."""
        parts = self.own_features(points) + ([self.guide.at(points)] if self.guide else [])
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def own_features(self, points: Tensor) -> list[Tensor]:
        """In blocks of columns, without a guide's."""
        along = torch.where(self.is_log, torch.where(self.is_log, points, 1).log(), points) if self.has_log else points
        standard = (along - self.center).mul_(self.inverse_deviation)
        parts = [standard]
        if self.settings.features == "squares":
            parts.append(torch.addcmul(standard.new_full((), -1), standard, standard))
        if self.settings.time_features:
            time = points[..., self.time_column, None].contiguous() / self.longest_time + TIME_OFFSET
            parts += [4 * time.sqrt() - 8 / 3, time.log() + 1]
        return parts

    def time_share(self, features: Tensor) -> Tensor:
        """t over the longest time, read back from features (batch, features)."""
        standard = features[:, self.time_column]
        if self.log_time:
            return (standard * self.time_deviation + self.time_center).exp() / self.longest_time
        return standard * (self.time_deviation / self.longest_time) + self.time_center / self.longest_time

    def from_features(self, features: Tensor, bf16: bool = False) -> Tensor:
        """Without a guide's floor, below which training would get no gradient."""
        seen = features[..., :-3] if self.guide else features
        value: Tensor = self.network(seen.bfloat16() if bf16 else seen)
        if self.guide:
            return features[..., -3] + features[..., -2] * value
        value = value + self.output_shift
        return (nn.functional.softplus(value) if self.settings.output == "softplus" else value) * self.output_scale

    def forward(self, points: Tensor) -> Tensor:
        """u (batch,) at points (batch, p)."""
        features = self.encode(points)
        return self.bounded(points, features, self.from_features(features))

    def bounded(self, points: Tensor, features: Tensor, value: Tensor) -> Tensor:
        """At least a guide's floor, and beyond a boundary what that pays."""
        if self.guide:
            value = torch.maximum(value, features[..., -1])
        if self.edge is None:
            return value
        level, paid = self.edge.at(points).unbind(-1)
        return torch.where(level > 0, value, paid)


def hidden_maps(settings: Settings, inputs: int) -> list[tuple[int, int, int]]:
    """(how many, outputs, inputs) of the levels' input maps, then of the maps between blocks."""
    wide, levels, blocks = width(settings, inputs), len(depths(settings)), sum(depths(settings))
    return [(levels, wide, feature_count(settings, inputs)), (blocks - levels, wide, activated_width(settings, wide))]


def parameter_count(domain: Domain, settings: Settings) -> int:
    """Counted, not built, so that a network too large for this machine has a count as well."""
    return weight_count(domain.size, settings)


def weight_count(inputs: int, settings: Settings) -> int:
    maps, per_unit = hidden_maps(settings, inputs), settings.bias + 2 * (settings.norm != "none")
    (levels, _, _), (_, _, active) = maps
    return sum(count * wide * (fan_in + per_unit) for count, wide, fan_in in maps) + levels * (active + 1)
