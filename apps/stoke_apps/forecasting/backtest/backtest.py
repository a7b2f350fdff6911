"""What the trials at earlier cuts come to, beside simple rules. `verdicts.py` puts that into words."""

import math
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from stoke_apps.forecasting.backtest.trials import Trial
from stoke_apps.forecasting.counts.errors import HELD
from stoke_apps.forecasting.words import PeriodName
from stoke_common.arrays import Doubles

FEWEST_CUTS = 4
_SIGNIFICANCE = 0.025  # of each one-sided t-test
_FEWEST_HITS = 10  # of a list, over all cuts
# These two are ratios to the best baseline's figure.
_FAR_FEWER_HITS = 0.9
_FAR_MORE_ERROR = 1.25
_NEGLIGIBLE_ERROR = 0.1  # a typical error, as a share of what a group has
# These two are ratios between what was stated and what came true.
_WELL_STATED = 1.25
_BADLY_STATED = 2.0
_TOO_NARROW = 0.7
_FAR_TOO_NARROW = 0.4


class Measure(StrEnum):
    """The figure of a trial by which it is set beside its baselines."""

    HIT_RATE = "came_true"  # of a list
    SQUARED_ERROR = "squared_error"  # of counts


class Outcome(StrEnum):
    """How the forecast did against the best baseline."""

    TOO_SHORT = "too_short"  # too few cuts could be tested
    TOO_FEW_HITS = "too_few_hits"
    UNRELIABLE = "unreliable"  # its intervals seldom held, or the log has fallen silent
    WORSE = "worse"  # significantly, and by much
    NO_BETTER = "no_better"
    AHEAD = "ahead"  # but not significantly
    BETTER = "better"


def is_significant(differences: Doubles, least_error: float = 0) -> bool:
    """Return whether the mean difference is above 0, by a t-test over the cuts.

    `least_error` bounds its standard error from below.
    """
    if len(differences) < FEWEST_CUTS:
        return False
    error = max(differences.std(ddof=1) / math.sqrt(len(differences)), least_error)
    critical_t = stdtrit(len(differences) - 1, 1 - _SIGNIFICANCE)
    return bool(differences.mean() > max(1e-12, critical_t * error))


def _mean(values: Sequence[Any] | NDArray[Any]) -> float | None:
    return float(np.mean(values)) if len(values) else None


