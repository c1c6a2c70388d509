"""Records the torch operations of a function as a table of instructions, for `Replay`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..internals import Intercepting
from ..tracing.operations import ATEN
from ..tracing.terms import Term, node
from .assembly import bit_pattern, vector_width
from .instructions import PANEL, ROW, entrywise, formula, product, transposition

_FILLS = {"zero": 0.0, "zeros": 0.0, "zeros_like": 0.0, "new_zeros": 0.0, "ones_like": 1.0}
_MOST_OPERANDS = (ROW - 3) // 3


class Unrecordable(Exception):
    """The function uses an operation that cannot be replayed. Nothing has been changed."""


class Address(NamedTuple):
    """Temporaries are placed only when all their uses are known."""

    storage: int
    offset: int


def _is_entrywise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name)
    return name.endswith("_backward") or any(torch.Tag.pointwise in getattr(packet, n).tags for n in packet.overloads())


def storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class Recorder(Intercepting):
    def __init__(self, dtype: torch.dtype = torch.float32, by_columns: bool = False) -> None:
        """With `by_columns`, products lie column by column: vectors run along a batch, and no layer is too narrow."""
        if not vector_width():
            raise Unrecordable("this processor has neither AVX2 nor AVX-512")
        super().__init__()
        self.dtype, self.size, self.by_columns = dtype, dtype.itemsize, by_columns
        self.rows: list[list[Any]] = []
        self.tensors: dict[int, Tensor] = {}
        """All that were seen. While they live, no two share an address."""
        self.temporaries: dict[int, int] = {}
        self.transposed: dict[int, dict[tuple[Any, ...], Tensor]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, dict(kwargs or {})
        if func.is_view or name == "_unsafe_view":
            return func(*args, **kwargs)
        if name.startswith("_foreach_") and name.endswith("_"):
            for n, target in enumerate(args[0]):
                own = [arg[n] if isinstance(arg, list | tuple) else arg for arg in args]
                self._write(name.removeprefix("_foreach_")[:-1], target, own, kwargs)
            return None
        result = kwargs.pop("out", args[0] if name.endswith("_") else None)
        if result is not None and not isinstance(result, Tensor):
            raise Unrecordable(name)
        if result is None:
            result = func(*args, **kwargs)
            if not isinstance(result, Tensor):
                raise Unrecordable(name)
            if self.by_columns and name in ("mm", "addmm"):
                result = result.new_empty_strided(result.shape, (1, len(result)))
            self._temporary(result)
        self._write(name.rstrip("_"), result, args, kwargs)
        return result

    def formula(self, terms: Sequence[Term], out: Tensor, source: Tensor) -> None:
        """Fills each row of `out` with a term of the rows of `source`. Both are contiguous, in whole vectors."""
        self.rows.append([formula(tuple(terms), self.size), self._address(out), self._address(source), out.shape[1]])

    def _write(self, name: str, out: Tensor, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if name in _FILLS or name in ("copy", "clone"):
            self._entrywise(_FILLS.get(name, node("a0")), out, [] if name in _FILLS else [args[name == "copy"]])
        elif name in ("mm", "bmm", "addmm", "baddbmm") and kwargs.get("alpha", 1) == 1:
            self._product(out, args[-2], args[-1], args[0] if len(args) > 2 else None, kwargs.get("beta", 1))
        elif name in ("sum", "mean"):
            self._total(name, out, *args[:2])
        elif name == "cat":
            dim = args[1] if len(args) > 1 else 0
            for part, source in zip(out.split([source.shape[dim] for source in args[0]], dim), args[0], strict=True):
                self._write("clone", part, [source], {})
        elif name == "flip" and len(args[1]) == 1:
            for part, source in zip(out.unbind(args[1][0]), args[0].unbind(args[1][0])[::-1], strict=True):
                self._write("clone", part, [source], {})
        elif name not in ATEN or not _is_entrywise(name):
            raise Unrecordable(name)
        else:
            operands = [arg for arg in args if isinstance(arg, Tensor)]
            inputs = (np.array(node(f"a{n}")) for n in range(len(operands)))
            terms = [next(inputs) if isinstance(arg, Tensor) else arg if arg is None else float(arg) for arg in args]
            if out.shape != np.broadcast_shapes(*(operand.shape for operand in operands)):
                raise Unrecordable(name)
            self._entrywise(np.asarray(ATEN[name](*terms, **kwargs)).item(), out, operands)
        self.transposed.pop(storage_of(out), None)

    def _entrywise(self, term: Term, out: Tensor, operands: list[Tensor]) -> None:
        if len(operands) >= _MOST_OPERANDS:
            raise Unrecordable("too many operands")
        tensors = [out, *(operand.expand(out.shape) for operand in operands)]
        # Axes that follow one another in every tensor's memory become one.
        axes: list[tuple[int, list[int]]] = []
        for dim in sorted((dim for dim in range(out.dim()) if out.shape[dim] > 1), key=out.stride):
            strides = [self.size * tensor.stride(dim) for tensor in tensors]
            if axes and strides == [stride * axes[-1][0] for stride in axes[-1][1]]:
                axes[-1] = axes[-1][0] * out.shape[dim], axes[-1][1]
            else:
                axes.append((out.shape[dim], strides))
        (columns, inner), (rows, outer), *others = axes + [(1, [self.size] * len(tensors))] * max(0, 2 - len(axes))
        steps = tuple(stride if stride in (0, self.size) else None for stride in inner)
        if term is node("a0") and steps == (self.size, None) and outer[1] == self.size and not others:
            ends = self._address(out), outer[0], self._address(operands[0]), inner[1]
            self.rows.append([transposition(self.size), *ends, columns, rows])
            return
        function = entrywise(term, steps, self.size)
        for index in np.ndindex(*(size for size, _ in others)):
            row: list[Any] = [function, rows, columns]
            for n, tensor in enumerate(tensors):
                offset = sum(step * strides[n] for step, (_, strides) in zip(index, others, strict=True))
                row += [self._address(tensor, offset), outer[n], inner[n]]
            self.rows.append(row)

    def _product(self, out: Tensor, left: Tensor, right: Tensor, addend: Tensor | None, beta: float) -> None:
        addend = None if addend is None else addend.expand(out.shape)
        if self.by_columns:
            out, left, right, addend = out.mT, right.mT, left.mT, None if addend is None else addend.mT
        size, (rows, columns) = self.size, out.shape[-2:]
        d_step = None if addend is None else size * (addend.stride(-1) if columns > 1 else 1)
        if (columns > 1 and out.stride(-1) != 1) or d_step not in (None, 0, size):
            raise Unrecordable("a product into columns that are apart")
        right, width = self._by_rows(right), vector_width(size)
        vectors = math.ceil(columns / width)
        batches = (t if t.dim() == 3 else t[None] for t in (out, left, right, out if addend is None else addend))
        for c, a, b, d in zip(*batches, strict=True):
            for panel in np.array_split(range(vectors), math.ceil(vectors / PANEL)):
                first, last = width * int(panel[0]), min(width, columns - width * int(panel[-1]))
                row: list[Any] = [product(len(panel), last < width, rows == 1, d_step, size)]
                row += [self._address(c, size * first), size * c.stride(0)]
                row += [self._address(a), size * a.stride(0), size * a.stride(1)]
                row += [self._address(b, size * first), size * b.stride(0)]
                row += [self._address(d, (d_step or 0) * first), size * d.stride(0)]
                self.rows.append([*row, rows, a.shape[1], last, bit_pattern(beta, size)])

    def _total(self, name: str, out: Tensor, source: Tensor, dims: Sequence[int] | None = None) -> None:
        """As a product with a constant vector."""
        summed = sorted(dim % source.dim() for dim in dims or range(source.dim()))
        count, leading = source.numel() // out.numel(), summed == list(range(len(summed)))
        if not source.is_contiguous():
            source = self._copy(source)
        weights = torch.full((count,), 1 / count if name == "mean" else 1.0, dtype=self.dtype)
        if leading:
            self._product(out.view(1, -1), weights[None], source.view(count, -1), None, 0)
        elif summed == list(range(source.dim() - len(summed), source.dim())):
            self._product(out.view(-1, 1), source.view(-1, count), weights[:, None], None, 0)
        else:
            raise Unrecordable(f"{name} over a middle axis")

    def _by_rows(self, matrix: Tensor) -> Tensor:
        """With its columns side by side. A transposed weight is copied once, until the weight changes."""
        if matrix.shape[-1] == 1 or matrix.stride(-1) == 1:
            return matrix
        copies, key = (
            self.transposed.setdefault(storage_of(matrix), {}),
            (matrix.data_ptr(), matrix.shape, matrix.stride()),
        )
        if key not in copies:
            copies[key] = self._copy(matrix)
        return copies[key]

    def _copy(self, source: Tensor) -> Tensor:
        self._entrywise(node("a0"), copy := self._temporary(source.new_empty(source.shape)), [source])
        return copy

    def _temporary(self, tensor: Tensor) -> Tensor:
        self.temporaries[storage_of(tensor)], self.tensors[storage_of(tensor)] = (
            tensor.untyped_storage().nbytes(),
            tensor,
        )
        return tensor

    def _address(self, tensor: Tensor, offset: int = 0) -> Address:
        if tensor.dtype != self.dtype:
            raise Unrecordable(str(tensor.dtype))
        self.tensors.setdefault(storage_of(tensor), tensor)
        return Address(storage_of(tensor), tensor.data_ptr() - storage_of(tensor) + offset)
