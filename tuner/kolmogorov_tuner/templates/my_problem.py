"""u(t, x, ...) = E[payoff(S_t)], where dS = drift(S) dt + diffusion(S) dB and S_0 = x.

`state` is (..., d), with d = 1 for a scalar x. `p[name]` is (..., *shape). Index from the end, and
add an axis with [..., None] to combine a scalar input with the state.
"""

import torch
from torch import Tensor

from kolmogorov import Box, Problem


class MyProblem(Problem):
    """A call on the mean of two mean-reverting prices."""

    # The ranges that the solver will cover. `t` and `x` are required; Box(1, 1) fixes an input.
    inputs = {"t": Box(0, 1), "x": Box(0.5, 1.5, shape=(2,)), "speed": Box(0.5, 2), "strike": Box(0.8, 1.2)}

    def drift(self, state: Tensor, p: dict[str, Tensor]) -> Tensor:
        """(..., d)"""
        return p["speed"][..., None] * (1 - state)

    def diffusion(self, state: Tensor, p: dict[str, Tensor]) -> Tensor:
        """(..., d, m), for m Brownian motions."""
        return torch.diag_embed(torch.full_like(state, 0.3))

    def payoff(self, state: Tensor, p: dict[str, Tensor]) -> Tensor:
        """(...)"""
        return (state.mean(-1) - p["strike"]).clamp_min(0)
