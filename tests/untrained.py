"""A solver with random weights, for any ranges and any shape of network."""

import torch

from kolmogorov import Box, Solver, load_solver
from kolmogorov.networks.model import Model
from kolmogorov.problems.domain import Domain
from kolmogorov.problems.loading import ProblemSpec
from kolmogorov.settings import Requested
from support import ROOT

BOXES = {"t": Box(0, 1), "x": Box(1, 3, 2), "a": Box(1e-3, 1, log=True), "rate": Box(0.05, 0.05)}


def untrained(boxes, valid=None, extrapolate=False, **changes):
    torch.manual_seed(0)
    requested = Requested(vars(load_solver(ROOT / "tests/format_1/search").model.settings))
    domain = Domain(boxes, valid)
    model = Model(domain, requested.but(**{"factor": 2, "levels": 3} | changes).resolved(), 0.5, 2)
    model(domain.sample(50, torch.Generator().manual_seed(0)))  # Moves batch norm's statistics.
    return Solver(model.requires_grad_(False).eval(), domain, ProblemSpec("black_scholes"), extrapolate)