class Backtest:
    """A backtest holds what the same forecast did at earlier cuts.

    `now` is the forecast's own cut, and `span` spells the period after a cut. Arrays have a value for each trial.

    `baselines` names those that are listed even if no cut could be tested.
    `silent_since` is the start of a gap that has not ended by now.
    """

    def __init__(
        self,
        measure: Measure,
        trials: Iterable[Trial | None],
        horizons: tuple[int, ...],
        now: int,
        span: Callable[[int], dict[str, str]],
        period: PeriodName,
        baselines: Iterable[str] = (),
        silent_since: str | None = None,
    ) -> None:
        self.period = period
        self.silent_since = silent_since
        self.measure = measure
        self.horizons = horizons
        self._now = now
        self.trials = sorted(filter(None, trials), key=lambda trial: trial.cut)
        self.spans = [span(trial.cut) for trial in self.trials]
        self.listed = np.array([len(trial.wait) for trial in self.trials])
        self.stated = np.array([trial.figures["stated"] for trial in self.trials])
        self.came_true = np.array([trial.figures["came_true"] for trial in self.trials])
        self.scores = np.array([trial.figures[measure] for trial in self.trials])
        self.baselines = {
            name: np.array([trial.baselines[name][measure] for trial in self.trials])
            for name in (self.trials[0].baselines if self.trials else baselines)
        }
        sign = 1 if measure is Measure.HIT_RATE else -1
        self.best = max(self.baselines, key=lambda name: sign * self.baselines[name].sum(), default="")  # in hindsight
        self.best_scores: Doubles = self.baselines.get(self.best, np.empty(0))
        self._lead = sign * (self.scores - self.best_scores)
        self._held = [trial.held[trial.has_many_rows] for trial in self.trials]
        self.coverage = _mean(np.concatenate([np.empty(0), *self._held]))
        self.coverage_of_all = _mean(np.concatenate([np.empty(0), *(trial.held for trial in self.trials)]))

    @cached_property
    def outcome(self) -> Outcome:
        if len(self.trials) < FEWEST_CUTS:
            return Outcome.TOO_SHORT
        if self.seldom_held or self.silent_since:
            return Outcome.UNRELIABLE
        if self.measure is Measure.HIT_RATE:
            hits = self.scores @ self.listed
            of_best = self.best_scores @ self.listed
            if max(hits, of_best) < min(_FEWEST_HITS, self.listed.sum() / 2):
                return Outcome.TOO_FEW_HITS
            is_far_behind = self.scores.mean() < _FAR_FEWER_HITS * self.best_scores.mean()
            # One more fact in each of four periods is no win.
            is_worth_a_win = self._lead @ self.listed >= _FEWEST_HITS / 2
        else:
            is_large = self.scores.mean() ** 0.5 > _NEGLIGIBLE_ERROR * np.mean(abs(self.came_true) / self.listed)
            is_far_behind = is_large and self.scores.sum() > _FAR_MORE_ERROR * self.best_scores.sum()
            is_worth_a_win = True
        if is_far_behind and is_significant(-self._lead):
            return Outcome.WORSE
        if is_worth_a_win and is_significant(self._lead):
            return Outcome.BETTER
        return Outcome.AHEAD if self._lead.mean() > 1e-12 else Outcome.NO_BETTER

    @cached_property
    def is_miscalibrated(self) -> bool:
        """Return whether a list's chances were too high or too low: by the ratio of the odds, and significantly."""
        if self.measure is not Measure.HIT_RATE or self.outcome is Outcome.TOO_SHORT:
            return False
        stated = self.stated.mean()
        came_true = self.came_true.mean()
        low, high = sorted((stated, came_true))
        have_like_odds = high * (1 - low) <= _WELL_STATED * low * (1 - high)
        are_high_and_close = low > 0.5 and high - low < 0.05
        if have_like_odds or are_high_and_close:
            return False
        # The standard error is at least that of independent facts.
        of_trials = [trial.chances[:, 0] for trial in self.trials]
        variances = [(chances * (1 - chances)).sum() / len(chances) ** 2 for chances in of_trials]
        gaps = (self.stated - self.came_true) * np.sign(stated - came_true)
        return is_significant(gaps, math.sqrt(sum(variances)) / len(gaps))

    @property
    def is_far_overstated(self) -> bool:
        return self.is_miscalibrated and bool(self.stated.mean() > _BADLY_STATED * self.came_true.mean())

    @property
    def seldom_held(self) -> bool:
        return self.has_narrow_intervals and self.coverage is not None and self.coverage < _FAR_TOO_NARROW

    @property
    def has_narrow_intervals(self) -> bool:
        misses = np.array([HELD - held.mean() for held in self._held if len(held)])
        return self.coverage is not None and self.coverage < _TOO_NARROW and is_significant(misses)

    @property
    def by_horizon(self) -> dict[str, dict[str, float | None]]:
        """Return the mean chance of any row, and the share that had one, where the horizon has passed."""
        by_horizon = {}
        for number, horizon in enumerate(self.horizons):
            ended = [trial for trial in self.trials if trial.cut + horizon <= self._now]
            by_horizon[str(horizon)] = {
                "stated": _mean([trial.chances[:, number].mean() for trial in ended]),
                "came_true": _mean([np.mean(trial.wait <= horizon) for trial in ended]),
            }
        return by_horizon

    def figures(self) -> dict[str, Any]:
        """Return its figures, as JSON can hold them."""
        of_counts = self.measure is Measure.SQUARED_ERROR
        periods = []
        for span, trial, best, held in zip(self.spans, self.trials, self.best_scores, self._held, strict=True):
            period: dict[str, Any] = {**span, "listed": len(trial.wait)}
            period["stated"] = trial.figures["stated"]
            period["came_true"] = trial.figures["came_true"]
            period[self.measure.value] = trial.figures[self.measure]
            period["best_baseline"] = float(best)
            if of_counts:
                period["coverage"] = _mean(held)
            periods.append(period)
        kept = ("stated", self.measure.value) if of_counts else (self.measure.value,)
        as_json: dict[str, Any] = {
            "stated": _mean(self.stated),
            "came_true": _mean(self.came_true),
            "baselines": {
                name: {figure: _mean([trial.baselines[name][figure] for trial in self.trials]) for figure in kept}
                for name in self.baselines
            },
            "outcome": self.outcome.value,
            "clear_win": self.outcome is Outcome.BETTER,
            "periods": periods,
        }
        if of_counts:
            as_json["squared_error"] = _mean(self.scores)
            as_json |= {"coverage": self.coverage, "coverage_of_all": self.coverage_of_all}
        if of_counts or len(self.horizons) > 1:
            as_json["horizons"] = self.by_horizon
        return as_json
