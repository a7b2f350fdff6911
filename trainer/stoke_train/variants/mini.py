"""The paper's model, with the changes that let it learn at a laptop's size. Each has a flag, and is off in `paper`.

docs/models.md says why each is there. B queries, D the width, E entities.
"""

from contextlib import nullcontext
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stoke_common.arrays import Ints, owners
from stoke_common.facts import Facts
from stoke_prep.shards import FIRST_ENTITY, MASK, Batch, Manifest, Shards
from stoke_train.config.families import MINI_LM, RANDOM, EncoderSettings, MiniSettings
from stoke_train.model import Embedding, SToKE, Tokens, init_as_bert
from stoke_train.variants.names import mix_in_names

_QUERY, _SAME_RELATION, _INVERSE_RELATION, _OTHER_RELATION = _KINDS = range(4)
_ROLES = 1 + 2 * len(_KINDS)  # the trunk, then the relation and the object of each kind of branch
_KEPT = 0.3  # under --pass-through, of the queries and of the feed-forward output
_TABLES = ("token.weight", "position.weight", "displacement.weight", "role.weight", "trunk_gate", "entity_bias")


def role_segments(batch: Batch, manifest: Manifest) -> Ints:
    """A segment tag for each of the batch's tokens, by its role in its tree.

    Under the structural mask, three layers are too few for another day's object to learn its branch's relation, compare
    it with the query's, and still reach `[MASK]`. A tag tells it at the start.
    """
    first_relation = FIRST_ENTITY + manifest.num_entities
    at = np.flatnonzero(batch.tokens >= first_relation)  # each branch's relation, which its object follows
    relation, asked = batch.tokens[at] - first_relation, batch.relation[owners(batch.lengths)[at]]
    kind = np.select(
        [batch.tokens[at + 1] == MASK, relation == asked, abs(relation - asked) == manifest.num_relations],
        [_QUERY, _SAME_RELATION, _INVERSE_RELATION],
        _OTHER_RELATION,
    )
    segments = np.zeros(len(batch.tokens), np.int64)
    segments[at], segments[at + 1] = 1 + 2 * kind, 2 + 2 * kind
    return segments


class MiniEmbedding(Embedding):
    def __init__(self, settings: EncoderSettings, changes: MiniSettings, manifest: Manifest) -> None:
        super().__init__(settings, manifest)
        width, self._manifest = settings.hidden_size, manifest
        # The subject stands in every layer. Read like an object, it would drown the objects that are to be copied.
        self.trunk_gate = nn.Parameter(torch.randn(width).sign()) if changes.trunk_gate else None
        self.role = nn.Embedding(_ROLES, width) if changes.role_segments else None

    def tokens_of(self, batch: Batch) -> Tokens:
        segment = None if self.role is None else torch.from_numpy(role_segments(batch, self._manifest))
        return super().tokens_of(batch)._replace(segment=segment)

    def forward(self, tokens: Tokens, temporal: Tensor) -> Tensor:
        token, segment = self.token(tokens.token), self.segment.weight[0]
        if self.trunk_gate is not None:
            token = token * torch.where(tokens.branch[..., None] == 0, self.trunk_gate, 1)
        if self.role is not None and tokens.segment is not None:
            segment = F.embedding(tokens.segment, segment + self.role.weight)
        embedded: Tensor = self.dropout(self.norm(token + temporal + segment))
        return embedded


class TiedDecoder(nn.Module):
    """Eq. 4, with the entity table as its last matrix."""

    def __init__(self, width: int, num_entities: int) -> None:
        super().__init__()
        self.first, self.entity_bias = nn.Linear(width, width), nn.Parameter(torch.zeros(num_entities))
        self.apply(init_as_bert)
        nn.init.eye_(self.first.weight)

    def forward(self, state: Tensor, entities: Tensor) -> Tensor:
        return F.linear(self.first(state), entities, self.entity_bias)


class MiniEncoding(SToKE):
    """The changes to the encoder, which the copy head can stand on too."""

    def new_embedding(self) -> Embedding:
        return MiniEmbedding(self.shape, self.settings.model.mini, self.manifest)

    @torch.no_grad()
    def start(self, shards: Shards) -> None:
        super().start(shards)
        if self.shape.encoder == RANDOM and self.settings.model.mini.echo_init:
            self.start_as_echo()
        if self.settings.model.mini.pass_through:
            self._start_passing_through()

    def start_as_echo(self) -> None:
        """Start so that the state of `[MASK]` echoes the entities in the tree."""
        width = self.shape.hidden_size
        nn.init.normal_(self.encoder.embedding.token.weight, std=width**-0.5)
        for name, parameter in self.encoder.named_parameters():
            if name.endswith(("position.weight", "displacement.weight", "query.weight", "key_value.weight")):
                nn.init.normal_(parameter, std=width**-0.5 / 2)
            if name.endswith(("key_value.weight", "attention_output.weight")):
                nn.init.eye_(parameter[-width:])

    def _start_passing_through(self) -> None:
        """Each layer then adds to a token about the mean of those it sees, so objects reach `[MASK]` unscrambled."""
        width = self.shape.hidden_size
        nn.init.normal_(self.encoder.embedding.token.weight, std=width**-0.5)
        for name, parameter in self.encoder.layers.named_parameters():
            if name.endswith((".query.weight", ".query.bias", ".output.weight")):
                parameter.mul_(_KEPT)
            if name.endswith((".key_value.weight", ".attention_output.weight")):
                nn.init.eye_(parameter[-width:])

    def rate_and_decay(self, name: str, decay: float) -> tuple[float, float]:
        factor = self.settings.model.mini.table_rate if name.endswith(_TABLES) else 1
        return self.shape.learning_rate * factor, decay


class Mini(MiniEncoding):
    """With the changes to the decoder too."""

    def new_decoder(self) -> nn.Module:
        if self.settings.model.decoder.tied:
            return TiedDecoder(self.shape.hidden_size, self.manifest.num_entities)
        return super().new_decoder()

    def start(self, shards: Shards) -> None:
        super().start(shards)
        if self.settings.model.decoder.names:
            table, reader = self.encoder.embedding.token.weight, self.shape.encoder
            names = [*shards.entities, *shards.relations * 2]
            mix_in_names(table.data[FIRST_ENTITY:], names, MINI_LM if reader == RANDOM else reader)

    def start_as_echo(self) -> None:
        """An entity in the tree then raises its own logit, without tying.

        Otherwise the decoder must learn that entity by entity, and most entities have too few facts for it.
        """
        super().start_as_echo()
        nn.init.eye_(self.decoder.get_parameter("first.weight"))
        if not self.settings.model.decoder.tied:
            self.decoder.get_parameter("second.weight").copy_(self.vectors()[0])

    def _decode(self, state: Tensor) -> Tensor:
        is_tied = self.settings.model.decoder.tied
        return cast(Tensor, self.decoder(state, self.vectors()[0]) if is_tied else self.decoder(state))

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        return self._decode(self.encode(self.hardware.move(self.encoder.inputs(batch))))

    def forward(self, inputs: Any) -> Tensor:
        (trees, answer), decoder = inputs, self.settings.model.decoder
        state = self.encode(trees)
        # Ranking is always in float32, as bfloat16 logits would tie where the model does not. A loss does not mind.
        with self.hardware.autocast() if decoder.tied else nullcontext():
            logits = self._decode(state)
        return F.cross_entropy(logits.float(), answer, reduction="none", label_smoothing=decoder.label_smoothing)
