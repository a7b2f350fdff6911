"""The charts of a backtest, as SVG that takes the page's own colours. No user's name is drawn in one."""

import io
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stoke_apps.forecasting.backtest.backtest import Backtest

_INK = "#1c2530"
_BLUE = "#2f6db5"
_ORANGE = "#c47a00"
_GREY = "#8a97a6"
_IN_THE_PAGE = {_INK: "var(--ink)", _BLUE: "var(--blue)", _ORANGE: "var(--orange)", _GREY: "var(--grey)"}
_BINS = 6
_MOST_DATES = 6

Chart = tuple[Markup, str]  # with its caption


def _default_style() -> AbstractContextManager[None]:
    """Use Matplotlib's default style, so that no user's settings reach the page.

    With the salt, one forecast gives one page.
    """
    inked = dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK)
    return style.context(["default", inked | {"svg.hashsalt": "stoke", "svg.fonttype": "none"}])


def _svg(figure: Figure) -> Markup:
    figure.legend(loc="outside upper center", ncols=3, frameon=False, columnspacing=1, handletextpad=0.4)
    file = io.StringIO()
    figure.savefig(file, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    svg = file.getvalue()
    for colour, variable in _IN_THE_PAGE.items():
        svg = svg.replace(colour, variable)
    return Markup(svg[svg.index("<svg") :])


def _chart(label: str) -> tuple[Figure, Axes]:
    figure = Figure((4.8, 3.4), layout="constrained")
    axes = figure.add_subplot(ylabel=label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.8f}".rstrip("0").removesuffix("."))
    return figure, axes


def _date_the_periods(axes: Axes, spans: Sequence[dict[str, str]]) -> None:
    shown = range(len(spans) - 1, -1, -(1 + (len(spans) - 1) // _MOST_DATES))
    axes.set_xticks(shown, [spans[at]["from"] for at in shown], rotation=30, ha="right", rotation_mode="anchor")


def _side_by_side(axes: Axes, model: Sequence[float], baseline: Sequence[float]) -> None:
    at = np.arange(len(model))
    axes.bar(at - 0.2, model, 0.4, color=_BLUE, label="Model")
    axes.bar(at + 0.2, baseline, 0.4, color=_GREY, label="Best baseline")


def of_list(backtest: Backtest) -> list[Chart]:
    if not backtest.trials:
        return []
    with _default_style():
        return [_against_counting(backtest), _stated_against_true(backtest)]


def _against_counting(backtest: Backtest) -> Chart:
    figure, axes = _chart("Share of the list that came true")
    _side_by_side(axes, backtest.came_true.tolist(), backtest.best_scores.tolist())
    axes.plot(np.arange(len(backtest.trials)) - 0.2, backtest.stated, "D", color=_ORANGE, ms=4, label="Stated chance")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _date_the_periods(axes, backtest.spans)
    period = backtest.period.singular
    return _svg(figure), f"The share that came true in each {period}, for the model and the best baseline."


def _stated_against_true(backtest: Backtest) -> Chart:
    chance = np.concatenate([trial.chances[:, 0] for trial in backtest.trials])
    came_true = np.concatenate([trial.wait <= backtest.horizons[0] for trial in backtest.trials])
    groups = np.array_split(np.argsort(chance, kind="stable"), max(1, min(_BINS, len(chance) // 20)))
    stated = [chance[group].mean() for group in groups]
    observed = [came_true[group].mean() for group in groups]
    figure, axes = _chart("Share that came true")
    most = min(1.02, 1.15 * max(*stated, *observed, 0.001))
    axes.plot([0, most], [0, most], "--", color=_GREY, label="As stated")
    axes.plot(stated, observed, "o-", color=_BLUE, label="Model", clip_on=False)
    axes.set(xlabel="Stated chance", xlim=(0, most), ylim=(0, most))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1))
    return _svg(figure), "All listed facts, grouped by their chance. Points under the line were overstated."


def of_counts(backtest: Backtest) -> list[Chart]:
    if not backtest.trials:
        return []
    with _default_style():
        errors, axes = _chart("Typical error")
        _side_by_side(axes, np.sqrt(backtest.scores).tolist(), np.sqrt(backtest.best_scores).tolist())
        _date_the_periods(axes, backtest.spans)
        sums, axes = _chart("Sum over the list")
        axes.plot(backtest.came_true, "o-", color=_BLUE, ms=4, label="Happened")
        axes.plot(backtest.stated, "D--", color=_ORANGE, ms=4, label="Expected")
        _date_the_periods(axes, backtest.spans)
        period = backtest.period.singular
        return [
            (_svg(errors), f"The typical error in each {period}, for the model and the best rule. Lower is better."),
            (_svg(sums), f"What was expected in each {period}, and what happened."),
        ]
