"""Models that run without this package: one input `points` (batch, columns), one output `u` (batch,)."""

import io
import json

import torch
from torch import Tensor, nn

from .solver import Solver


class _Guarded(nn.Module):
    """An exported graph cannot raise, so a row that is outside the trained ranges or not valid gives NaN."""

    def __init__(self, solver: Solver) -> None:
        super().__init__()
        self.model, self.accepts = solver.model, solver.accepts

    def forward(self, points: Tensor) -> Tensor:
        return torch.where(self.accepts(points), self.model(points), torch.nan)


def export(solver: Solver, kind: str) -> bytes:
    """`kind` is onnx or pt2. The file's metadata lists the columns and their ranges."""
    domain, module = solver.domain, _Guarded(solver).eval()
    example = (domain.sample(3, torch.Generator().manual_seed(0)),)
    shapes = {"points": {0: torch.export.Dim("batch")}}
    columns = json.dumps({name: [domain.low[i], domain.high[i]] for i, name in enumerate(domain.columns)})
    program = torch.export.export(module, example, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It would put this machine's paths in the file.
    if kind == "pt2":
        buffer = io.BytesIO()
        torch.export.save(program, buffer, extra_files={"columns.json": columns})
        return buffer.getvalue()
    # The optimizer takes a number within 1e-8 of 0, or 1e-5 of 1, for that, and drops sums and products with it.
    converted = torch.onnx.export(program, output_names=["u"], dynamic_shapes=shapes, optimize=False, verbose=False)
    assert converted is not None
    converted.model.metadata_props["columns"] = columns
    content: bytes = converted.model_proto.SerializeToString()
    return content
