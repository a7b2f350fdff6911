"""The paper's model: the encoder under its decoder. B queries, E entities."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stoke_common.arrays import Ints
from stoke_prep.shards import Batch, Catalog
from stoke_train.config.settings import Settings
from stoke_train.features.packing import Packed
from stoke_train.features.sight import last_seen
from stoke_train.models.encoder.base import OnEncoder
from stoke_train.models.encoder.network import init_as_bert
from stoke_train.runtime.hardware import Hardware


class Decoder(nn.Module):
    """Eq. 4, over entities alone."""

    def __init__(self, width: int, num_entities: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, width)
        self.second = nn.Linear(width, num_entities)
        self.apply(init_as_bert)

    def forward(self, state: Tensor) -> Tensor:
        # In float32: bfloat16 logits would tie where the model does not.
        logits: Tensor = self.second(self.first(state))
        return logits


class DecoderModel(OnEncoder):
    replayable = True

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        super().__init__(settings, catalog)
        self.decoder = Decoder(self.shape.hidden_size, self.manifest.num_entities)

    def start_as_echo(self) -> None:
        """An entity in the tree then raises its own logit. Nothing stays tied.

        Otherwise the decoder must learn that entity by entity, and most entities have too few facts for it.
        """
        super().start_as_echo()
        nn.init.eye_(self.decoder.first.weight)
        self.decoder.second.weight.copy_(self.vectors()[0])

    def place(self, hardware: Hardware, facts: Iterable[Ints]) -> Self:
        if self.manifest.horizon is not None:
            self._first_step = np.full(self.manifest.num_entities, np.iinfo(np.int32).max)
            for chunk in facts:
                np.minimum.at(self._first_step, chunk[:, [0, 2]], chunk[:, [3]])
        return super().place(hardware, facts)

    def training_inputs(self, batch: Batch, without: Ints | None, rng: np.random.Generator) -> tuple[Packed, Tensor]:
        return self.pack(batch), torch.tensor(batch.answer, dtype=torch.long)

    def forward(self, inputs: tuple[Packed, Tensor]) -> Tensor:
        """Eq. 5."""
        (packed, answer), smoothing = inputs, self.settings.model.decoder.label_smoothing
        return F.cross_entropy(self.decoder(self.encode(packed)), answer, reduction="none", label_smoothing=smoothing)

    def score(self, batch: Batch, without: Ints | None) -> Tensor:
        logits: Tensor = self.decoder(self.encode(self.hardware.move(self.pack(batch))))
        if self.manifest.horizon is None:
            return logits
        # Entities without a past tie, below all others.
        unseen = self.hardware.move(torch.from_numpy(self._first_step > last_seen(batch.time, self.manifest)[:, None]))
        return torch.where(unseen, logits.masked_fill(unseen, 0).amin(1, keepdim=True) - 1, logits)


FAMILY = DecoderModel
