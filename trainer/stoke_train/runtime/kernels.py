"""Quicker or leaner ways to compute what torch would. None of them changes a result by more than its rounding.

All are for training on a CPU, where a step is bound by how often it passes over memory. Elsewhere, torch's own run.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

_WIDE = 1024  # past this width, a CPU saves more by computing twice than it loses


def _trains_on_cpu(x: Tensor) -> bool:
    return x.requires_grad and x.is_cpu


def look_up(ids: Tensor, table: Tensor) -> Tensor:
    """Compute `F.embedding`, whose own backward pass takes a CPU twice as long."""
    if _trains_on_cpu(table):
        return table.index_select(0, ids.flatten().long()).view(*ids.shape, -1)
    return F.embedding(ids, table)


def scaled_dot_product_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout: float) -> Tensor:
    """Compute torch's function of this name. On a CPU in bfloat16, its own backward pass is several times slower."""
    if _trains_on_cpu(query) and query.dtype == torch.bfloat16 and not dropout:
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        return torch.softmax(scores + mask, -1) @ value
    return F.scaled_dot_product_attention(query, key, value, mask, dropout)


def with_less_memory(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return `function(x)`. Where `x` is wide, a CPU's backward pass computes it again, and so need not keep its steps.

    GELU's output is a fifth of what a layer of BERT would keep.
    """
    if _trains_on_cpu(x) and x.shape[-1] > _WIDE:
        result: Tensor = checkpoint(function, x, use_reentrant=False)
        return result
    return function(x)


def cross_entropy(logits: Tensor, answer: Tensor, label_smoothing: float) -> Tensor:
    """Compute torch's function of this name, in float32, for each row."""
    if _trains_on_cpu(logits):
        loss: Tensor = _CrossEntropy.apply(logits, answer[:, None], label_smoothing)  # type: ignore[no-untyped-call]
        return loss
    return F.cross_entropy(logits.float(), answer, reduction="none", label_smoothing=label_smoothing)


class _CrossEntropy(torch.autograd.Function):
    """The loss of `cross_entropy`.

    Its gradient is the softmax less the smoothed target, which autograd would put together in six passes.
    """

    @staticmethod
    def forward(context: Any, logits: Tensor, answer: Tensor, smoothing: float) -> Tensor:
        logits = logits.float()
        probabilities = logits.softmax(1)
        log_of_sum = logits.amax(1) - probabilities.amax(1).log()
        loss = log_of_sum - (1 - smoothing) * logits.gather(1, answer)[:, 0]
        if smoothing:
            loss -= smoothing * logits.mean(1)
        probabilities.scatter_(1, answer, probabilities.gather(1, answer) - (1 - smoothing))
        context.save_for_backward(probabilities)
        context.even_share = smoothing / logits.shape[1]
        return loss

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (less_answer,) = context.saved_tensors
        of_row = gradient[:, None]
        return torch.addcmul(-context.even_share * of_row, less_answer, of_row), None, None
