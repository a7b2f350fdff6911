"""Independent networks, each on a thread of its own in both passes.

Their operations are too small for torch to share one among cores. The results are those of running them in turn.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stoke_train.runtime.prefetch import in_threads


class _SideBySide(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, work: Callable[[int], Tensor], owned: list[list[Tensor]], threads: int, *_: Tensor) -> Tensor:
        ctx.owned, ctx.threads = owned, threads
        ctx.outputs = list(in_threads(torch.enable_grad()(work), range(len(owned)), threads))
        return torch.stack([output.detach() for output in ctx.outputs])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        def back(i: int) -> tuple[Tensor, ...]:
            return tuple(torch.autograd.grad(ctx.outputs[i], ctx.owned[i], gradients[0][i]))

        found = in_threads(back, range(len(ctx.owned)), ctx.threads)
        return None, None, None, *(gradient for own in found for gradient in own)


def side_by_side(work: Callable[[int], Tensor], networks: Sequence[nn.Module], threads: int) -> Tensor:
    """`work(i)` for each network, stacked. It may draw no random numbers, and learn only its own network's weights."""
    if min(threads, len(networks)) == 1 or not torch.is_grad_enabled():
        return torch.stack([work(i) for i in range(len(networks))])
    owned = [list(network.parameters()) for network in networks]
    apply: Callable[..., Tensor] = _SideBySide.apply
    return apply(work, owned, threads, *(weights for own in owned for weights in own))
