"""Copy heads whose query also has the encoder's state of `[MASK]`."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from torch import Tensor

from stoke_common.facts import Facts
from stoke_prep.shards import Batch, Catalog
from stoke_train.config.settings import Settings
from stoke_train.features.copy_inputs import Sample, Slots
from stoke_train.features.packing import Packed
from stoke_train.models.copy.members import Members
from stoke_train.models.encoder.base import OnEncoder
from stoke_train.runtime.hardware import Hardware

_Inputs = tuple[Packed, Slots, Sample]


class CopyOnEncoder(OnEncoder):
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        super().__init__(settings, catalog)
        self.members = Members(settings.model.copy, catalog, self.shape.hidden_size)

    def place(self, hardware: Hardware, facts: Iterable[Facts]) -> Self:
        self.members.count(facts)
        return super().place(hardware, facts)

    def training_inputs(self, batch: Batch, left_out: Facts | None, rng: np.random.Generator) -> _Inputs:
        return self.pack(batch), *self.members.training_inputs(batch, left_out, rng)

    def forward(self, inputs: _Inputs) -> Tensor:
        packed, slots, sample = inputs
        return self.members.loss(slots, sample, self.encode(packed))

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        return self.members.score(batch, left_out, self.hardware, self.encode(self.hardware.move(self.pack(batch))))

    def rate_and_decay(self, name: str, decay: float) -> tuple[float, float]:
        if name.startswith("members."):
            return self.members.rate_and_decay(name, decay)
        return super().rate_and_decay(name, decay)


FAMILY = CopyOnEncoder
