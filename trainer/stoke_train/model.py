"""SToKE (Gao et al., Findings of ACL 2023), sections 4.2 and 4.3: Eq. 1 to 5, on padded trees under a dense mask.

`packed.py` computes the same function without padding. Training uses that, or this file under `--no-packed`.
What the paper does not have is in `variants`.

Shapes: B trees, L tokens in the longest tree, D the width, H attention heads, E entities.
"""

from collections import OrderedDict
from typing import Any, NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from stoke_common.facts import Facts
from stoke_prep.shards import FIRST_ENTITY, PAD, Batch, Catalog, Manifest, Shards
from stoke_train import pretrained
from stoke_train.config.families import RANDOM, EncoderSettings
from stoke_train.config.settings import Settings
from stoke_train.interface import Model
from stoke_train.runtime.nested import map_tensors


class Tokens(NamedTuple):
    """The tokens of some event evolution trees (4.1). All fields have one shape."""

    token: Tensor  # an entity, a relation, or one of [PAD], [CLS], [SEP] and [MASK]
    position: Tensor  # the temporal position, which the facts of one time share
    displacement: Tensor  # the fact's time minus the query's
    branch: Tensor  # 0 for the trunk, and then a number for each fact
    layer: Tensor  # a number for each time
    segment: Tensor | None = None  # the paper gives every token the same segment tag


class Embedding(nn.Module):
    """4.2.1: the sum of a token embedding, a temporal embedding and BERT's segment embedding."""

    def __init__(self, settings: EncoderSettings, manifest: Manifest) -> None:
        super().__init__()
        width, steps, window = settings.hidden_size, manifest.time.steps, manifest.tree.window
        self.absolute = settings.absolute_positions  # an ablation of Table 4
        self.token = nn.Embedding(FIRST_ENTITY + manifest.num_entities + 2 * manifest.num_relations, width)
        self.segment = nn.Embedding(2, width)
        self.position = nn.Embedding(manifest.tree.longest(steps), width)
        if not self.absolute:
            farthest = min(steps - 1, settings.farthest, steps if window is None else window)
            self.displacement = nn.Embedding(farthest + 1, width)
            self.past_now_future = nn.Parameter(torch.eye(width).repeat(3, 1, 1))
        self.norm = nn.LayerNorm(width, settings.layer_norm_eps)
        self.dropout = nn.Dropout(settings.dropout)

    def tokens_of(self, batch: Batch) -> Tokens:
        """On the host, with the trees end to end."""
        position = batch.temporal_index
        if self.absolute:
            position = np.arange(len(batch.tokens)) - np.repeat(batch.offsets[:-1], batch.lengths)
        position = position.clip(max=self.position.num_embeddings - 1)
        layer = (batch.temporal_index + 2) // 3  # a layer has three positions: subject, relations and objects
        return Tokens(*map(torch.tensor, (batch.tokens, position, batch.displacement, batch.branch_id, layer)))

    def temporal(self, tokens: Tokens) -> Tensor:
        """Eq. 1: the position and the size of the displacement, under one of three matrices by its sign."""
        if self.absolute:
            return F.embedding(tokens.position, self.position.weight)
        distance = tokens.displacement.abs().clamp(max=self.displacement.num_embeddings - 1)
        summed = self.position(tokens.position) + self.displacement(distance)
        past, now, future = (F.linear(summed, matrix) for matrix in self.past_now_future)
        displacement = tokens.displacement[..., None]
        return torch.where(displacement < 0, past, torch.where(displacement == 0, now, future))

    def forward(self, tokens: Tokens, temporal: Tensor) -> Tensor:
        embedded: Tensor = self.dropout(self.norm(self.token(tokens.token) + temporal + self.segment.weight[0]))
        return embedded


def structural_mask(tokens: Tokens, full_attention: bool = False) -> Tensor:
    """Eq. 2, [B, L, L]: 0 where one token sees another, and -inf elsewhere. No token sees padding."""
    in_trunk = tokens.branch == 0
    same_branch = tokens.branch[:, :, None] == tokens.branch[:, None, :]  # the trunk counts as one
    same_layer = tokens.layer[:, :, None] == tokens.layer[:, None, :]
    branch_and_its_subject = same_layer & (in_trunk[:, :, None] | in_trunk[:, None, :])
    sees = same_branch | branch_and_its_subject | full_attention  # the last is an ablation of Table 4
    return torch.where(sees & (tokens.token != PAD)[:, None, :], 0.0, -torch.inf)


def attention_weights(query: Tensor, key: Tensor, mask: Tensor) -> Tensor:
    """The softmax of Eq. 3."""
    return torch.softmax(query @ key.mT / query.shape[-1] ** 0.5 + mask, -1)


