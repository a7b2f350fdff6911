"""Whether the top answer comes true as often as its probability says. B queries."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stoke_common.arrays import Doubles, owners
from stoke_prep.shards import Batch
from stoke_train.interface import Scores

TEMPERATURES = np.round(2 ** (np.arange(-16, 17) / 16), 4)
_BINS = 10
_LEVELS = 2048
_LEVELS_PER_UNIT = 64


class TopAnswers(NamedTuple):
    came_true: Doubles  # [B]: whether it is any true answer; where several are top, the share that are
    stated: Doubles  # [B, temperatures]

    def fitted_temperature(self) -> float:
        """Return the one of TEMPERATURES with the least squared error."""
        return float(TEMPERATURES[((self.stated - self.came_true[:, None]) ** 2).sum(0).argmin()])

    def error(self, temperature: float, temperatures: Doubles = TEMPERATURES) -> float:
        return calibration_error(self.stated[:, abs(temperatures - temperature).argmin()], self.came_true)


def calibration_error(stated: Doubles, came_true: Doubles) -> float:
    """Return the gap between stated and true in each tenth of the stated probability, weighted by its queries."""
    bins = np.minimum(stated * _BINS, _BINS - 1).astype(int)
    return float(abs(np.bincount(bins, stated - came_true)).sum() / len(stated))


def top_answers(scores: Scores, batch: Batch, temperatures: Doubles = TEMPERATURES) -> TopAnswers:
    """Return the top answers, from scores at temperature 1. Nothing is filtered."""
    logits = scores.logits
    device = scores.logits.device
    top = logits.amax(1, keepdim=True)
    # Every true answer of the batch, with its query's row.
    row = torch.tensor(np.append(owners(np.diff(batch.other_offsets)), np.arange(len(batch))), device=device)
    answer = torch.tensor(np.append(batch.other_answers, batch.answer), device=device)
    is_top = logits[row, answer] == top[row, 0]
    came_true = torch.bincount(row, is_top.float()) / (logits == top).sum(1, dtype=torch.int32)
    stated = 1 / _sums(top - scores.choices, torch.tensor(temperatures, dtype=logits.dtype, device=device))
    return TopAnswers(came_true.cpu().double().numpy(), stated.cpu().double().numpy())


def _sums(gaps: Tensor, temperatures: Tensor) -> Tensor:
    """Return [B, temperatures]: the softmax's sum at each, from how far below the top answer each choice is."""
    if gaps.shape[1] <= _LEVELS:
        return torch.stack([(gaps / -temperature).exp_().sum(1) for temperature in temperatures], 1)
    # Many choices are counted into fine levels first, so that each is read once and not for every temperature.
    level = gaps.mul_(_LEVELS_PER_UNIT).round_().clamp_(0, _LEVELS).long()
    counts = gaps.new_zeros(len(gaps), _LEVELS + 1).scatter_add_(1, level, gaps.new_ones(1, 1).expand_as(gaps))
    heights = torch.arange(_LEVELS, device=gaps.device)[:, None] / -_LEVELS_PER_UNIT
    return counts[:, :-1] @ (heights / temperatures).exp()
