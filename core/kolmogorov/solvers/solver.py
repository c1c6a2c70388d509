"""A trained solver as a function: values and Greeks in the user's units, inside the trained ranges."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..archive import pack, unpack
from ..errors import InputError, suggest
from ..files import SOLVER_FILE
from ..internals import is_plain
from ..networks.model import Model
from ..networks.pointwise import Pointwise
from ..networks.tabular import LEAST_ROWS, Tabular
from ..problems.domain import Domain
from ..problems.loading import ProblemSpec
from ..settings import Settings
from ..tracing.formula import Formula
from .inputs import OnePoint, gather, no_greek

Place = Callable[[int], str]
"""Names a row in a message."""
# The most rows, and the most input numbers, that go through the network at once.
_PIECE = {"cpu": (2**14, 2**19), "cuda": (2**18, 2**26)}
_ROW: Place = "row {}".format


class _Greeks(dict[str, Any]):
    _columns: Sequence[str] = ()

    def __missing__(self, key: str) -> Any:
        name = str(key).removeprefix("du_d")
        raise no_greek(name) if name != key and name in self._columns else KeyError(key)


class Solver:
    """Call it with the inputs by name, which broadcast against each other, or with one DataFrame.

    Tensors give a differentiable tensor, a DataFrame gives a Series, and the rest an array or a float.
    It computes and answers in float64, unless the inputs are float32.
    """

    result: dict[str, Any] | None = None
    """From `kolmogorov.train`: its errors, and facts about the run."""

    def __init__(self, model: Model, domain: Domain, problem: ProblemSpec, extrapolate: bool = False) -> None:
        self.model, self.domain, self.problem, self.extrapolate = model, domain, problem, extrapolate
        # A bound such as 0.1 must still be inside after rounding to float32.
        slack = 2e-7 * np.maximum(abs(domain.low), abs(domain.high))
        self._inner = low, high = domain.low - np.where(domain.log, 2e-7 * domain.low, slack), domain.high + slack
        if extrapolate:  # The network ignores a fixed input, so it cannot extrapolate along one.
            low, high = low.copy(), high.copy()
            low[domain.free], high[domain.free] = np.where(domain.log, 1e-37, -1e38)[domain.free], 1e38
        self.low, self.high = torch.tensor(np.stack([low, high]))
        self.greek_names = [f"du_d{domain.columns[column]}" for column in domain.free]
        """One for each column that is not fixed."""
        self._one_point = OnePoint(domain)
        self._tabular: dict[torch.dtype, Tabular | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles for itself, as machine code holds addresses."""
        return vars(self) | {"_tabular": {}}

    def __call__(self, table: Any = None, /, **inputs: Any) -> Any:
        if (point := self._quick(table, inputs)) is not None and self._pointwise:
            return self._pointwise.value(point)
        blocks, restore = gather(self.domain, table, inputs)
        return restore(self.values(*blocks))

    def greeks(self, table: Any = None, /, **inputs: Any) -> dict[str, Any]:
        """`u`, and `du_d<column>` for each column that is not fixed."""
        if (point := self._quick(table, inputs)) is not None and self._pointwise:
            value, row = self._pointwise.value_and_slopes(point)
            results = row[self.domain.free].tolist()
        else:
            blocks, restore = gather(self.domain, table, inputs)
            values, slopes = self.values_and_slopes(*blocks)
            value, results = restore(values), [restore(slopes[:, column]) for column in self.domain.free]
        greeks = _Greeks(zip(("u", *self.greek_names), (value, *results), strict=True))
        greeks._columns = self.domain.columns
        return greeks

    def second_derivative(self, first: str, second: str, table: Any = None, /, **inputs: Any) -> Any:
        """With respect to two columns: ("x", "x") is an option's gamma."""
        pair = self.free_column(first), self.free_column(second)
        blocks, restore = gather(self.domain, table, inputs)
        return restore(self.second_derivatives([pair], *blocks)[:, 0])

    def free_column(self, name: str) -> int:
        """The position of a column that has a Greek."""
        if name not in self.domain.columns:
            raise InputError(f"The solver has no column {name!r}. {suggest(name, self.domain.columns)}")
        if (column := self.domain.columns.index(name)) not in self.domain.free:
            raise no_greek(name)
        return column

    def accepts(self, points: Tensor) -> Tensor:
        """(...,): whether the points (..., columns) are inside the ranges, and valid."""
        inside = _excess(points, self.low.to(points.dtype), self.high.to(points.dtype)).sum(-1) == 0
        return torch.logical_and(inside, self.domain.is_valid(points)) if self.domain.valid else inside

    def values(self, *blocks: Tensor, place: Place = _ROW) -> Tensor:
        """(rows,) for a matrix (rows, columns) in the order of `domain.columns`, or for its blocks of columns."""
        if len(blocks[0]) >= LEAST_ROWS and all(map(is_plain, blocks)):
            dtype = _precision(blocks)
            if dtype not in self._tabular:
                self._tabular[dtype] = Tabular.of(self._model_for(dtype), self.accepts)
            if tabular := self._tabular[dtype]:
                values = tabular([block.to(dtype) for block in blocks])
                if not np.isnan(values.numpy()).any():  # Otherwise a row is to be refused, by its name.
                    return values
        return torch.cat([self._model_for(piece.dtype)(piece) for piece in self._pieces(blocks, place)])

    def values_and_slopes(self, *blocks: Tensor, place: Place = _ROW) -> tuple[Tensor, Tensor]:
        """The slopes are (rows, columns). Those of fixed columns mean nothing."""
        values, slopes = [], []
        with torch.enable_grad():
            for piece in map(Tensor.detach, self._pieces(blocks, place)):
                value = self._model_for(piece.dtype)(piece.requires_grad_())
                slopes.append(torch.autograd.grad(value.sum(), piece)[0])
                values.append(value.detach())
        return torch.cat(values), torch.cat(slopes)

    def second_derivatives(self, pairs: Sequence[tuple[int, int]], *blocks: Tensor, place: Place = _ROW) -> Tensor:
        """(rows, pairs), for pairs of column positions."""
        results = []
        with torch.enable_grad():
            for piece in map(Tensor.detach, self._pieces(blocks, place)):
                value = self._model_for(piece.dtype)(piece.requires_grad_())
                (slopes,) = torch.autograd.grad(value.sum(), piece, create_graph=True)
                rows = {i: torch.autograd.grad(slopes[:, i].sum(), piece, retain_graph=True)[0] for i in dict(pairs)}
                results.append(torch.stack([rows[i][:, j] for i, j in pairs], 1))
        return torch.cat(results)

    def to(self, device: torch.device | str) -> "Solver":
        self.model.to(device)
        vars(self).pop("_double", None)
        self._tabular = {}
        return self

    def to_bytes(self) -> bytes:
        header = {
            "problem": asdict(self.problem),
            "inputs": self.domain.to_json(),
            "valid": self.domain.validity and self.domain.validity.to_json(),
            "edge": self.domain.edge and self.domain.edge.to_json(),
            "guide": self.model.guide and self.model.guide.to_json(),
            "columns": self.domain.columns,
            "settings": asdict(self.model.settings),
        }
        return pack(self.model.state_dict(), header)

    @classmethod
    def from_bytes(cls, content: bytes, place: object, extrapolate: bool = False) -> "Solver":
        """Runs no stored code: the problem's source is only built for scoring."""
        weights, header = unpack(content, place)
        domain = Domain.from_json(
            header["inputs"], Formula.from_json(valid) if (valid := header.get("valid")) else None
        )
        domain.edge = Formula.from_json(edge) if (edge := header.get("edge")) else None
        guide = Formula.from_json(stored) if (stored := header.get("guide")) else None
        with torch.random.fork_rng(devices=[]):
            model = Model(domain, Settings(**header["settings"]), guide=guide)
        model.load_state_dict(weights)
        return cls(model.requires_grad_(False).eval(), domain, ProblemSpec(**header["problem"]), extrapolate)

    @cached_property
    def _double(self) -> Model:
        return copy.deepcopy(self.model).double()

    @cached_property
    def _pointwise(self) -> Pointwise | None:
        return Pointwise.of(self.model)

    def _quick(self, table: Any, inputs: dict[str, Any]) -> np.ndarray | None:
        """One point that needs no refusal, for a model that `Pointwise` computes."""
        if table is not None or (point := self._one_point(inputs)) is None or self._pointwise is None:
            return None
        inside = np.count_nonzero((point >= self._inner[0]) & (point <= self._inner[1])) == len(point)
        return point if inside and (not self.domain.valid or self.domain.is_valid(torch.from_numpy(point))) else None

    def _model_for(self, dtype: torch.dtype) -> Model:
        return self._double if dtype == torch.float64 else self.model

    def _pieces(self, blocks: Sequence[Tensor], place: Place) -> Iterator[Tensor]:
        """As many rows as fit the cache. Refuses the first that is outside a range, not a number or not valid."""
        device, dtype = self.model.center.device, _precision(blocks)
        low, high, (rows, numbers) = self.low.to(device, dtype), self.high.to(device, dtype), _PIECE[device.type]
        size = min(rows, numbers // self.domain.size)
        for number, parts in enumerate(zip(*(block.split(size) for block in blocks), strict=True)):
            piece = (torch.cat(parts, 1) if len(parts) > 1 else parts[0]).to(device, dtype)
            plain = piece.detach()
            if (excess := _excess(plain, low, high)).sum() != 0:
                row, column = (excess != 0).nonzero()[0].tolist()
                span = f"[{self.domain.low[column]:g}, {self.domain.high[column]:g}]"
                raise InputError(
                    f"{place(number * size + row)}, column {self.domain.columns[column]}: {plain[row, column]:.7g} "
                    f"is outside the trained range {span}. Train on a range that holds it."
                )
            if self.domain.valid and not (valid := self.domain.is_valid(plain)).all():
                row = int((~valid).nonzero()[0])
                shown = [f"{name} = {x:.7g}" for name, x in zip(self.domain.columns[:12], plain[row], strict=False)]
                raise InputError(
                    f"{place(number * size + row)} is not a valid point: the problem's valid() is false at "
                    f"{', '.join(shown)}. The solver was not trained there."
                )
            yield piece


def _precision(blocks: Sequence[Tensor]) -> torch.dtype:
    return torch.promote_types(blocks[0].dtype, torch.float32) if blocks[0].is_floating_point() else torch.float64


def _excess(points: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Zero inside the ranges, and never for what is not a number."""
    return points.clamp(low, high).sub_(points).abs_()


def load_solver(path: str | os.PathLike[str], extrapolate: bool = False) -> Solver:
    """From a folder of `tuner train`, a search folder (its winner) or a downloaded MLflow model.

    With `extrapolate`, points outside the trained ranges are not refused.
    """
    folder = Path(path).expanduser()
    for file in (folder, folder / SOLVER_FILE, folder / "data" / SOLVER_FILE):
        if file.is_file():
            return Solver.from_bytes(file.read_bytes(), file, extrapolate)
    cause = f"holds no {SOLVER_FILE}" if folder.is_dir() else "does not exist"
    raise InputError(f"{folder} {cause}. Give the folder of `tuner train`, or of a search in which a trial has ended.")
