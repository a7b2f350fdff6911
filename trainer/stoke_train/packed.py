"""The function of `model.Encoder`, on the same weights, without computing padding or states that nothing reads.

`packing.py` works out which tokens each layer needs. A test holds the logits and gradients of the two forms equal.

Shapes: N tokens, D the width, H heads; a group has G trees, with Q queries and K keys each.
"""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from stoke_prep.shards import Batch
from stoke_train.model import Embedding, Encoder, Layer, Tokens, attention_weights
from stoke_train.packing import Packed, Stage, in_groups, in_rows

_WIDE = 1024  # past this feed-forward width, a CPU computes GELU twice in order to save memory


class PackedEncoder(Encoder):
    def inputs(self, batch: Batch) -> Packed:  # type: ignore[override]
        layout = in_groups if self.embedding.token.weight.is_cpu else in_rows
        return layout(batch, self.embedding.tokens_of(batch), len(self.layers), self.full_attention)

    def forward(self, trees: Packed) -> Tensor:  # type: ignore[override]
        """[B, D]: the last state of each tree's `[MASK]`."""
        x: Tensor = self.embedding(trees.tokens, _temporal(self.embedding, trees.tokens))
        masks = [_structural_masks(trees, stage, self.full_attention) for stage in trees.stages]
        for i, layer in enumerate(self.layers):
            stage = max(0, i - len(self.layers) + len(trees.stages))
            x = self._run_layer(cast(Layer, layer), x, trees.stages[stage], masks[stage])
        return x

    def _run_layer(self, layer: Layer, read: Tensor, stage: Stage, masks: list[Tensor]) -> Tensor:
        return _layer(layer, read, stage, masks)

    def compile(self, *arguments: Any, **options: Any) -> None:
        """One layer is compiled, and serves for all."""
        self._run_layer = torch.compile(_layer, *arguments, **options)  # type: ignore[method-assign]


def _temporal(embedding: Embedding, tokens: Tokens) -> Tensor:
    """Eq. 1. W (e + tau) = W e + W tau, so W is applied to the rows of the two tables, and not to every token."""
    if embedding.absolute:
        return embedding.temporal(tokens)
    table = torch.cat([embedding.position.weight, embedding.displacement.weight])
    projected = (table @ embedding.past_now_future.mT).flatten(0, 1).float()
    first = (tokens.displacement.sign() + 1) * len(table)
    distance = tokens.displacement.abs().clamp(max=embedding.displacement.num_embeddings - 1)
    of_position = F.embedding(first + tokens.position, projected)
    return of_position + F.embedding(first + embedding.position.num_embeddings + distance, projected)


def _structural_masks(trees: Packed, stage: Stage, full_attention: bool) -> list[Tensor]:
    """Eq. 2 for each group: [G, 1, Q, K]."""
    branch, layer, device = trees.branch, trees.layer, trees.branch.device.type
    is_halved = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if is_halved else torch.float32
    masks = []
    for queries, keys in zip(stage.query_tokens, stage.key_tokens, strict=True):
        q, k = queries[:, None, :, None], keys[:, None, None, :]
        sees = (k >= 0).expand(-1, -1, q.shape[2], -1)
        if trees.tree is not None:
            sees = sees & (trees.tree[q] == trees.tree[k])
        if not full_attention:
            trunk = (branch[q] == 0) | (branch[k] == 0)
            sees = sees & ((branch[q] == branch[k]) | (trunk & (layer[q] == layer[k])))
        masks.append(torch.zeros_like(sees, dtype=dtype).masked_fill_(~sees, -torch.inf))
    return masks


def _layer(layer: Layer, read: Tensor, stage: Stage, masks: list[Tensor]) -> Tensor:
    """`Layer.forward` for the tokens that its stage keeps, from the states of those that it `read`s."""
    x = _select(read, stage.keep)
    queries = _split(_select(layer.query(x), stage.queries), [m.shape[0] * m.shape[2] for m in masks])
    keys = _split(_select(layer.key_value(read), stage.keys), [m.shape[0] * m.shape[3] for m in masks])
    attended = []
    for query, key_value, mask in zip(queries, keys, masks, strict=True):
        q = query.view(mask.shape[0], mask.shape[2], layer.heads, -1).transpose(1, 2)
        k, v = key_value.view(mask.shape[0], mask.shape[3], 2, layer.heads, -1).permute(2, 0, 3, 1, 4)
        out = _attend(q, k, v, mask, layer.dropout.p if layer.training else 0.0)
        attended.append(out.transpose(1, 2).reshape(query.shape))
    context = _select(torch.cat(attended) if len(attended) > 1 else attended[0], stage.unpad)
    x = layer.attention_norm(x + layer.dropout(layer.attention_output(context)))
    wide = layer.intermediate(x)
    if wide.requires_grad and wide.is_cpu and wide.shape[1] > _WIDE:
        # GELU's output is a fifth of what a layer keeps for the backward pass, and is quick to compute again.
        narrow = checkpoint(_narrow, layer, wide, use_reentrant=False, preserve_rng_state=False)
    else:
        narrow = _narrow(layer, wide)
    computed: Tensor = layer.output_norm(x + layer.dropout(narrow))
    return computed


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout: float) -> Tensor:
    """Eq. 3."""
    if q.requires_grad and q.is_cpu and q.dtype == torch.bfloat16 and not dropout:
        return attention_weights(q, k, mask) @ v  # the fused kernel's backward pass is several times slower there
    return F.scaled_dot_product_attention(q, k, v, mask, dropout)


def _narrow(layer: Layer, wide: Tensor) -> Tensor:
    narrow: Tensor = layer.output(F.gelu(wide))
    return narrow


def _select(x: Tensor, index: Tensor | None) -> Tensor:
    return x if index is None else x.index_select(0, index)


def _split(x: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    return x.split(sizes) if len(sizes) > 1 else (x,)  # a split in one would cost the backward pass a copy
