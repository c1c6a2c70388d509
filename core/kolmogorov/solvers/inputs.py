"""What callers pass to a solver, as a matrix of points, and the way back to their types."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, suggest
from ..problems.domain import Domain

Gathered = tuple[list[Tensor], Callable[[Tensor], Any]]
"""Blocks of columns, and the function that gives a result the caller's type and shape."""
_SCALARS = frozenset({float, int, np.float64, np.int64})


class OnePoint:
    """Recognises the quick case: a single point, in double precision."""

    def __init__(self, domain: Domain) -> None:
        self.names = frozenset(domain.boxes)
        self.layout = [
            (name, box.shape, box.low if np.array_equal(*box.bounds()) else None) for name, box in domain.boxes.items()
        ]

    def __call__(self, inputs: dict[str, Any]) -> np.ndarray | None:
        numbers: list[float] = []
        try:
            for name, shape, fixed in self.layout:
                value: Any = inputs.get(name, fixed)
                if type(value) in _SCALARS:
                    numbers += [value] * np.prod(shape) if shape else (value,)
                elif shape and type(value) in (list, tuple, np.ndarray):
                    if (array := np.asarray(value)).shape != shape or array.dtype not in (float, int):
                        return None
                    numbers += array.ravel().tolist()
                else:
                    return None
            return np.array(numbers, float) if inputs.keys() <= self.names else None
        except (TypeError, ValueError, OverflowError, RuntimeError):
            return None


def gather(domain: Domain, table: Any, inputs: dict[str, Any]) -> Gathered:
    """In float64, unless all that has a precision of its own has a lower one."""
    if table is None:
        return _by_name(domain, inputs)
    if inputs or not hasattr(table, "columns"):
        raise InputError(f"Pass one DataFrame, or else these inputs by name: {', '.join(domain.boxes)}.")
    columns = table.iloc[:, find_columns(table.columns, domain.columns)]
    dtype = _precision(columns.dtypes)
    blocks = [_numbers(str(name), column, dtype)[:, None] for name, column in columns.items()]
    return blocks, lambda result: table._constructor_sliced(result.cpu().numpy(), table.index, name="u")


def _by_name(domain: Domain, inputs: dict[str, Any]) -> Gathered:
    for name in inputs.keys() - domain.boxes.keys():
        raise InputError(f"The solver has no input {name!r}. {suggest(name, domain.boxes)}")
    tensors = [value for value in inputs.values() if isinstance(value, Tensor)]
    device = tensors[0].device if tensors else torch.device("cpu")
    dtype = _precision(value.dtype for value in inputs.values() if hasattr(value, "dtype"))
    parts = []
    for name, box in domain.boxes.items():
        fixed = np.array_equal(*box.bounds())
        if name not in inputs and not fixed:
            raise InputError(f"The input {name} is missing. The solver takes {', '.join(domain.boxes)}.")
        value = _numbers(name, inputs.get(name, box.low), dtype).to(device)
        if fixed and value.requires_grad and torch.is_grad_enabled():
            raise no_greek(name, " Or detach it, or leave it out.")
        value = value.expand(box.shape) if value.dim() == 0 or name not in inputs else value
        lead = value.dim() - len(box.shape)
        if lead < 0 or value.shape[lead:] != box.shape:
            raise InputError(f"{name} has shape {tuple(value.shape)}, but it must end in {box.shape}.")
        parts.append(value.reshape(*value.shape[:lead], int(np.prod(box.shape))))
    try:
        shape = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
    except ValueError:
        shapes = ", ".join(f"{name} {tuple(np.shape(value))}" for name, value in inputs.items())
        raise InputError(f"The inputs do not broadcast against each other: {shapes}.") from None
    blocks = [part.expand(*shape, part.shape[-1]).reshape(-1, part.shape[-1]) for part in parts]

    def restore(result: Tensor) -> Any:
        result = result.reshape(shape).to(device)
        return result if tensors else result.numpy() if shape else result.item()

    return blocks, restore


def no_greek(name: str, other_fix: str = "") -> InputError:
    return InputError(f"{name} was fixed in training, so it has no Greek. Train on a range of it.{other_fix}")


def _precision(dtypes: Iterable[Any]) -> torch.dtype:
    """By name, which torch's, NumPy's and pandas' types share. Integers and Python's numbers adapt to the rest."""
    floats = [name for dtype in dtypes if "int" not in (name := str(dtype).lower()) and "bool" not in name]
    single = floats and all("32" in name or "16" in name for name in floats)
    return torch.float32 if single else torch.float64


def _numbers(name: str, value: Any, dtype: torch.dtype) -> Tensor:
    own = getattr(value, "dtype", None)
    if getattr(own, "kind", "") in ("m", "M", "c") or getattr(own, "is_complex", False):
        raise InputError(f"{name} must hold numbers, not {own}. Give a time as a number, such as years.")
    kind = np.float32 if dtype == torch.float32 else np.float64
    try:
        if isinstance(value, Tensor):
            return value.to(dtype)
        if hasattr(value, "isna"):
            value = value.to_numpy(kind, na_value=np.nan)
        return torch.from_numpy(np.require(value, kind, ["C", "W"]))
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from None


def find_columns(header: Iterable[object], wanted: Iterable[str]) -> list[int]:
    """The position of each wanted column, whatever its letter case and the spaces around it."""
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        positions.setdefault(str(name).strip().lower(), []).append(position)
    wanted = list(wanted)
    if missing := [name for name in wanted if name.lower() not in positions]:
        listed = ", ".join(missing[:8]) + (f" and {len(missing) - 8} more" if len(missing) > 8 else "")
        raise InputError(f"The header has no column {listed}. Add or rename it.")
    for name in wanted:
        if len(positions[name.lower()]) > 1:
            raise InputError(f"The header has the column {name} twice. Remove one.")
    return [positions[name.lower()][0] for name in wanted]
