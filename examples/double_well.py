"""Chemical physics: the probability that a molecule is in the right-hand well of a tilted double well.

The potential is barrier·(x² − 1)² − tilt·x, and the motion is overdamped Langevin dynamics.

tuner train examples/double_well.py:DoubleWell --out runs/double-well --time 60s
"""

from torch import Tensor

from kolmogorov import Box, Problem


class DoubleWell(Problem):
    inputs = {
        "t": Box(0.05, 1),
        "x": Box(-1.5, 1.5),
        "barrier": Box(0.2, 1),
        "tilt": Box(-0.5, 0.5),
        "temperature": Box(0.1, 0.5),
    }

    def drift(self, state: Tensor, p: dict[str, Tensor]) -> Tensor:
        return 4 * p["barrier"][..., None] * state * (1 - state**2) + p["tilt"][..., None]

    def diffusion(self, state: Tensor, p: dict[str, Tensor]) -> Tensor:
        return (2 * p["temperature"]).sqrt()[..., None, None]

    def payoff(self, state: Tensor, p: dict[str, Tensor]) -> Tensor:
        return (state[..., 0] > 0).float()
