"""A backtest's outcome in words. Nothing branches on these sentences."""

from typing import Any

from stoke_apps.forecasting.backtest.backtest import FEWEST_CUTS, Backtest, Measure, Outcome
from stoke_apps.forecasting.counts.errors import HELD
from stoke_apps.forecasting.words import against, number, share

DO_NOT_RELY = "Do not rely on"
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
        return (
            f"{DO_NOT_RELY} these {'chances' if is_list else 'figures'}. The data is too short to tell how good they "
            f"are: {backtest.period.earlier(len(backtest.trials))} could be tested, and that takes {FEWEST_CUTS}. "
            "A smaller --ahead gives more tests."
        )
    if backtest.outcome is Outcome.UNRELIABLE:
        return _why_unreliable(backtest)
    return _verdict_of_list(backtest) if is_list else _verdict_of_counts(backtest)


def _why_unreliable(backtest: Backtest) -> str:
    sentences = [f"{DO_NOT_RELY} this forecast."]
    if backtest.silent_since:
        sentences.append(f"The data has no rows since {backtest.silent_since}, which is far longer than usual.")
    if backtest.seldom_held:
        sentences.append(_of_intervals(backtest))
    return " ".join(sentences)


def _of_intervals(backtest: Backtest) -> str:
    return f"In the backtest, the {HELD:.0%} intervals held only {backtest.coverage:.0%} of the time."


def _verdict_of_list(backtest: Backtest) -> str:
    if backtest.outcome is Outcome.TOO_FEW_HITS:
        return (
            f"{DO_NOT_RELY} this list. Too few of the listed facts came true in the backtest to tell whether the model "
            f"beats counting: {round(backtest.scores @ backtest.listed)} of {backtest.listed.sum():,}."
        )
    if backtest.outcome is Outcome.WORSE:
        return (
            f"{DO_NOT_RELY} this list. On this data the model does no better than counting, and clearly worse: "
            f"{record(backtest, f'by the rule {backtest.best!r}')}."
        )
    if backtest.is_far_overstated:
        return f"{DO_NOT_RELY} this list. Far less came true than it stated. {_OF_LIST[backtest.outcome]}"
    if backtest.scores.mean() == 1:
        return f"{_OF_LIST[backtest.outcome]} Every listed fact came true."
    return _OF_LIST[backtest.outcome]


def _verdict_of_counts(backtest: Backtest) -> str:
    if backtest.outcome is not Outcome.WORSE:
        return _OF_COUNTS[backtest.outcome]
    return (
        f"{DO_NOT_RELY} these figures. On this data the forecast does clearly worse than the rule '{backtest.best}': "
        f"{record(backtest, 'by that rule')}."
    )


def record(backtest: Backtest, by_the_rule: str) -> str:
    """Say how the forecast did beside the best rule, which `by_the_rule` names."""
    if backtest.measure is Measure.HIT_RATE:
        ours = share(backtest.scores.mean())
        of_rule = share(backtest.best_scores.mean())
        return f"{ours} of its list came true, {against(ours, of_rule, by_the_rule)}"
    ours = number(backtest.scores.mean() ** 0.5)
    of_rule = number(backtest.best_scores.mean() ** 0.5)
    return f"its typical error was {ours}, {against(ours, of_rule, by_the_rule)}"


def is_bad_news(backtest: Backtest) -> bool:
    """Return whether its verdict is a warning. Counts that equal the best smoothing in hindsight are good enough."""
    is_no_use = backtest.measure is Measure.HIT_RATE and backtest.outcome is Outcome.NO_BETTER
    return backtest.outcome in _UNRELIABLE or is_no_use or backtest.is_far_overstated


def warnings_of(backtest: Backtest) -> list[str]:
    warnings = [verdict(backtest)] if is_bad_news(backtest) else []
    if backtest.is_miscalibrated:
        warnings.append(_miscalibration(backtest.stated.mean(), backtest.came_true.mean()))
    if backtest.has_narrow_intervals and not backtest.seldom_held:
        warnings.append(_of_intervals(backtest))
    return warnings


def _miscalibration(stated: float, came_true: float) -> str:
    low, high = sorted((stated, came_true))
    if high <= 1.5 * low:
        size = f"{share(high - low).removesuffix('%')} points"
    elif low > 0:
        size = f"{high / low:.1f} times"
    else:
        size = "far"
    return (
        f"In the backtest, chances were {size} too {'high' if stated > came_true else 'low'} on average: "
        f"the model stated {share(stated)}, and {share(came_true)} came true."
    )


def as_json(backtest: Backtest) -> dict[str, Any]:
    return backtest.figures() | {"verdict": verdict(backtest)}
