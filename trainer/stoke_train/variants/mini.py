"""The parts that let the paper's model learn at a laptop's size. Each change has a flag, and is off in `paper`.

docs/models.md says why each is there. B queries, D the width, E entities.
"""

from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stoke_common.arrays import Ints, owners
from stoke_prep.shards import FIRST_ENTITY, MASK, Batch, Catalog, Manifest
from stoke_train.config.families import MINI_LM, RANDOM, DecoderSettings, EncoderSettings, MiniSettings
from stoke_train.config.settings import Settings
from stoke_train.model import Decoder, Embedding, Encoder, Parts, Tokens
from stoke_train.runtime.kernels import look_up
from stoke_train.variants.names import mix_in_names

_Part = TypeVar("_Part")
_QUERY, _SAME_RELATION, _INVERSE_RELATION, _OTHER_RELATION = _KINDS = range(4)
_ROLES = 1 + 2 * len(_KINDS)  # the trunk, then the relation and the object of each kind of branch
_KEPT = 0.3  # under --pass-through, of the queries and of the feed-forward output
_TABLES = ("token.weight", "position.weight", "displacement.weight", "role.weight", "trunk_gate", "entity_bias")


def role_segments(batch: Batch, manifest: Manifest) -> Ints:
    """Return a segment tag for each of the batch's tokens, by its role in its tree.

    Under the structural mask, three layers are too few for another day's object to learn its branch's relation, compare
    it with the query's, and still reach `[MASK]`. A tag tells it at the start.
    """
    first_relation = FIRST_ENTITY + manifest.num_entities
    at = np.flatnonzero(batch.tokens >= first_relation)  # each branch's relation, which its object follows
    relation = batch.tokens[at] - first_relation
    asked = batch.relation[owners(batch.lengths)[at]]
    kind = np.select(
        [batch.tokens[at + 1] == MASK, relation == asked, abs(relation - asked) == manifest.num_relations],
        [_QUERY, _SAME_RELATION, _INVERSE_RELATION],
        _OTHER_RELATION,
    )
    segments = np.zeros(len(batch.tokens), np.int32)
    segments[at] = 1 + 2 * kind
    segments[at + 1] = 2 + 2 * kind
    return segments


class MiniEmbedding(Embedding):
    def __init__(self, settings: EncoderSettings, changes: MiniSettings, manifest: Manifest) -> None:
        super().__init__(settings, manifest)
        width = settings.hidden_size
        self._manifest = manifest
        # The subject stands in every layer. Read like an object, it would drown the objects that are to be copied.
        self.trunk_gate = nn.Parameter(torch.randn(width).sign()) if changes.trunk_gate else None
        self.role = nn.Embedding(_ROLES, width) if changes.role_segments else None

    def tokens_of(self, batch: Batch) -> Tokens:
        tokens = super().tokens_of(batch)
        if self.role is None:
            return tokens
        return tokens._replace(segment=torch.from_numpy(role_segments(batch, self._manifest)))

    def of_token(self, tokens: Tokens) -> Tensor:
        embedded = super().of_token(tokens)
        if self.trunk_gate is None:
            return embedded
        in_trunk = tokens.branch[..., None] == 0
        return embedded * (1 + in_trunk * (self.trunk_gate - 1))

    def of_segment(self, tokens: Tokens) -> Tensor:
        segment = super().of_segment(tokens)
        if self.role is None:
            return segment
        return look_up(tokens.segment, segment + self.role.weight)


class TiedDecoder(Decoder):
    """This decoder's last matrix is the entity table."""

    trains_in_float32 = False  # a loss does not mind the rounding

    def __init__(self, width: int, num_entities: int, label_smoothing: float) -> None:
        super().__init__(width, num_entities, label_smoothing)
        nn.init.eye_(self.first.weight)

    def add_last_layer(self, width: int, num_entities: int) -> None:
        self.entity_bias = nn.Parameter(torch.zeros(num_entities))

    def last_layer(self, hidden: Tensor, embedding: Embedding) -> Tensor:
        entities, _ = embedding.vectors()
        return F.linear(hidden, entities, self.entity_bias)


