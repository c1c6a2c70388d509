"""A call on the best of five correlated assets.

tuner train examples/max_call.py:MaxCall --out runs/max-call --time 60s
"""

import torch
from torch import Tensor

from kolmogorov import Box, Problem

ASSETS = 5


class MaxCall(Problem):
    inputs = {
        "t": Box(0, 1),
        "x": Box(9, 11, shape=(ASSETS,)),
        "sigma": Box(0.1, 0.4, shape=(ASSETS,)),
        "rho": Box(0, 0.8),  # the correlation of each pair
        "rate": Box(0, 0.05),
        "strike": Box(9, 12),
    }

    def drift(self, state: Tensor, p: dict[str, Tensor]) -> Tensor:
        return p["rate"][..., None] * state

    def diffusion(self, state: Tensor, p: dict[str, Tensor]) -> Tensor:
        # Six Brownian motions: one for each asset, and one for the market.
        scale, rho = p["sigma"] * state, p["rho"][..., None]
        return torch.cat([torch.diag_embed(scale * (1 - rho).sqrt()), (scale * rho.sqrt())[..., None]], -1)

    def payoff(self, state: Tensor, p: dict[str, Tensor]) -> Tensor:
        return torch.exp(-p["rate"] * p["t"]) * (state.amax(-1) - p["strike"]).clamp_min(0)
