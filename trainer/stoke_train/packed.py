"""The function of `model.Encoder`, without computing padding or states that nothing reads.

It has no equation of its own: it calls the embedding, the mask and the three steps of each layer, on fewer tokens.
`packing.py` works out which those are. `forms.py` checks, as a run starts, that the result is the same.

Shapes: D the width, H heads. A group has G sequences, with Q queries and K keys each.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from stoke_prep.shards import Batch
from stoke_train.model import Encoder, Layer, Padded, Sees, Tokens
from stoke_train.packing import EXACT, ROUNDED, Packed, Stage, in_groups, in_rows


class _Group(NamedTuple):
    """Sequences that attend in one call."""

    queries: Tokens  # [G, Q]
    keys: Tokens  # [G, K]
    mask: Tensor  # [G, 1, Q, K]


class _StageTokens(NamedTuple):
    """The tokens at the places that a stage lists. All layers of the stage share them."""

    computed: Tokens
    read: Tokens
    groups: list[_Group]


class Form(Enum):
    """The ways to compute the encoder, from the quickest."""

    PRUNED = "pruned"  # without padding, and without the states that cannot reach `[MASK]` under Eq. 2
    UNPADDED = "unpadded"  # without padding, under any mask
    PLAIN = "plain"  # `model.py` as it is written


_FORM_IN_PLACE: ContextVar[Form | None] = ContextVar("form", default=None)


@contextmanager
def in_form(form: Form) -> Iterator[None]:
    """Have a packed encoder take this form meanwhile, in place of its own. Other threads go on as they were."""
    token = _FORM_IN_PLACE.set(form)
    try:
        yield
    finally:
        _FORM_IN_PLACE.reset(token)


class PackedEncoder(Encoder):
    def inputs(self, batch: Batch) -> Packed | Padded:  # type: ignore[override]
        form = _FORM_IN_PLACE.get() or (Form.PRUNED if self.settings.pruned else Form.UNPADDED)
        if form is Form.PLAIN:
            return super().inputs(batch)
        is_pruned = form is Form.PRUNED and not self.settings.full_attention
        tokens = self.embedding.tokens_of(batch)
        if not self.embedding.token.weight.is_cpu:
            return in_rows(batch, tokens, len(self.layers), is_pruned)
        return in_groups(batch, tokens, len(self.layers), is_pruned, EXACT if self.settings.dropout else ROUNDED)

    def forward(self, trees: Packed | Padded, sees: Sees) -> Tensor:
        """Return [B, D]: the last state of each tree's `[MASK]`."""
        if isinstance(trees, Padded):
            return super().forward(trees, sees)
        stages = [(stage, self._tokens_of(stage, trees, sees)) for stage in trees.stages]
        _, of_first_layer = stages[0]
        x: Tensor = self.embedding(of_first_layer.read)
        repeats = len(self.layers) - len(stages)
        for layer, (stage, tokens) in zip(self.layers, stages[:1] * repeats + stages, strict=True):
            x = self._run_layer(cast(Layer, layer), x, stage, tokens)
        return x

    def _tokens_of(self, stage: Stage, trees: Packed, sees: Sees) -> _StageTokens:
        groups = []
        for query_places, key_places in zip(stage.query_tokens, stage.key_tokens, strict=True):
            queries = trees.tokens_at(query_places)
            keys = trees.tokens_at(key_places)
            mask = self.structural_mask(sees, queries, keys)
            if trees.tree is not None:
                in_other_tree = trees.tree[query_places][:, None, :, None] != trees.tree[key_places][:, None, None, :]
                mask = mask.masked_fill(in_other_tree, -torch.inf)
            groups.append(_Group(queries, keys, _in_precision_of_layers(mask)))
        return _StageTokens(trees.tokens_at(stage.computed_tokens), trees.tokens_at(stage.read_tokens), groups)

    def _run_layer(self, layer: Layer, context: Tensor, stage: Stage, tokens: _StageTokens) -> Tensor:
        return _layer(layer, context, stage, tokens)

    def compile(self, *arguments: Any, **options: Any) -> None:
        """Compile one layer, which serves for all."""
        self._run_layer = torch.compile(_layer, *arguments, **options)  # type: ignore[method-assign]


def _layer(layer: Layer, context: Tensor, stage: Stage, tokens: _StageTokens) -> Tensor:
    """Take the steps of `Layer.forward` for the tokens that the stage computes, from the states that it reads."""
    x = _select(context, stage.keep)
    query, key, value = layer.project(x, context, tokens.computed, tokens.read)
    queries = _by_group(query, stage.queries, stage.query_tokens)
    keys = _by_group(key, stage.keys, stage.key_tokens)
    values = _by_group(value, stage.keys, stage.key_tokens)
    of_groups = [
        layer.attend(query, key, value, group.mask, group.queries, group.keys).flatten(0, 1)
        for query, key, value, group in zip(queries, keys, values, tokens.groups, strict=True)
    ]
    attended = torch.cat(of_groups) if len(of_groups) > 1 else of_groups[0]
    return layer.finish(x, _select(attended, stage.unpad))


def _by_group(vectors: Tensor, index: Tensor | None, groups: list[Tensor]) -> list[Tensor]:
    """Pad the tokens' vectors, and return them in the shape of each group: [G, Q or K, H, D / H]."""
    padded = _select(vectors, index)
    # A split in one would cost the backward pass a copy.
    parts = padded.split([group.numel() for group in groups]) if len(groups) > 1 else [padded]
    return [part.unflatten(0, group.shape) for part, group in zip(parts, groups, strict=True)]


def _select(x: Tensor, index: Tensor | None) -> Tensor:
    return x if index is None else x.index_select(0, index)


def _in_precision_of_layers(mask: Tensor) -> Tensor:
    """Convert a mask once, which every layer would otherwise do again."""
    device = mask.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return mask.to(torch.get_autocast_dtype(device))
    return mask
