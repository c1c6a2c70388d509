"""A European put under Heston's stochastic volatility.

tuner train examples/heston_put.py:HestonPut --out runs/heston --time 60s
"""

import torch
from torch import Tensor

from kolmogorov import Box, Problem


class HestonPut(Problem):
    inputs = {
        "t": Box(0, 1),
        "x": Box([9, 0.02], [11, 0.16]),  # the price and its variance
        "kappa": Box(1, 3),  # speed of mean reversion
        "theta": Box(0.04, 0.12),  # long-run variance
        "xi": Box(0.1, 0.5),  # volatility of the variance
        "rho": Box(-0.8, 0),
        "rate": Box(0, 0.05),
        "strike": Box(9, 11),
    }

    def drift(self, state: Tensor, p: dict[str, Tensor]) -> Tensor:
        price, variance = state[..., 0], state[..., 1].clamp_min(0)
        return torch.stack([p["rate"] * price, p["kappa"] * (p["theta"] - variance)], -1)

    def diffusion(self, state: Tensor, p: dict[str, Tensor]) -> Tensor:
        price, volatility = state[..., 0], state[..., 1].clamp_min(0).sqrt()
        own = torch.stack([price * volatility, torch.zeros_like(price)], -1)
        mixture = torch.stack([p["rho"], (1 - p["rho"] ** 2).sqrt()], -1)
        return torch.stack([own, (p["xi"] * volatility)[..., None] * mixture], -2)

    def payoff(self, state: Tensor, p: dict[str, Tensor]) -> Tensor:
        return torch.exp(-p["rate"] * p["t"]) * (p["strike"] - state[..., 0]).clamp_min(0)
