"""Copy heads whose query also has the encoder's state of `[MASK]`."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from torch import Tensor, nn

from stoke_common.facts import Facts
from stoke_prep.shards import Batch, Catalog
from stoke_train.config.settings import Settings
from stoke_train.model import Encoder, Padded
from stoke_train.runtime.hardware import Hardware
from stoke_train.variants.copy.inputs import NegativeSample, Slots
from stoke_train.variants.copy.members import Members
from stoke_train.variants.mini import MiniEncoding

_Inputs = tuple[Padded, Slots, NegativeSample]


class CopyOnEncoder(MiniEncoding):
    def __init__(self, settings: Settings, catalog: Catalog, form: type[Encoder] = Encoder) -> None:
        super().__init__(settings, catalog, form)
        self.members = Members(settings.model.copy, catalog, self.shape.hidden_size)
        self.replayable = False

    def new_decoder(self) -> nn.Module:
        return nn.Identity()  # the copy heads take its place

    def place(self, hardware: Hardware, facts: Iterable[Facts]) -> Self:
        self.members.count(facts)
        return super().place(hardware, facts)

    def training_inputs(self, batch: Batch, left_out: Facts | None, rng: np.random.Generator) -> _Inputs:
        return self.encoder.inputs(batch), *self.members.training_inputs(batch, left_out, rng)

    def forward(self, inputs: _Inputs) -> Tensor:
        trees, slots, sample = inputs
        return self.members.loss(slots, sample, self.encode(trees))

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        return self.members.score(
            batch, left_out, self.hardware, self.encode(self.hardware.move(self.encoder.inputs(batch)))
        )

    def word_rows(self) -> dict[str, list[str]]:
        return self.members.word_rows()

    def rate_and_decay(self, name: str, decay: float) -> tuple[float, float]:
        if name.startswith("members."):
            return self.members.rate_and_decay(name, decay)
        return super().rate_and_decay(name, decay)
