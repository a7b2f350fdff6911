"""The paper's embedding layer (4.2.1) and mask transformer encoder (4.2.2), on packed tokens.

Shapes: N tokens in the batch, D width, H heads; a group has G trees, with Q queries and K keys each.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from stoke_prep.shards import Manifest
from stoke_train.config.families import EncoderSettings
from stoke_train.features.packing import Packed, Stage
from stoke_train.features.segments import ROLES


def init_as_bert(module: nn.Module) -> None:
    if isinstance(module, nn.Linear | nn.Embedding):
        nn.init.normal_(module.weight, std=0.02)
    if isinstance(module, nn.Linear):
        nn.init.zeros_(module.bias)


def _select(x: Tensor, index: Tensor | None) -> Tensor:
    return x if index is None else x.index_select(0, index)


def _split(x: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    return x.split(sizes) if len(sizes) > 1 else (x,)  # a split in one would cost the backward pass a copy


def _attention(q: Tensor, k: Tensor, mask: Tensor) -> Tensor:
    return torch.softmax(q @ k.mT / q.shape[-1] ** 0.5 + mask, -1)


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout: float) -> Tensor:
    """Eq. 3."""
    if q.requires_grad and q.is_cpu and q.dtype == torch.bfloat16 and not dropout:
        return _attention(q, k, mask) @ v  # the fused kernel's backward pass is several times slower there
    return F.scaled_dot_product_attention(q, k, v, mask, dropout)


class Embedding(nn.Module):
    def __init__(self, settings: EncoderSettings, manifest: Manifest) -> None:
        super().__init__()
        width, steps, window = settings.hidden_size, manifest.time.steps, manifest.tree.window
        self.absolute = settings.absolute_positions
        self.token = nn.Embedding(4 + manifest.num_entities + 2 * manifest.num_relations, width)
        self.segment = nn.Embedding(2, width)
        self.position = nn.Embedding(manifest.tree.longest(steps), width)
        if not self.absolute:
            farthest = min(steps - 1, settings.farthest, steps if window is None else window)
            self.displacement = nn.Embedding(farthest + 1, width)
            self.past_now_future = nn.Parameter(torch.eye(width).repeat(3, 1, 1))
        # The subject stands in every layer. Read like an object, it would drown the objects that are to be copied.
        self.trunk_gate = nn.Parameter(torch.randn(width).sign()) if settings.trunk_gate else None
        self.role = nn.Embedding(ROLES, width) if settings.role_segments else None
        self.norm = nn.LayerNorm(width, settings.layer_norm_eps)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, packed: Packed) -> Tensor:
        position = packed.position.clamp(max=self.position.num_embeddings - 1)
        if self.absolute:
            temporal = self.position(position)
        else:
            # Eq. 1. W (e + tau) = W e + W tau, so W is applied to the rows of the two tables, not to every token.
            table = torch.cat([self.position.weight, self.displacement.weight])
            projected = (table @ self.past_now_future.mT).flatten(0, 1).float()
            first = (packed.displacement.sign() + 1) * len(table)
            distance = packed.displacement.abs().clamp(max=self.displacement.num_embeddings - 1)
            temporal = F.embedding(first + position, projected)
            temporal = temporal + F.embedding(first + self.position.num_embeddings + distance, projected)
        token = self.token(packed.tokens)
        if self.trunk_gate is not None:
            token = token * torch.where(packed.is_trunk[:, None], self.trunk_gate, 1)
        segment = self.segment.weight[0]
        if self.role is not None and packed.segment is not None:
            segment = F.embedding(packed.segment, segment + self.role.weight)
        embedded: Tensor = self.dropout(self.norm(token + temporal + segment))
        return embedded


class Layer(nn.Module):
    """A BERT layer that computes the tokens its stage asks for."""

    def __init__(self, settings: EncoderSettings) -> None:
        super().__init__()
        width = settings.hidden_size
        self.heads = settings.attention_heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.attention_output = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, settings.layer_norm_eps)
        self.intermediate = nn.Linear(width, settings.intermediate_size)
        self.output = nn.Linear(settings.intermediate_size, width)
        self.output_norm = nn.LayerNorm(width, settings.layer_norm_eps)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, read: Tensor, stage: Stage, masks: list[Tensor], weights: list[Tensor] | None = None) -> Tensor:
        """`weights`, if given, receives each group's attention, [G, H, Q, K]."""
        x = _select(read, stage.keep)
        queries = _split(_select(self.query(x), stage.queries), [m.shape[0] * m.shape[2] for m in masks])
        keys = _split(_select(self.key_value(read), stage.keys), [m.shape[0] * m.shape[3] for m in masks])
        attended = []
        for query, key_value, mask in zip(queries, keys, masks, strict=True):
            q = query.view(mask.shape[0], mask.shape[2], self.heads, -1).transpose(1, 2)
            k, v = key_value.view(mask.shape[0], mask.shape[3], 2, self.heads, -1).permute(2, 0, 3, 1, 4)
            out = _attend(q, k, v, mask, self.dropout.p if self.training else 0.0)
            attended.append(out.transpose(1, 2).reshape(query.shape))
            if weights is not None:
                weights.append(_attention(q, k, mask))
        context = _select(torch.cat(attended) if len(attended) > 1 else attended[0], stage.unpad)
        x = self.attention_norm(x + self.dropout(self.attention_output(context)))
        wide = self.intermediate(x)
        if wide.requires_grad and wide.is_cpu and wide.shape[1] > 1024:
            # GELU's output is a fifth of what a layer keeps for the backward pass, and is quick to compute again.
            narrow = checkpoint(self._narrow, wide, use_reentrant=False, preserve_rng_state=False)
        else:
            narrow = self._narrow(wide)
        computed: Tensor = self.output_norm(x + self.dropout(narrow))
        return computed

    def _narrow(self, wide: Tensor) -> Tensor:
        narrow: Tensor = self.output(F.gelu(wide))
        return narrow


