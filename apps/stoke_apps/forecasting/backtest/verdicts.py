"""A backtest's outcome in words. Nothing branches on these sentences."""

from typing import Any

from stoke_apps.forecasting.backtest.backtest import FEWEST_CUTS, Backtest, Measure, Outcome
from stoke_apps.forecasting.counts.intervals import HELD
from stoke_common.console import counted

_UNRELIABLE = (Outcome.TOO_SHORT, Outcome.TOO_FEW_HITS, Outcome.UNRELIABLE, Outcome.WORSE)
_OF_LIST = {
    Outcome.NO_BETTER: "On this data the model does no better than counting.",
    Outcome.AHEAD: "On this data the model is ahead of counting, but the lead is not statistically significant.",
    Outcome.BETTER: "On this data the model does better than counting.",
}
_OF_COUNTS = {
    Outcome.NO_BETTER: "On this data the forecast does no better than the best exponential smoothing.",
    Outcome.AHEAD: (
        "On this data the forecast is ahead of exponential smoothing, but the lead is not statistically significant."
    ),
    Outcome.BETTER: "On this data the forecast does better than exponential smoothing.",
}


def verdict(backtest: Backtest) -> str:
    is_list = backtest.measure is Measure.HIT_RATE
    if backtest.outcome is Outcome.TOO_SHORT:
        periods, doubted = counted(len(backtest.trials), "earlier period"), "chances" if is_list else "figures"
        return (
            f"The data is too short to tell how good this forecast is: {periods} could be tested, and that takes "
            f"{FEWEST_CUTS}. Do not rely on its {doubted}. A smaller --ahead makes more periods."
        )
    if backtest.outcome is Outcome.UNRELIABLE:
        return _why_unreliable(backtest)
    return _verdict_of_list(backtest) if is_list else _verdict_of_counts(backtest)


def _why_unreliable(backtest: Backtest) -> str:
    sentences = ["Do not rely on this forecast."]
    if backtest.gap:
        sentences.append(_of_gap(backtest))
    if backtest.seldom_held:
        sentences.append(_of_intervals(backtest))
    return " ".join(sentences)


def _of_gap(backtest: Backtest) -> str:
    assert backtest.gap
    return (
        f"The data has no rows from {backtest.gap.first} to {backtest.gap.last}, which is read as a time when nothing "
        "happened. If rows are missing there, add them, or give only those on one side of the gap."
    )


def _of_intervals(backtest: Backtest) -> str:
    return f"In the backtest, the {HELD:.0%} intervals held only {backtest.coverage:.0%} of the time."


def _verdict_of_list(backtest: Backtest) -> str:
    true, by_counting = backtest.scores.mean(), backtest.best_scores.mean()
    if backtest.outcome is Outcome.TOO_FEW_HITS:
        return (
            "Too few of the listed facts came true in the backtest to tell whether the model beats counting: "
            f"{round(backtest.scores @ backtest.listed)} of {backtest.listed.sum():,}. Do not rely on this list."
        )
    if backtest.outcome is Outcome.WORSE:
        return (
            f"On this data the model does no better than counting, and clearly worse: {true:.1%} of its list came "
            f"true, against {by_counting:.1%} by the rule '{backtest.best}'. Do not rely on this list."
        )
    if backtest.is_far_overstated:
        return f"{_OF_LIST[backtest.outcome]} Far less came true than it stated. Do not rely on this list."
    return _OF_LIST[backtest.outcome] + (" Every listed fact came true." if true == 1 else "")


def _verdict_of_counts(backtest: Backtest) -> str:
    if backtest.outcome is not Outcome.WORSE:
        return _OF_COUNTS[backtest.outcome]
    return (
        f"On this data the forecast does clearly worse than the rule '{backtest.best}': its typical error was "
        f"{backtest.scores.mean() ** 0.5:,.3g}, against {backtest.best_scores.mean() ** 0.5:,.3g}. "
        "Do not rely on these figures."
    )


def is_bad_news(backtest: Backtest) -> bool:
    """Whether its verdict is a warning. Counts that equal the best smoothing in hindsight are good enough."""
    is_no_use = backtest.measure is Measure.HIT_RATE and backtest.outcome is Outcome.NO_BETTER
    return backtest.outcome in _UNRELIABLE or is_no_use or backtest.is_far_overstated


def warnings_of(backtest: Backtest) -> list[str]:
    found = [verdict(backtest)] if is_bad_news(backtest) else []
    if backtest.is_miscalibrated:
        found.append(_miscalibration(backtest.stated.mean(), backtest.came_true.mean()))
    if backtest.has_narrow_intervals and not backtest.seldom_held:
        found.append(_of_intervals(backtest))
    if backtest.gap and backtest.outcome is not Outcome.UNRELIABLE:
        found.append(_of_gap(backtest))
    return found


def _miscalibration(stated: float, true: float) -> str:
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


def as_json(backtest: Backtest) -> dict[str, Any]:
    return backtest.figures() | {"verdict": verdict(backtest)}
