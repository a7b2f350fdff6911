"""The paper's model: the encoder under its decoder. B queries, E entities."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stoke_common.facts import Facts
from stoke_common.task import Task
from stoke_prep.shards import FIRST_ENTITY, Batch, Catalog, Shards
from stoke_train.config.families import MINI_LM, RANDOM
from stoke_train.config.settings import Settings
from stoke_train.features.packing import Packed
from stoke_train.models.encoder import pretrained
from stoke_train.models.encoder.base import OnEncoder
from stoke_train.models.encoder.network import init_as_bert
from stoke_train.runtime.hardware import Hardware


class Decoder(nn.Module):
    """Eq. 4, over entities alone."""

    def __init__(self, width: int, num_entities: int, tied: bool) -> None:
        super().__init__()
        self.first = nn.Linear(width, width)
        self.second = None if tied else nn.Linear(width, num_entities)
        self.entity_bias = nn.Parameter(torch.zeros(num_entities)) if tied else None
        self.apply(init_as_bert)
        if tied:
            nn.init.eye_(self.first.weight)

    def forward(self, state: Tensor, entities: Tensor) -> Tensor:
        hidden = self.first(state)
        return (
            F.linear(hidden, entities, self.entity_bias) if self.second is None else cast(Tensor, self.second(hidden))
        )


class DecoderModel(OnEncoder):
    replayable = True

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        super().__init__(settings, catalog)
        self.decoder = Decoder(self.shape.hidden_size, self.manifest.num_entities, settings.model.decoder.tied)

    @torch.no_grad()
    def start(self, shards: Shards) -> None:
        super().start(shards)
        if self.settings.model.decoder.names:
            table = self.encoder.embedding.token.weight[FIRST_ENTITY:]
            reader = MINI_LM if self.shape.encoder == RANDOM else self.shape.encoder
            read = pretrained.read_names(reader, [*shards.entities, *shards.relations * 2])
            if read.shape != table.shape:  # a random projection keeps like names alike
                read = F.normalize(read @ torch.randn(read.shape[1], table.shape[1]))
            table.add_(read * table.norm(dim=1, keepdim=True)).div_(2**0.5)

    def start_as_echo(self) -> None:
        """An entity in the tree then raises its own logit, without tying.

        Otherwise the decoder must learn that entity by entity, and most entities have too few facts for it.
        """
        super().start_as_echo()
        nn.init.eye_(self.decoder.first.weight)
        if self.decoder.second is not None:
            self.decoder.second.weight.copy_(self.vectors()[0])

    def decode(self, state: Tensor) -> Tensor:
        logits: Tensor = self.decoder(state, self.vectors()[0])
        return logits

    def place(self, hardware: Hardware, facts: Iterable[Facts]) -> Self:
        if self.manifest.task == Task.FORECAST:
            self._first_step = np.full(self.manifest.num_entities, np.iinfo(np.int32).max)
            for chunk in facts:
                np.minimum.at(self._first_step, chunk.subject, chunk.time)
                np.minimum.at(self._first_step, chunk.object, chunk.time)
        return super().place(hardware, facts)

    def training_inputs(self, batch: Batch, left_out: Facts | None, rng: np.random.Generator) -> tuple[Packed, Tensor]:
        return self.pack(batch), torch.tensor(batch.answer, dtype=torch.long)

    def forward(self, inputs: tuple[Packed, Tensor]) -> Tensor:
        """Eq. 5."""
        (packed, answer), smoothing = inputs, self.settings.model.decoder.label_smoothing
        state = self.encode(packed)
        # Ranking is always in float32, as bfloat16 logits would tie where the model does not. A loss does not mind.
        with self.hardware.autocast() if self.decoder.second is None else nullcontext():
            logits = self.decode(state)
        return F.cross_entropy(logits.float(), answer, reduction="none", label_smoothing=smoothing)

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        logits = self.decode(self.encode(self.hardware.move(self.pack(batch))))
        if self.manifest.task == Task.COMPLETE:
            return logits
        # Entities without a past tie, below all others.
        cut = self.manifest.visibility.cut(batch.time)
        unseen = self.hardware.move(torch.from_numpy(self._first_step > cut[:, None]))
        return torch.where(unseen, logits.masked_fill(unseen, 0).amin(1, keepdim=True) - 1, logits)


FAMILY = DecoderModel
