"""Replays what was recorded as machine code: a CPU's CUDA graph.

On a small network most of a step's time goes to calling operations, and little to their arithmetic. A replay is
one call, which leaves the interpreter free for another thread, and its temporaries reuse a few cached buffers.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .assembly import callable_at
from .instructions import ROW, runner
from .recording import Address, Recorder, storage_of


class Replay:
    def __init__(
        self, function: Callable[[], object], recorder: Recorder | None = None, tiles: Sequence[Tensor] = ()
    ) -> None:
        """The function may read, and change in place, tensors that outlive it. Recording changes none of them.

        Those among `tiles` stand for a few rows each of the tensors that `sweep` is given.
        """
        with (recorder := recorder or Recorder()):
            function()
        places, self.arena = _place(recorder.rows, recorder.temporaries)
        rows = [
            [places.get(v.storage, v.storage) + v.offset if isinstance(v, Address) else v for v in row]
            for row in recorder.rows
        ]
        self.table = np.array([row + [0] * (ROW - len(row)) for row in rows], np.int64)
        self.held = [tensor for storage, tensor in recorder.tensors.items() if storage not in places]
        self.run, self.arguments = callable_at(runner()), (self.table.ctypes.data, len(self.table))
        numbers = {storage_of(tile): number for number, tile in enumerate(tiles)}
        self.moving = [
            (ROW * line + column, numbers[value.storage], value.offset)
            for line, row in enumerate(recorder.rows)
            for column, value in enumerate(row)
            if isinstance(value, Address) and value.storage in numbers
        ]
        self.steps = [len(tile) * tile.stride(0) * tile.element_size() for tile in tiles]

    def __call__(self) -> None:
        self.run(*self.arguments, 1, 0, 0)

    def sweep(self, tensors: Sequence[Tensor], count: int) -> None:
        """Runs on their first `count` tiles, one after another. Each must have its tile's type and strides."""
        for place, number, offset in self.moving:
            self.table.flat[place] = tensors[number].data_ptr() + offset
        moves = np.array([(self.arguments[0] + 8 * place, self.steps[n]) for place, n, _ in self.moving], np.int64)
        self.run(*self.arguments, count, moves.ctypes.data, len(moves))


def _place(rows: list[list[Any]], sizes: dict[int, int]) -> tuple[dict[int, int], Tensor]:
    """An address for each temporary. It takes the buffer that was freed last, which is still in the cache."""
    uses = [[v.storage for v in row if isinstance(v, Address) and v.storage in sizes] for row in rows]
    last = {storage: number for number, used in enumerate(uses) for storage in used}
    offsets, free, total = dict[int, int](), dict[int, list[int]](), 0
    for number, used in enumerate(uses):
        for storage in used:
            if storage not in offsets:
                spare = free.setdefault(sizes[storage], [])
                offsets[storage] = spare.pop() if spare else total
                total = max(total, offsets[storage] + 64 * math.ceil(sizes[storage] / 64))
        for storage in dict.fromkeys(used):
            if last[storage] == number:
                free[sizes[storage]].append(offsets[storage])
    arena = torch.zeros(total // 4 + 1)
    return {storage: arena.data_ptr() + offset for storage, offset in offsets.items()}, arena
