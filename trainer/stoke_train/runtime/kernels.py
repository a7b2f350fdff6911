"""Quicker or leaner ways to compute what torch would. None of them changes a result."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_WIDE = 1024  # past this width, a CPU saves more by computing twice than it loses


def scaled_dot_product_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout: float) -> Tensor:
    """Compute torch's function of this name. On a CPU in bfloat16, its own backward pass is several times slower."""
    if query.requires_grad and query.is_cpu and query.dtype == torch.bfloat16 and not dropout:
        return torch.softmax(query @ key.mT / query.shape[-1] ** 0.5 + mask, -1) @ value
    return F.scaled_dot_product_attention(query, key, value, mask, dropout)


def with_less_memory(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return `function(x)`. Where `x` is wide, a CPU's backward pass computes it again, and so need not keep its steps.

    GELU's output is a fifth of what a layer of BERT would keep.
    """
    if x.requires_grad and x.is_cpu and x.shape[-1] > _WIDE:
        result: Tensor = checkpoint(function, x, use_reentrant=False)
        return result
    return function(x)
