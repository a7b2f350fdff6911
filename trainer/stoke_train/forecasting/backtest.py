"""How the same forecast would have done at earlier cuts, beside plain counting."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoke_common.arrays import Bools, Doubles, Floats
from stoke_prep.shards.time_axis import TimeAxis
from stoke_train.forecasting.listing import EventLister, came_true
from stoke_train.forecasting.proposals import HALF_LIVES

CUTS = 8
_FEWEST_CUTS, _FEWEST_HITS = 4, 10
_WELL_STATED = 0.05


@dataclass(frozen=True)
class Trial:
    """The list at one cut."""

    cut: int
    chance: Floats
    came_true: Bools
    counted: list[int]  # how many came true of as long a list by each baseline


def trial(lister: EventLister, cut: int) -> Trial:
    listed, history = lister.likeliest(cut), lister.history
    lists = lister.by_counting(cut, max(1, len(listed.facts)))
    hits = [int(came_true(history, facts, cut, lister.ahead).sum()) for facts in lists]
    return Trial(cut, listed.chance, came_true(history, listed.facts, cut, lister.ahead), hits)


class Backtest:
    def __init__(self, trials: list[Trial], axis: TimeAxis, ahead: int, new_only: bool) -> None:
        self.trials = sorted((trial for trial in trials if len(trial.chance)), key=lambda trial: trial.cut)
        self.starts = [axis.label(trial.cut + 1) for trial in self.trials]
        self.stated = np.array([trial.chance.mean(dtype=float) for trial in self.trials])
        self.came_true = np.array([trial.came_true.mean() for trial in self.trials])
        kind = "active pairs" if new_only else "count"
        self.baselines = {
            f"{kind}, " + ("no decay" if life == math.inf else f"half-life {life * ahead:.10g}"): np.array(
                [trial.counted[at] / len(trial.chance) for trial in self.trials]
            )
            for at, life in enumerate(HALF_LIVES)
        }
        self.best = max(self.baselines, key=lambda name: self.baselines[name].sum())  # chosen in hindsight

    def as_json(self) -> dict[str, Any]:
        def mean(fractions: Doubles) -> float | None:
            return float(fractions.mean()) if len(fractions) else None

        cuts = zip(self.starts, self.stated.tolist(), self.came_true.tolist(), strict=True)
        return {
            "stated": mean(self.stated),
            "came_true": mean(self.came_true),
            "baselines": {name: {"came_true": mean(fractions)} for name, fractions in self.baselines.items()},
            "cuts": [{"from": start, "stated": stated, "came_true": true} for start, stated, true in cuts],
            "verdict": self.verdict,
        }

    @property
    def too_short(self) -> bool:
        hits = max(sum(trial.came_true.sum() for trial in self.trials), sum(max(t.counted) for t in self.trials))
        return len(self.trials) < _FEWEST_CUTS or hits < _FEWEST_HITS

    @property
    def _lead(self) -> Doubles:
        lead: Doubles = self.came_true - self.baselines[self.best]
        return lead

    @property
    def beats_counting(self) -> bool:
        return not self.too_short and self._lead.mean() > 1e-9

    @property
    def verdict(self) -> str:
        if len(self.trials) < _FEWEST_CUTS:
            return (
                f"The data is too short to tell how good this forecast is: {len(self.trials)} earlier periods could be "
                f"tested, and that takes {_FEWEST_CUTS}. Do not rely on its chances. "
                "A smaller --ahead makes more periods."
            )
        if self.too_short:
            return "Too few of the listed facts came true in the backtest to tell whether the model beats counting."
        if not self.beats_counting:
            return "On this data the model does no better than counting."
        if self._lead.mean() < 2 * self._lead.std(ddof=1) / math.sqrt(len(self.trials)):
            return "On this data the model is ahead of counting, but by so little that it may be luck."
        return "On this data the model does better than counting."

    @property
    def calibration_warning(self) -> str | None:
        """If the chances were far from what came true."""
        if len(self.trials) < _FEWEST_CUTS or abs(gap := (self.stated - self.came_true).mean()) <= _WELL_STATED:
            return None
        return (
            f"In the backtest, chances were {100 * abs(gap):.0f} points too {'high' if gap > 0 else 'low'} on average."
        )
