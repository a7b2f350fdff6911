"""The `fast` preset's family: copy heads alone."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stoke_common.facts import Facts
from stoke_prep.shards import Batch, Catalog
from stoke_train.config.settings import Settings
from stoke_train.interface import Model
from stoke_train.runtime.hardware import Hardware
from stoke_train.variants.copy.inputs import NegativeSample, Slots
from stoke_train.variants.copy.members import Members


class CopyModel(Model):
    takes_new_entities = True  # with an entity vector of zeros, they are scored by their facts alone
    judges_without_memory = True

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        super().__init__(settings, catalog)
        self.members = Members(settings.model.copy, catalog)

    @property
    def cpu_threads(self) -> int:
        return max(2, len(self.members))  # beside a single head, the counts keep a core busy

    def place(self, hardware: Hardware, facts: Iterable[Facts]) -> Self:
        self.members.count(facts)
        return super().place(hardware, facts)

    def training_inputs(
        self, batch: Batch, left_out: Facts | None, rng: np.random.Generator
    ) -> tuple[Slots, NegativeSample]:
        return self.members.training_inputs(batch, left_out, rng)

    def forward(self, inputs: tuple[Slots, NegativeSample]) -> Tensor:
        return self.members.loss(*inputs, threads=self.hardware.cores if self.hardware.on_host else 1)

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        return self.members.score(batch, left_out, self.hardware)

    @torch.no_grad()
    def judge(self, batch: Batch, left_out: Facts | None) -> Tensor:
        return self.eval().members.judge(batch, left_out, self.hardware)

    def vectors(self) -> tuple[Tensor, Tensor]:
        heads = self.members.heads
        of_entities = torch.cat([head.entities() for head in heads], 1)
        of_relations = torch.cat([head.relation_table for head in heads], 1)
        return of_entities, of_relations

    def word_rows(self) -> dict[str, list[str]]:
        return self.members.word_rows()

    def rate_and_decay(self, name: str, decay: float) -> tuple[float, float]:
        return self.members.rate_and_decay(name, decay)
