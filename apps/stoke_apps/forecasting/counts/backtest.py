"""How the same counts would have done at earlier cuts, beside exponential smoothing."""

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
from stoke_apps.forecasting.counts.forecaster import CountForecaster
from stoke_apps.forecasting.counts.smoothing import HALF_LIVES, half_life_in_words
from stoke_apps.forecasting.counts.uncertainty import HELD
from stoke_common.arrays import Bools, Doubles, Ints

MANY_ROWS = 5  # with fewer expected, whole numbers make an interval hold more often than it says
_FAR_BEHIND = 1.25  # times the best baseline's squared error
_NEGLIGIBLE = 0.1  # a typical error, as a share of what a group has
_TOO_NARROW = 0.7


@dataclass(frozen=True)
class Trial:
    """The groups that were asked for at one cut."""

    cut: int
    expected: float
    happened: float
    squared_error: float  # the mean over the groups
    by_baseline: dict[str, tuple[float, float]]  # the sum that it expected, and its squared error
    held: Bools  # by the interval
    has_many_rows: Bools
    chances: Doubles  # [horizons]: the mean over the groups
    had_a_row: Doubles  # [horizons]: their share


def trial(forecaster: CountForecaster, cut: int, choose: Callable[[Doubles], Ints]) -> Trial | None:
    """`choose` gives the groups that are asked for, from what is expected of all."""
    counts, tally, unit = forecaster.at(cut), forecaster.tally, forecaster.unit
    if not len(chosen := choose(counts.expected)):
        return None
    truth, past = tally.happened(cut, unit)[chosen], forecaster.smoothing(cut)

    def judged(forecast: Doubles) -> tuple[float, float]:
        return float(forecast[chosen].sum()), float(np.mean((forecast[chosen] - truth) ** 2))

    rules = {
        f"smoothing, {half_life_in_words(life, tally.period)}": past.plain_forecast(unit, life) for life in HALF_LIVES
    }
    rules["the same for every group"] = np.full(past.size, past.plain_forecast(unit, np.inf).sum() / past.size)
    expected, squared_error = judged(counts.expected)
    return Trial(
        cut=cut,
        expected=expected,
        happened=float(truth.sum()),
        squared_error=squared_error,
        by_baseline={name: judged(forecast) for name, forecast in rules.items()},
        held=(counts.low[chosen] <= truth) & (truth <= counts.high[chosen]),
        has_many_rows=counts.rows[chosen] >= MANY_ROWS,
        chances=counts.chances[chosen].mean(axis=0),
        had_a_row=(tally.waits(cut)[chosen, None] <= np.array(tally.horizons)).mean(axis=0),
    )


class CountBacktest:
    """`now` is the forecast's own cut, and `span` spells the period after a cut."""

    def __init__(
        self, trials: list[Trial], horizons: tuple[int, ...], now: int, span: Callable[[int], dict[str, str]]
    ) -> None:
        self.trials = sorted(trials, key=lambda trial: trial.cut)
        self._horizons, self._now, self.spans = horizons, now, [span(trial.cut) for trial in self.trials]
        self.expected = np.array([trial.expected for trial in self.trials])
        self.happened = np.array([trial.happened for trial in self.trials])
        self.errors = np.array([trial.squared_error for trial in self.trials])
        names = self.trials[0].by_baseline if trials else ()
        self.baselines = {name: np.array([trial.by_baseline[name][1] for trial in self.trials]) for name in names}
        self.best = min(self.baselines, key=lambda name: self.baselines[name].sum(), default="")  # in hindsight
        self.best_errors: Doubles = self.baselines.get(self.best, np.empty(0))
        self._held = [trial.held[trial.has_many_rows].astype(float) for trial in self.trials]
        self.coverage = mean_or_none(np.concatenate([np.empty(0), *self._held]))
        self.coverage_of_all = mean_or_none(np.concatenate([np.empty(0), *(trial.held for trial in self.trials)]))

    def as_json(self) -> dict[str, Any]:
        periods = [
            span
            | {"listed": len(trial.held), "stated": trial.expected, "came_true": trial.happened}
            | {"squared_error": trial.squared_error, "best_baseline": float(best), "coverage": mean_or_none(held)}
            for span, trial, best, held in zip(self.spans, self.trials, self.best_errors, self._held, strict=True)
        ]
        baselines = {
            name: {
                "stated": float(np.mean([trial.by_baseline[name][0] for trial in self.trials])),
                "squared_error": float(errors.mean()),
            }
            for name, errors in self.baselines.items()
        }
        return {
            "stated": mean_or_none(self.expected),
            "came_true": mean_or_none(self.happened),
            "baselines": baselines,
            "cuts": [{key: period[key] for key in ("from", "stated", "came_true")} for period in periods],
            "verdict": self.verdict,
            "clear_win": self.clear_win,
            "periods": periods,
            "squared_error": mean_or_none(self.errors),
            "coverage": self.coverage,
            "coverage_of_all": self.coverage_of_all,
            "horizons": self.by_horizon,
        }

    @property
    def by_horizon(self) -> dict[str, dict[str, Any]]:
        """Of the chance of any row."""
        trials = [(trial.cut, trial.chances, trial.had_a_row) for trial in self.trials]
        return chances_against_outcomes(trials, self._horizons, self._now)

    @property
    def clear_win(self) -> bool:
        return is_beyond_luck(self.best_errors - self.errors)

    @property
    def _is_far_behind(self) -> bool:
        if not is_beyond_luck(self.errors - self.best_errors):
            return False
        of_a_group = np.mean([abs(trial.happened) / len(trial.held) for trial in self.trials])
        is_large = self.errors.mean() ** 0.5 > _NEGLIGIBLE * of_a_group
        return bool(is_large and self.errors.sum() > _FAR_BEHIND * self.best_errors.sum())

    @property
    def verdict(self) -> str:
        if len(self.trials) < FEWEST_CUTS:
            return too_short(len(self.trials), "its figures")
        if self.clear_win:
            return "On this data the forecast does better than exponential smoothing."
        if self._is_far_behind:
            return (
                f"On this data the forecast does clearly worse than the rule '{self.best}': its typical error was "
                f"{self.errors.mean() ** 0.5:,.3g}, against {self.best_errors.mean() ** 0.5:,.3g}. "
                "Do not rely on these figures."
            )
        if self.errors.sum() < self.best_errors.sum():
            return "On this data the forecast is ahead of exponential smoothing, but by so little that it may be luck."
        return "On this data the forecast does no better than the best exponential smoothing."

    @property
    def warnings(self) -> list[str]:
        found = [self.verdict] if len(self.trials) < FEWEST_CUTS or self._is_far_behind else []
        misses = np.array([HELD - held.mean() for held in self._held if len(held)])
        if self.coverage is not None and self.coverage < _TOO_NARROW and is_beyond_luck(misses):
            found.append(f"In the backtest, the {HELD:.0%} intervals held only {self.coverage:.0%} of the time.")
        return found
