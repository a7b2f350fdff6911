"""How the same list would have done at earlier cuts, beside plain counting."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoke_apps.forecasting.backtests import (
    FEWEST_CUTS,
    chances_against_outcomes,
    is_beyond_luck,
    mean_or_none,
    too_short,
)
from stoke_apps.forecasting.lists.listing import EventLister
from stoke_apps.forecasting.lists.proposals import ListFilter
from stoke_common.arrays import Bools, Doubles, Ints

_FEWEST_HITS = 10
_WELL_STATED, _BADLY_STATED = 1.25, 2.0  # ratios between what was stated and what came true
_FAR_BEHIND = 0.9  # of the best baseline's share


@dataclass(frozen=True)
class Trial:
    """The list at one cut."""

    cut: int
    chances: Doubles  # [facts, horizons]
    wait: Ints  # as `Tally.waits`
    counted: dict[str, int]  # how many came true of as long a list by each baseline


def trial(lister: EventLister, wanted: ListFilter, top: int, cut: int) -> Trial:
    (listed, baselines), tally = lister.listing(cut, wanted, top), lister.tally
    waits = tally.waits(cut)
    hits = baselines.hits(waits[tally.groups.find(baselines.facts)] <= tally.period)
    return Trial(cut, listed.chances, waits[tally.groups.find(listed.facts)], hits)


class ListBacktest:
    """`now` is the forecast's own cut, and `span` spells the period after a cut."""

    def __init__(
        self,
        trials: list[Trial],
        baselines: list[str],
        horizons: tuple[int, ...],
        now: int,
        span: Callable[[int], dict[str, str]],
    ) -> None:
        self.trials = sorted((trial for trial in trials if len(trial.wait)), key=lambda trial: trial.cut)
        self._horizons, self._now, self.spans = horizons, now, [span(trial.cut) for trial in self.trials]
        self.listed = np.array([len(trial.wait) for trial in self.trials])
        self.chances: list[Doubles] = [trial.chances[:, 0] for trial in self.trials]
        self.outcomes: list[Bools] = [trial.wait <= horizons[0] for trial in self.trials]
        self.stated = np.array([chances.mean() for chances in self.chances])
        self.came_true = np.array([outcomes.mean() for outcomes in self.outcomes])
        self.baselines = {
            name: np.array([trial.counted[name] for trial in self.trials]) / self.listed for name in baselines
        }
        self.best = max(self.baselines, key=lambda name: self.baselines[name].sum())  # in hindsight
        self.by_counting: Doubles = self.baselines[self.best]

    def as_json(self) -> dict[str, Any]:
        figures = zip(self.spans, self.listed.tolist(), self.stated, self.came_true, self.by_counting, strict=True)
        periods = [
            span | {"listed": listed, "stated": float(stated), "came_true": float(true), "best_baseline": float(best)}
            for span, listed, stated, true, best in figures
        ]
        return {
            "stated": mean_or_none(self.stated),
            "came_true": mean_or_none(self.came_true),
            "baselines": {name: {"came_true": mean_or_none(shares)} for name, shares in self.baselines.items()},
            "cuts": [{key: period[key] for key in ("from", "stated", "came_true")} for period in periods],
            "verdict": self.verdict,
            "clear_win": self.clear_win,
            "periods": periods,
        } | ({"horizons": self.by_horizon} if len(self._horizons) > 1 else {})

    @property
    def by_horizon(self) -> dict[str, dict[str, Any]]:
        horizons = np.array(self._horizons)
        trials = [(t.cut, t.chances.mean(axis=0), (t.wait[:, None] <= horizons).mean(axis=0)) for t in self.trials]
        return chances_against_outcomes(trials, self._horizons, self._now)

    @property
    def _too_few_came_true(self) -> bool:
        hits = max(self.came_true @ self.listed, self.by_counting @ self.listed)
        return bool(hits < min(_FEWEST_HITS, self.listed.sum() / 2))

    @property
    def clear_win(self) -> bool:
        """A lead must also be worth a few facts: one more in each of four periods may well be luck."""
        lead = self.came_true - self.by_counting
        return bool(is_beyond_luck(lead) and lead @ self.listed >= _FEWEST_HITS / 2 and not self._too_few_came_true)

    @property
    def is_ahead(self) -> bool:
        if len(self.trials) < FEWEST_CUTS or self._too_few_came_true:
            return False
        return bool((self.came_true - self.by_counting).mean() > 1e-9)

    @property
    def verdict(self) -> str:
        if len(self.trials) < FEWEST_CUTS:
            return too_short(len(self.trials), "its chances")
        true, counted = self.came_true.mean(), self.by_counting.mean()
        if self._too_few_came_true:
            return (
                "Too few of the listed facts came true in the backtest to tell whether the model beats counting: "
                f"{round(self.came_true @ self.listed)} of {self.listed.sum():,}. Do not rely on this list."
            )
        if true < _FAR_BEHIND * counted and is_beyond_luck(self.by_counting - self.came_true):
            return (
                f"On this data the model does no better than counting, and clearly worse: {true:.1%} of its list came "
                f"true, against {counted:.1%} by the rule '{self.best}'. Do not rely on this list."
            )
        if self.clear_win:
            comparison = "On this data the model does better than counting."
        elif self.is_ahead:
            comparison = "On this data the model is ahead of counting, but by so little that it may be luck."
        else:
            comparison = "On this data the model does no better than counting."
        if self._is_misstated and self.stated.mean() > _BADLY_STATED * true:
            return f"{comparison} Far less came true than it stated. Do not rely on this list."
        return f"{comparison} Every listed fact came true." if true == 1 else comparison

    @property
    def _is_misstated(self) -> bool:
        """By the ratio of the odds, and by more than luck. Independent facts give the least that luck can be."""
        if len(self.trials) < FEWEST_CUTS:
            return False
        stated, true, gaps = self.stated.mean(), self.came_true.mean(), self.stated - self.came_true
        low, high = sorted((stated, true))
        if high * (1 - low) <= _WELL_STATED * low * (1 - high) or (low > 0.5 and high - low < 0.05):
            return False
        variances = [(chances * (1 - chances)).sum() / len(chances) ** 2 for chances in self.chances]
        return is_beyond_luck(gaps * np.sign(stated - true), math.sqrt(sum(variances)) / len(gaps))

    @property
    def calibration_warning(self) -> str | None:
        if not self._is_misstated:
            return None
        stated, true = self.stated.mean(), self.came_true.mean()
        low, high = sorted((stated, true))
        if high <= 1.5 * low:
            size = f"{100 * (high - low):.2g} points"
        elif low > 0:
            size = f"{high / low:.1f} times"
        else:
            size = "far"
        return (
            f"In the backtest, chances were {size} too {'high' if stated > true else 'low'} on average: "
            f"the model stated {100 * stated:.3g}%, and {100 * true:.3g}% came true."
        )

    @property
    def warnings(self) -> list[str]:
        is_good_news = self.is_ahead and "Do not rely" not in self.verdict
        return [*([] if is_good_news else [self.verdict]), *filter(None, [self.calibration_warning])]