class MiniParts(Parts):
    def __init__(self, settings: Settings, manifest: Manifest) -> None:
        super().__init__(settings, manifest)
        self._changes: MiniSettings = settings.model.mini
        self._decoding: DecoderSettings = settings.model.decoder

    def embedding(self, kind: type[Embedding]) -> Embedding:
        return _on_top_of(kind, MiniEmbedding)(self.shape, self._changes, self.manifest)

    def decoder(self, kind: type[Decoder]) -> Decoder:
        if self._decoding.tied:
            kind = _on_top_of(kind, TiedDecoder)
        return kind(self.shape.hidden_size, self.manifest.num_entities, self._decoding.label_smoothing)

    @torch.no_grad()
    def start(self, encoder: Encoder, decoder: Decoder, catalog: Catalog) -> None:
        start_encoder(encoder, self._changes, decoder)
        if self._decoding.names:
            names = [*catalog.entities, *catalog.relations * 2]
            reader = MINI_LM if self.shape.encoder == RANDOM else self.shape.encoder
            mix_in_names(encoder.embedding.token.weight.data[FIRST_ENTITY:], names, reader)

    def learning_rate(self, weight_name: str) -> float:
        return learning_rate(weight_name, self.shape, self._changes)


def _on_top_of(users: type[Any], ours: type[_Part]) -> type[_Part]:
    """Return a class with a user's changes to a part, whose `super()` is our variant of that part."""
    return ours if issubclass(ours, users) else type(users.__name__, (users, ours), {})


def learning_rate(weight_name: str, shape: EncoderSettings, changes: MiniSettings) -> float:
    return shape.learning_rate * (changes.table_rate if weight_name.endswith(_TABLES) else 1)


@torch.no_grad()
def start_encoder(encoder: Encoder, changes: MiniSettings, decoder: Decoder | None = None) -> None:
    """Set the first weights of an encoder, and of any decoder that reads it."""
    encoder.start()
    if encoder.settings.encoder == RANDOM and changes.echo_init:
        _start_as_echo(encoder)
        if decoder:
            _start_to_hear_the_echo(decoder, encoder.embedding)
    if changes.pass_through:
        _start_passing_through(encoder)


def _start_as_echo(encoder: Encoder) -> None:
    """Start so that the state of `[MASK]` echoes the entities in the tree."""
    width = encoder.settings.hidden_size
    nn.init.normal_(encoder.embedding.token.weight, std=width**-0.5)
    for name, parameter in encoder.named_parameters():
        if name.endswith(("position.weight", "displacement.weight", "query.weight", "key_value.weight")):
            nn.init.normal_(parameter, std=width**-0.5 / 2)
        if name.endswith(("key_value.weight", "attention_output.weight")):
            nn.init.eye_(parameter[-width:])


def _start_to_hear_the_echo(decoder: Decoder, embedding: Embedding) -> None:
    """Start so that an entity in the tree raises its own logit, even without tying.

    Otherwise the decoder must learn that entity by entity, and most entities have too few facts for it.
    """
    nn.init.eye_(decoder.first.weight)
    if not isinstance(decoder, TiedDecoder):
        entities, _ = embedding.vectors()
        decoder.second.weight.copy_(entities)


def _start_passing_through(encoder: Encoder) -> None:
    """Start so that each layer adds to a token about the mean of those it sees. Objects reach `[MASK]` unscrambled."""
    width = encoder.settings.hidden_size
    nn.init.normal_(encoder.embedding.token.weight, std=width**-0.5)
    for name, parameter in encoder.layers.named_parameters():
        if name.endswith((".query.weight", ".query.bias", ".output.weight")):
            parameter.mul_(_KEPT)
        if name.endswith((".key_value.weight", ".attention_output.weight")):
            nn.init.eye_(parameter[-width:])