class Encoder(nn.Module):
    def __init__(self, settings: EncoderSettings, manifest: Manifest) -> None:
        super().__init__()
        self.full_attention = settings.full_attention
        self.embedding = Embedding(settings, manifest)
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        self.apply(init_as_bert)

    def compile_layers(self) -> None:
        """Token counts change with every batch, so the shapes are left dynamic."""
        for layer in self.layers:
            layer.compile(dynamic=True)

    def structural_masks(self, packed: Packed, stage: Stage) -> list[Tensor]:
        """Eq. 2 for each group, additive: [G, 1, Q, K]."""
        branch, layer = packed.branch_id, (packed.temporal_index + 2) // 3
        device = branch.device.type
        halved = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if halved else torch.float32
        masks = []
        for queries, keys in zip(stage.query_tokens, stage.key_tokens, strict=True):
            q, k = queries[:, None, :, None], keys[:, None, None, :]
            sees = (k >= 0).expand(-1, -1, q.shape[2], -1)
            if packed.tree is not None:
                sees = sees & (packed.tree[q] == packed.tree[k])
            if not self.full_attention:
                trunk = (branch[q] == 0) | (branch[k] == 0)
                sees = sees & ((branch[q] == branch[k]) | (trunk & (layer[q] == layer[k])))
            masks.append(torch.zeros_like(sees, dtype=dtype).masked_fill_(~sees, -torch.inf))
        return masks

    def forward(self, packed: Packed, weights: list[Tensor] | None = None) -> Tensor:
        """The last state of each tree's `[MASK]`: [B, D]."""
        x: Tensor = self.embedding(packed)
        masks = [self.structural_masks(packed, stage) for stage in packed.stages]
        for i, layer in enumerate(self.layers):
            stage = max(0, i - len(self.layers) + len(packed.stages))
            x = layer(x, packed.stages[stage], masks[stage], weights)
        return x
