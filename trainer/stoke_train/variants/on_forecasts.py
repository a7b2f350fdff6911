"""The paper's model, or `mini`, on a forecast's shards."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stoke_common.facts import Facts
from stoke_prep.shards import Batch
from stoke_train.runtime.hardware import Hardware
from stoke_train.variants.mini import Mini


class OnForecasts(Mini):
    """Entities without a past tie, below all others. Their vectors would otherwise tell who is yet to come."""

    def place(self, hardware: Hardware, facts: Iterable[Facts]) -> Self:
        self._first_step = np.full(self.manifest.num_entities, np.iinfo(np.int32).max)
        for chunk in facts:
            np.minimum.at(self._first_step, chunk.subject, chunk.time)
            np.minimum.at(self._first_step, chunk.object, chunk.time)
        return super().place(hardware, facts)

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        logits, cut = super().score(batch, left_out), self.manifest.visibility.cut(batch.time)
        unseen = self.hardware.move(torch.from_numpy(self._first_step > cut[:, None]))
        return torch.where(unseen, logits.masked_fill(unseen, 0).amin(1, keepdim=True) - 1, logits)
