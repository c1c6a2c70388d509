"""Replays a training step as machine code, which removes a CPU's cost per operation."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

from ..native.recording import Unrecordable
from ..native.replay import Replay

# Hidden values in a layer of one tile. Its activations then stay in the processor's own caches.
_TILE_VALUES, _LEAST_TILE = 2**15, 256


class ReplayedStep:
    """Each thread sums the gradients of its own tiles of the batch. Some losses raise Unrecordable."""

    def __init__(
        self,
        loss: Callable[[Tensor, Tensor], Tensor],
        weights: list[Tensor],
        finish: Callable[[Tensor], None],
        batch: tuple[Tensor, Tensor],
        width: int,
        threads: int,
    ) -> None:
        """`finish` is given the loss once the weights have their gradients."""
        self.batch = features, labels = tuple(part.clone(memory_format=torch.contiguous_format) for part in batch)
        tile = max(_LEAST_TILE, 2 ** (_TILE_VALUES // width).bit_length() // 2)
        tiles = list(zip(features.split(tile), labels.split(tile), strict=True))
        threads = min(threads, len(tiles))
        sums = [[torch.zeros_like(tensor) for tensor in (features[0, 0], *weights)] for _ in range(threads)]

        def gradients(thread: int) -> None:
            for number, (some_features, some_labels) in enumerate(tiles[thread::threads]):
                part = loss(some_features, some_labels) * (len(some_features) / len(features))
                for total, value in zip(
                    sums[thread], (part.detach(), *torch.autograd.grad(part, weights)), strict=True
                ):
                    total.add_(value) if number else total.copy_(value)

        def update() -> None:
            for other in sums[1:]:
                for total, value in zip(sums[0], other, strict=True):
                    total.add_(value)
            finish(sums[0][0])

        self.parts = [Replay(partial(gradients, thread)) for thread in range(threads)]
        for weight, gradient in zip(weights, sums[0][1:], strict=True):
            weight.grad = gradient
        try:
            self.update: Callable[[], None] = Replay(update)
        except Unrecordable:  # torch's own optimizers are one fused call already.
            self.update = update
        self.pool = ThreadPoolExecutor(threads - 1) if threads > 1 else None

    def __call__(self, *batch: Tensor) -> None:
        for fixed, part in zip(self.batch, batch, strict=True):
            fixed.copy_(part)
        others = [self.pool.submit(part) for part in self.parts[1:]] if self.pool else []
        self.parts[0]()
        for other in others:
            other.result()
        self.update()
