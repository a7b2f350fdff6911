"""What every backtest shares. The same question is asked at earlier cuts, and the cuts are the unit of luck."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeVar

import numpy as np
import torch
from scipy.special import stdtrit
from tqdm import tqdm

from stoke_common.arrays import Doubles
from stoke_common.console import counted, log
from stoke_train.runtime.prefetch import in_threads, torch_threads

CUTS, FEWEST_CUTS = 16, 4
_BY_LUCK = 0.025
_MOST_THREADS = 4
_Result = TypeVar("_Result")


def is_beyond_luck(differences: Doubles, least_error: float = 0) -> bool:
    """Whether their mean is above 0, by a t-test. `least_error` bounds its standard error from below."""
    if len(differences) < FEWEST_CUTS:
        return False
    error = max(differences.std(ddof=1) / math.sqrt(len(differences)), least_error)
    return bool(differences.mean() > max(1e-12, stdtrit(len(differences) - 1, 1 - _BY_LUCK) * error))


def too_short(periods: int, doubted: str) -> str:
    return (
        f"The data is too short to tell how good this forecast is: {counted(periods, 'earlier period')} could be "
        f"tested, and that takes {FEWEST_CUTS}. Do not rely on {doubted}. A smaller --ahead makes more periods."
    )


def mean_or_none(values: Doubles) -> float | None:
    return float(values.mean()) if len(values) else None


def chances_against_outcomes(
    trials: Sequence[tuple[int, Doubles, Doubles]], horizons: tuple[int, ...], now: int
) -> dict[str, dict[str, float | None]]:
    """By horizon, over the cuts whose horizon had passed by now.

    A trial is its cut and, for each horizon, the mean chance that it stated and the share that came true.
    """
    found = {}
    for number, horizon in enumerate(horizons):
        ended = [(stated[number], true[number]) for cut, stated, true in trials if cut + horizon <= now]
        stated_chances, shares = np.array(ended).reshape(-1, 2).T
        found[str(horizon)] = {"stated": mean_or_none(stated_chances), "came_true": mean_or_none(shares)}
    return found


def at_each_cut(what: str, work: Callable[[int], _Result], cuts: list[int]) -> list[_Result]:
    """Side by side, each on one thread, so that the results do not depend on the number of cores."""
    threads = min(_MOST_THREADS, torch.get_num_threads())
    with torch_threads(1), closing(in_threads(work, cuts, threads)) as results:
        is_quiet = None if log.isEnabledFor(logging.INFO) else True
        bar = tqdm(results, what, len(cuts), leave=False, disable=is_quiet, unit=" periods")
        if bar.disable and cuts:
            log.info("%s: %d periods", what.capitalize(), len(cuts))
        return list(bar)
