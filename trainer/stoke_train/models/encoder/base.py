"""What the families that read the tree with an encoder share."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from stoke_common.arrays import Ints
from stoke_prep.shards import FIRST_ENTITY, Batch, Catalog, Shards
from stoke_train.config.families import RANDOM, EncoderSettings
from stoke_train.config.settings import Settings
from stoke_train.features.packing import Packed, in_groups, in_rows
from stoke_train.features.segments import role_segments
from stoke_train.models.encoder import pretrained
from stoke_train.models.encoder.network import Encoder
from stoke_train.models.interface import Model

_KEPT = 0.3  # under --pass-through, of the queries and of the feed-forward output
_TABLES = ("token.weight", "position.weight", "displacement.weight", "role.weight", "trunk_gate", "entity_bias")


class OnEncoder(Model):
    has_layers = True

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        super().__init__(settings, catalog)
        self.shape: EncoderSettings = settings.model.encoder
        self.encoder = Encoder(self.shape, self.manifest)

    @torch.no_grad()
    def start(self, shards: Shards) -> None:
        if self.shape.encoder != RANDOM:
            pretrained.load(self.encoder, self.shape.encoder)
        elif self.shape.echo_init:
            self.start_as_echo()
        if self.shape.pass_through:
            self._start_passing_through()

    def _start_passing_through(self) -> None:
        """Each layer then adds to a token about the mean of those it sees, so objects reach `[MASK]` unscrambled."""
        tokens = self.encoder.embedding.token.weight
        width = tokens.shape[1]
        nn.init.normal_(tokens, std=width**-0.5)
        for name, parameter in self.encoder.layers.named_parameters():
            if name.endswith((".query.weight", ".query.bias", ".output.weight")):
                parameter.mul_(_KEPT)
            if name.endswith((".key_value.weight", ".attention_output.weight")):
                nn.init.eye_(parameter[-width:])

    def start_as_echo(self) -> None:
        """Start so that the state of `[MASK]` echoes the entities in the tree."""
        tokens = self.encoder.embedding.token.weight
        width = tokens.shape[1]
        nn.init.normal_(tokens, std=width**-0.5)
        for name, parameter in self.encoder.named_parameters():
            if name.endswith(("position.weight", "displacement.weight", "query.weight", "key_value.weight")):
                nn.init.normal_(parameter, std=width**-0.5 / 2)
            if name.endswith(("key_value.weight", "attention_output.weight")):
                nn.init.eye_(parameter[-width:])

    def pack(self, batch: Batch, layout: Callable[..., Packed] | None = None) -> Packed:
        shape, layout = self.shape, layout or (in_groups if self.hardware.on_host else in_rows)
        segments = role_segments(batch, self.manifest) if shape.role_segments else None
        return layout(
            batch,
            shape.layers,
            segments,
            full_attention=shape.full_attention,
            absolute_positions=shape.absolute_positions,
        )

    def encode(self, packed: Packed) -> Tensor:
        """[B, D] in float32: the last state of each `[MASK]`."""
        with self.hardware.autocast():
            return cast(Tensor, self.encoder(packed)).float()

    def vectors(self) -> tuple[Tensor, Tensor]:
        tokens = self.encoder.embedding.token.weight[FIRST_ENTITY:]
        return tokens[: self.manifest.num_entities], tokens[self.manifest.num_entities :]

    def rate_and_decay(self, name: str, decay: float) -> tuple[float, float]:
        return self.shape.learning_rate * (self.shape.table_rate if name.endswith(_TABLES) else 1), decay

    def bytes_per_query(self, tokens: int, training: bool) -> int:
        shape = self.shape
        mask, states = 12 * tokens**2, 4 * tokens * (14 * shape.hidden_size + shape.intermediate_size)
        if not training:
            return mask + states
        # With dropout, a CPU keeps each head's attention weights for the backward pass. The last layers are small.
        weights = 16 * shape.attention_heads * tokens**2 if shape.dropout > 0 else 0
        return mask + (states + weights) * max(1, shape.layers - (1 if shape.full_attention else 3))

    def ranking_order(self, batch: Batch) -> Ints:
        return batch.lengths  # trees of like length need less padding

    def compile_layers(self) -> None:
        self.encoder.compile_layers()
        self.replayable = False

    @torch.no_grad()
    def attention(self, tree: Batch) -> list[tuple[int, list[float]]]:
        """From the last layer down, as in the paper's Table 3: a token, and its attention, averaged over heads.

        The last layer's token is `[MASK]`. Each layer below follows the other token that was attended to most.
        """
        packed = self.pack(tree, in_groups)
        weights: list[torch.Tensor] = []
        self.encoder(self.hardware.move(packed), weights)
        rows, token = [], int(tree.mask_position[0])
        for depth, weight in enumerate(reversed(weights)):
            stage = packed.stages[max(0, len(packed.stages) - 1 - depth)]
            row = torch.zeros(len(tree.tokens))
            row[stage.key_tokens[0][0]] = weight[0].mean(0)[stage.query_tokens[0][0] == token][0].cpu()
            rows.append((token, row.tolist()))
            row[token] = -1
            token = int(row.argmax())
        return rows
