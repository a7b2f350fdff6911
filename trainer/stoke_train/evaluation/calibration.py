"""Whether a forecast's top answer comes true as often as its probability says. B queries."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from stoke_prep.shards import Batch
from stoke_train.models.interface import Scores

TEMPERATURES = np.round(2 ** (np.arange(-16, 17) / 16), 4)
_BINS = 10


class TopAnswers(NamedTuple):
    came_true: NDArray[np.float64]  # [B]: whether it is any true answer; where several are top, the share that are
    stated: NDArray[np.float64]  # [B, TEMPERATURES]

    def fitted_temperature(self) -> float:
        """The one with the least squared error."""
        return float(TEMPERATURES[((self.stated - self.came_true[:, None]) ** 2).sum(0).argmin()])

    def error(self, temperature: float) -> float:
        """The gap between stated and true in each tenth of the stated probability, weighted by its queries."""
        stated = self.stated[:, abs(TEMPERATURES - temperature).argmin()]
        bins = np.minimum(stated * _BINS, _BINS - 1).astype(int)
        return float(abs(np.bincount(bins, stated - self.came_true)).sum() / len(stated))


def top_answers(scores: Scores, batch: Batch) -> NDArray[np.float64]:
    """[B, 1 + TEMPERATURES]: the columns of `TopAnswers`, from scores at temperature 1. Nothing is filtered."""
    logits, device = scores.logits, scores.logits.device
    top = logits.amax(1, keepdim=True)
    row = torch.tensor(
        np.append(np.repeat(np.arange(len(batch)), np.diff(batch.other_offsets)), np.arange(len(batch))), device=device
    )
    true = logits[row, torch.tensor(np.append(batch.other_answers, batch.answer), device=device)] == top[row, 0]
    came_true = torch.bincount(row, true.float()) / (logits == top).sum(1, dtype=torch.int32)
    stated = [((scores.choices - top) / float(temperature)).logsumexp(1).neg().exp() for temperature in TEMPERATURES]
    return torch.stack([came_true, *stated], 1).cpu().double().numpy()
