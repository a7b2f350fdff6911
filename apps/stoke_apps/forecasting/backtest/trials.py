"""The same question at earlier cuts, each answered from the rows before it alone."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from stoke_apps.forecasting.counts.forecaster import CountForecaster
from stoke_apps.forecasting.counts.smoothing import HALF_LIVES, half_life_in_words
from stoke_apps.forecasting.lists.listing import EventLister
from stoke_apps.forecasting.lists.proposals import ListFilter
from stoke_common.arrays import Bools, Doubles, Ints
from stoke_common.console import log
from stoke_common.resources import available_cores
from stoke_train.runtime.prefetch import in_threads

CUTS = 16
MANY_ROWS = 5  # with fewer expected, whole numbers make an interval hold more often than it says
_MOST_THREADS = 4
_Result = TypeVar("_Result")


class Trial(NamedTuple):
    """The N facts or groups that were listed at one cut. Figures have the names that they have in JSON.

    A list has the mean chance that it `stated` and the share that `came_true`. Counts have sums under those names,
    and their `squared_error`.
    """

    cut: int
    figures: dict[str, float]
    baselines: dict[str, dict[str, float]]  # the figures of each
    chances: Doubles  # [N, horizons]: of any row by then
    wait: Ints  # [N]: as `Tally.waits`
    held: Bools = np.empty(0, bool)  # [N]: whether its interval held the truth. A list has no intervals.
    has_many_rows: Bools = np.empty(0, bool)


def of_list(lister: EventLister, wanted: ListFilter, top: int, cut: int) -> Trial | None:
    listed, baselines = lister.listing(cut, wanted, top)
    tally = lister.tally
    if not len(listed.facts):
        return None
    waits = tally.waits(cut)
    wait = waits[tally.groups.find(listed.facts)]
    hits = baselines.hits(waits[tally.groups.find(baselines.facts)] <= tally.period)
    figures = {"stated": float(listed.chances[:, 0].mean()), "came_true": float(np.mean(wait <= tally.period))}
    by_baseline = {name: {"came_true": count / len(wait)} for name, count in hits.items()}
    return Trial(cut, figures, by_baseline, listed.chances, wait)


def of_counts(forecaster: CountForecaster, choose: Callable[[Doubles], Ints], cut: int) -> Trial | None:
    """Forecast the counts at an earlier cut, and note what came.

    `choose` gives the groups that are asked for, from what is expected of all.
    """
    counts = forecaster.at(cut)
    tally = forecaster.tally
    unit = forecaster.unit
    chosen = choose(counts.expected)
    if not len(chosen):
        return None
    truth = tally.happened(cut, unit)[chosen]
    past = forecaster.smoothing(cut)

    def judged(forecast: Doubles) -> dict[str, float]:
        error = np.mean((forecast[chosen] - truth) ** 2)
        return {"stated": float(forecast[chosen].sum()), "squared_error": float(error)}

    rules = {
        f"smoothing, {half_life_in_words(life, tally.period)}": past.plain_forecast(unit, life) for life in HALF_LIVES
    }
    rules["the same for every group"] = np.full(past.size, past.plain_forecast(unit, np.inf).sum() / past.size)
    return Trial(
        cut=cut,
        figures=judged(counts.expected) | {"came_true": float(truth.sum())},
        baselines={name: judged(forecast) for name, forecast in rules.items()},
        chances=counts.chances[chosen],
        wait=tally.waits(cut)[chosen],
        held=(counts.low[chosen] <= truth) & (truth <= counts.high[chosen]),
        has_many_rows=counts.rows[chosen] >= MANY_ROWS,
    )


@contextmanager
def on_one_thread() -> Iterator[int]:
    """Give each operation of NumPy one thread, so that results do not depend on the number of cores.

    This yields the number of threads that it had before.
    """
    with threadpool_limits(1, "blas") as limits:
        yield limits.get_original_num_threads()["blas"] or available_cores()


def at_each_cut(what: str, work: Callable[[int], _Result], cuts: list[int]) -> list[_Result]:
    """Do the work for each cut, side by side."""
    with on_one_thread() as threads, closing(in_threads(work, cuts, min(_MOST_THREADS, threads))) as results:
        is_quiet = None if log.isEnabledFor(logging.INFO) else True
        bar = tqdm(results, what, len(cuts), leave=False, disable=is_quiet, unit=" periods")
        if bar.disable and cuts:
            log.info("%s: %d periods", what.capitalize(), len(cuts))
        return list(bar)