class Layer(nn.Module):
    """4.2.2: a layer of BERT, whose self-attention is under the structural mask."""

    def __init__(self, settings: EncoderSettings) -> None:
        super().__init__()
        width, self.heads = settings.hidden_size, settings.attention_heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.attention_output = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, settings.layer_norm_eps)
        self.intermediate = nn.Linear(width, settings.intermediate_size)
        self.output = nn.Linear(settings.intermediate_size, width)
        self.output_norm = nn.LayerNorm(width, settings.layer_norm_eps)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The next states, [B, L, D], and the attention, [B, H, L, L]."""
        projected = (self.query(x), *self.key_value(x).chunk(2, -1))
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in projected)
        weights = attention_weights(query, key, mask[:, None])
        attended = (self.dropout(weights) @ value).transpose(1, 2).flatten(2)  # Eq. 3, with the heads side by side
        x = self.attention_norm(x + self.dropout(self.attention_output(attended)))
        x = self.output_norm(x + self.dropout(self.output(F.gelu(self.intermediate(x)))))
        return x, weights


def init_as_bert(module: nn.Module) -> None:
    if isinstance(module, nn.Linear | nn.Embedding):
        nn.init.normal_(module.weight, std=0.02)
    if isinstance(module, nn.Linear):
        nn.init.zeros_(module.bias)


class Padded(NamedTuple):
    tokens: Tokens  # [B, L]
    mask_position: Tensor  # [B]: where `[MASK]` is


class Encoder(nn.Module):
    """The mask transformer encoder: from a tree to the last state of its `[MASK]`."""

    def __init__(self, settings: EncoderSettings, embedding: Embedding) -> None:
        super().__init__()
        self.full_attention, self.embedding = settings.full_attention, embedding
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        self.apply(init_as_bert)

    def inputs(self, batch: Batch) -> Padded:
        lengths = batch.lengths.tolist()
        tokens = map_tensors(lambda x: pad_sequence(x.split(lengths), True, PAD), self.embedding.tokens_of(batch))
        return Padded(tokens, torch.tensor(batch.mask_position))

    def forward(self, trees: Padded, attention: list[Tensor] | None = None) -> Tensor:
        """[B, D]. `attention`, if it is given, receives each layer's."""
        x: Tensor = self.embedding(trees.tokens, self.embedding.temporal(trees.tokens))
        mask = structural_mask(trees.tokens, self.full_attention)
        for layer in self.layers:
            x, weights = layer(x, mask)
            if attention is not None:
                attention.append(weights)
        return x[torch.arange(len(x), device=x.device), trees.mask_position]


class SToKE(Model):
    """The encoder under its decoder. `form` is `Encoder`, or the quicker `PackedEncoder`."""

    has_layers = True

    def __init__(self, settings: Settings, catalog: Catalog, form: type[Encoder] = Encoder) -> None:
        super().__init__(settings, catalog)
        self.shape: EncoderSettings = settings.model.encoder
        self.encoder = form(self.shape, self.new_embedding())
        self.decoder = self.new_decoder()
        self.replayable = self.shape.packed

    def new_embedding(self) -> Embedding:
        return Embedding(self.shape, self.manifest)

    def new_decoder(self) -> nn.Module:
        """Eq. 4, before its softmax. It scores entities alone, and not the four special tokens."""
        width, entities = self.shape.hidden_size, self.manifest.num_entities
        layers = OrderedDict(first=nn.Linear(width, width), second=nn.Linear(width, entities))
        return nn.Sequential(cast(Any, layers)).apply(init_as_bert)

    def start(self, shards: Shards) -> None:
        """Appendix B: the layers are those of a pretrained BERT, and the tables are new."""
        if self.shape.encoder != RANDOM:
            pretrained.load(self.encoder, self.shape.encoder)

    def encode(self, trees: Padded) -> Tensor:
        """[B, D], in float32."""
        with self.hardware.autocast():
            return cast(Tensor, self.encoder(trees)).float()

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        """[B, E]: each entity's logit."""
        return cast(Tensor, self.decoder(self.encode(self.hardware.move(self.encoder.inputs(batch)))))

    def training_inputs(self, batch: Batch, left_out: Facts | None, rng: np.random.Generator) -> Any:
        return self.encoder.inputs(batch), torch.tensor(batch.answer, dtype=torch.long)

    def forward(self, inputs: Any) -> Tensor:
        """Eq. 5, [B]. Each fact is two queries: one for its object, and one for its subject."""
        trees, answer = inputs
        return F.cross_entropy(self.decoder(self.encode(trees)), answer, reduction="none")

    def rate_and_decay(self, name: str, decay: float) -> tuple[float, float]:
        return self.shape.learning_rate, decay

    def vectors(self) -> tuple[Tensor, Tensor]:
        table = self.encoder.embedding.token.weight[FIRST_ENTITY:]
        return table[: self.manifest.num_entities], table[self.manifest.num_entities :]

    @torch.no_grad()
    def attention(self, tree: Batch) -> list[Tensor]:
        """For Table 3. It takes this file's form, since the packed one skips tokens."""
        weights: list[Tensor] = []
        Encoder.forward(self.encoder, self.hardware.move(Encoder.inputs(self.encoder, tree)), weights)
        return [of_layer[0].mean(0).cpu() for of_layer in weights]
