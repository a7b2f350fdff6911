"""Copy heads whose query also has the encoder's state of `[MASK]`."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from torch import Tensor

from stoke_common.facts import Facts
from stoke_prep.shards import Batch, Catalog, RowSource
from stoke_train.config.settings import Settings
from stoke_train.interface import Model
from stoke_train.model import Encoder, Padded, sees
from stoke_train.runtime.hardware import Hardware
from stoke_train.variants import mini
from stoke_train.variants.copy.inputs import NegativeSample, Slots
from stoke_train.variants.copy.members import Members

_Inputs = tuple[Padded, Slots, NegativeSample]


class CopyOnEncoder(Model):
    has_layers = True

    def __init__(self, settings: Settings, catalog: Catalog, form: type[Encoder] = Encoder) -> None:
        super().__init__(settings, catalog)
        shape = settings.model.encoder
        self.encoder = form(shape, mini.MiniEmbedding(shape, settings.model.mini, catalog.manifest))
        self.members = Members(settings.model.copy, catalog, shape.hidden_size)

    def start(self, shards: RowSource) -> None:
        mini.start_encoder(self.encoder, self.settings.model.mini)

    def _encode(self, trees: Padded) -> Tensor:
        with self.hardware.autocast():
            state: Tensor = self.encoder(trees, sees)
        return state.float()

    def place(self, hardware: Hardware, facts: Iterable[Facts]) -> Self:
        self.members.count(facts)
        return super().place(hardware, facts)

    def training_inputs(self, batch: Batch, left_out: Facts | None, rng: np.random.Generator) -> _Inputs:
        return self.encoder.inputs(batch), *self.members.training_inputs(batch, left_out, rng)

    def forward(self, inputs: _Inputs) -> Tensor:
        trees, slots, sample = inputs
        return self.members.loss(slots, sample, self._encode(trees))

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        state = self._encode(self.hardware.move(self.encoder.inputs(batch)))
        return self.members.score(batch, left_out, self.hardware, state)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.encoder.embedding.vectors()

    def attention(self, tree: Batch) -> list[Tensor]:
        return self.encoder.attention(tree, sees)

    def outputs_on(self, trees: Batch) -> dict[str, Tensor]:
        return {"states": self._encode(self.hardware.move(self.encoder.inputs(trees)))}

    def word_rows(self) -> dict[str, list[str]]:
        return self.members.word_rows()

    def rate_and_decay(self, name: str, decay: float) -> tuple[float, float]:
        if name.startswith("members."):
            return self.members.rate_and_decay(name, decay)
        return mini.learning_rate(name, self.settings.model.encoder, self.settings.model.mini), decay
