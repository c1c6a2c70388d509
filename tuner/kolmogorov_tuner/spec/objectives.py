"""What a search minimises, and the trials that it runs first."""

from typing import Any

from kolmogorov.errors import suggest
from kolmogorov.planning.pilot import FEW_INPUTS, LONG_SECONDS
from kolmogorov.problems.loading import ProblemSpec
from kolmogorov.validation import Node, read_value

from .options import SearchOptions
from .search_spec import Spec
from .space import FIELDS, Space

MAX_INCLUDED = 1000

# Each of these beats the default on many problems, and loses on others or in a short run.
_GATED = {"activation": "swiglu", "width_ratio": 1.33}
_NARROW = {"activation": "swiglu", "width_ratio": 0.67, "levels": 2}
_FOR_FEW_INPUTS: dict[str, list[dict[str, Any]]] = {
    "l1_error": [_GATED | {"loss_power": 1.0}],
    "max_error": [_GATED | {"focus": 0.5}, _GATED | {"focus": 0.4, "chase": 0.25}],
    "du_d": [_GATED | {"focus": 0.5}],
    "latency": [_NARROW | {"loss_power": 1.0}, _NARROW | {"width_ratio": 0.33, "levels": 3}],
}
_FOR_MANY_INPUTS: dict[str, list[dict[str, Any]]] = {
    "l1_error": [_NARROW],
    "max_error": [_NARROW | {"focus": 0.3}, _NARROW | {"focus": 0.3, "levels": 1}],
    "du_d": [_NARROW | {"focus": 0.3}],
    "latency": [
        _NARROW | {"width_ratio": 0.33, "levels": 1},
        _NARROW | {"width_ratio": 0.17, "levels": 3},
        _NARROW | {"width_ratio": 0.17, "levels": 1},
    ],
}


def _kind(objective: str) -> str:
    return "du_d" if objective.startswith("du_d") else objective


def check_objective(node: Node, spec: Spec) -> None:
    objective, known = spec.search.objective, ["l1_error", "max_error", "latency"]
    if objective not in known:
        domain = spec.problem_of({}).build().domain
        known += [f"du_d{domain.columns[column]}" for column in domain.free]
    if objective not in known:
        node.refuse(f"is {node.shown()}, which is no objective of this problem. {suggest(objective, known[:20])}")
    if objective == "latency" and not spec.search.target_error:
        node.refuse("is latency, which needs the error to meet. Add search.target_error.")


def _suggested(search: SearchOptions, inputs: int) -> list[dict[str, Any]]:
    if inputs <= FEW_INPUTS:
        return _FOR_FEW_INPUTS.get(_kind(search.objective), [])
    # A long search can spare the time for a candidate that wins far less often.
    spare = search.objective == "l1_error" and (search.time_limit or 0) > LONG_SECONDS
    return _FOR_MANY_INPUTS.get(_kind(search.objective), []) + [_NARROW | {"levels": 1}] * spare


def read_include(node: Node, search: SearchOptions, problem: ProblemSpec, space: Space) -> list[dict[str, Any]]:
    """The word `suggested` stands for the objective's own candidates, less what the space fixes."""
    if node.value is None:
        return []
    if not isinstance(node.value, list) or len(node.value) > MAX_INCLUDED:
        node.refuse(f"must be a list of at most {MAX_INCLUDED:,} mappings, as in [{{learning_rate: 0.01}}, {{}}].")
    entries: list[dict[str, Any]] = []
    fixed = {*space.fixed, "width_ratio"} if "factor" in space.fixed else set(space.fixed)
    for child in node.value:
        if child.value == "suggested":
            suggested = _suggested(search, problem.build().domain.size)
            found = [{k: v for k, v in entry.items() if k not in fixed} for entry in suggested]
        else:
            found = [{name: read_value(FIELDS[name], value) for name, value in child.mapping(FIELDS).items()}]
        entries += [entry for entry in found if entry not in entries]
    return entries
