"""Neural solvers for parametric Kolmogorov PDEs.

Names load on first use, so that reading settings does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .domain import Box
    from .errors import InputError
    from .problem import AffineProblem, Problem
    from .solver import Solver, load_solver

__all__ = ["AffineProblem", "Box", "InputError", "Problem", "Solver", "load_solver"]

_MODULES = {
    "AffineProblem": "problem",
    "Box": "domain",
    "InputError": "errors",
    "Problem": "problem",
    "Solver": "solver",
    "load_solver": "solver",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'kolmogorov' has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
