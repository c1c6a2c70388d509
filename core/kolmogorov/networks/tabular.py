"""The model on a large table, as machine code. A tile of rows goes through all of it while it is in the cache."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from ..native.assembly import vector_width
from ..native.instructions import PANEL
from ..native.recording import Recorder, Unrecordable
from ..native.replay import Replay
from ..tracing.formula import Formula
from ..tracing.tracer import Untraceable
from .model import Model

LEAST_ROWS = 2**13
"""For fewer, compiling would take longer than many calls of torch."""
# Beyond these, compiling takes seconds, and torch's own products are as fast.
_MOST_INPUTS, _MOST_WEIGHTS = 400, 400_000
_PANELS_PER_TILE, _ROWS_PER_THREAD = 2, 2**13
Layout = tuple[tuple[int, int], ...]
"""The columns and the row stride of each block."""


class Tabular:
    """Threads may call it at once: each takes a replay that no other is using."""

    def __init__(self, model: Model, accepts: Callable[[Tensor], Tensor]) -> None:
        self.model, self.dtype, self.inputs = model, model.center.dtype, len(model.center)
        self.tile = _PANELS_PER_TILE * PANEL * vector_width(self.dtype.itemsize)
        own = Formula.of_points(lambda points: torch.cat(model.own_features(points.to(self.dtype)), -1), self.inputs)
        self.features = own.terms() + (model.guide.terms() if model.guide else [])
        self.sizes = [self.inputs, len(self.features), 1]

        def finish(row: Tensor) -> Tensor:
            points, features, value = row.to(self.dtype).split(self.sizes, -1)
            return torch.where(accepts(points), model.bounded(points, features, value[..., 0]), torch.nan)

        self.result = Formula.of_points(finish, sum(self.sizes)).terms()
        whole = ((self.inputs, self.inputs),)
        self.idle: dict[Layout, list[Replay]] = defaultdict(list, {whole: [self._recorded(whole)]})

    @classmethod
    def of(cls, model: Model, accepts: Callable[[Tensor], Tensor]) -> "Tabular | None":
        """None for the models that torch must compute. A point that `accepts` is false at gives NaN."""
        weights = sum(weight.numel() for weight in model.parameters())
        if model.center.is_cpu and len(model.center) <= _MOST_INPUTS and weights <= _MOST_WEIGHTS:
            with suppress(Unrecordable, Untraceable):
                return cls(model, accepts)
        return None

    def __call__(self, blocks: Sequence[Tensor]) -> Tensor:
        """u (rows,) for blocks of columns in the model's type, with at least LEAST_ROWS rows."""
        blocks = [
            block[:1].contiguous().expand_as(block) if block.stride(0) == 0 else block.contiguous() for block in blocks
        ]
        values = blocks[0].new_empty(len(blocks[0]))
        threads = max(1, min(torch.get_num_threads(), len(values) // _ROWS_PER_THREAD))
        first, *others = zip(*(tensor.tensor_split(threads) for tensor in (*blocks, values)), strict=True)
        with ThreadPoolExecutor(threads) as pool:
            pending = [pool.submit(self._fill, *part) for part in others]
            self._fill(*first)
        for part in pending:
            part.result()
        return values

    def _fill(self, *tensors: Tensor) -> None:
        """The blocks, and then the values."""
        layout = tuple((block.shape[1], block.stride(0)) for block in tensors[:-1])
        try:
            replay = self.idle[layout].pop()
        except IndexError:
            replay = self._recorded(layout)
        replay.sweep(tensors, len(tensors[0]) // self.tile)
        replay.sweep([tensor[-self.tile :] for tensor in tensors], 1)  # The rows that are left, and some again.
        self.idle[layout].append(replay)

    def _recorded(self, layout: Layout) -> Replay:
        zeros, recorder = partial(torch.zeros, dtype=self.dtype), Recorder(self.dtype, by_columns=True)
        blocks = [zeros(self.tile if stride else 1, columns).expand(self.tile, -1) for columns, stride in layout]
        values, state = zeros(self.tile), zeros(sum(self.sizes), self.tile)
        points, features, value = state.split(self.sizes)

        def compute() -> None:
            for rows, block in zip(points.split([columns for columns, _ in layout]), blocks, strict=True):
                rows.copy_(block.T)
            recorder.formula(self.features, features, points)
            value.copy_(self.model.from_features(features.T))
            recorder.formula(self.result, values[None], state)

        with torch.no_grad():
            return Replay(compute, recorder, [*blocks, values])
