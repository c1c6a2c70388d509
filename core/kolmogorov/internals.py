"""All the private names of torch that this package uses. A test fails when one of them changes."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

__all__ = [
    "Intercepting",
    "copy_each",
    "has_bf16",
    "is_plain",
    "is_view",
    "lerp_each",
    "mul_each",
    "sub_each",
    "tree_leaves",
    "tree_map",
]

# In place, on lists of tensors, in one call.
copy_each, lerp_each = torch._foreach_copy_, torch._foreach_lerp_
mul_each, sub_each = torch._foreach_mul_, torch._foreach_sub_


class Intercepting(TorchDispatchMode):
    """A mode that sees each ATen operation, in its `__torch_dispatch__`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The default imports torch's compiler, which takes over a second.


def has_bf16() -> bool:
    """Whether this CPU computes in it."""
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._base is not None


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its numbers in the host's memory are all there is to it: nothing differentiates, maps or traces it."""
    if type(tensor) is not torch.Tensor or not tensor.is_cpu or torch.jit.is_tracing() or torch.compiler.is_compiling():
        return False
    followed = tensor.requires_grad or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return not (followed or tensor.is_neg()) and torch.autograd.forward_ad.unpack_dual(tensor).tangent is None
