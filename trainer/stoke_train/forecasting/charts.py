"""The report's charts, as SVG in data addresses. No user's name is drawn in one."""

import base64
import io
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from stoke_common.arrays import Ints
from stoke_train.forecasting.backtest import Backtest

_BLUE, _ORANGE, _GREY = "#2f6db5", "#c47a00", "#8a97a6"
_BINS = 6


def default_style() -> AbstractContextManager[None]:
    """Draw and save every chart within this, so that no user's Matplotlib settings reach the page."""
    return style.context(["default", {"svg.hashsalt": "stoke"}])  # with that salt, one forecast gives one page


def _address(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _percent_chart(label: str) -> tuple[Figure, Axes]:
    figure = Figure((4.8, 3.4), layout="constrained")
    axes = figure.add_subplot(ylabel=label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure, axes


def against_counting(backtest: Backtest) -> str:
    figure, axes = _percent_chart("Share of the list that came true")
    at = np.arange(len(backtest.trials))
    axes.bar(at - 0.2, backtest.came_true, 0.4, color=_BLUE, label="Model")
    axes.bar(at + 0.2, backtest.baselines[backtest.best], 0.4, color=_GREY, label="Best baseline")
    axes.plot(at - 0.2, backtest.stated, "D", color=_ORANGE, markersize=5, label="Stated chance")
    axes.set_xticks(at, backtest.starts, rotation=35, ha="right", rotation_mode="anchor")
    figure.legend(loc="outside upper center", ncols=3, frameon=False, columnspacing=1, handletextpad=0.4)
    return _address(figure)


def stated_against_true(backtest: Backtest) -> str:
    """All listed facts, in groups of equal size by their chance."""
    chance = np.concatenate([trial.chance for trial in backtest.trials])
    came_true = np.concatenate([trial.came_true for trial in backtest.trials])
    groups = np.array_split(np.argsort(chance, kind="stable"), max(1, min(_BINS, len(chance) // 20)))
    stated, true = ([values[group].mean() for group in groups] for values in (chance, came_true))
    figure, axes = _percent_chart("Share that came true")
    most = min(1.02, 1.15 * max(*stated, *true))
    axes.plot([0, most], [0, most], "--", color=_GREY, label="As stated")
    axes.plot(stated, true, "o-", color=_BLUE, label="Model", clip_on=False)
    axes.set(xlabel="Stated chance", xlim=(0, most), ylim=(0, most))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return _address(figure)


class Timelines:
    """Small charts on one axis of time, which ends with the coming period. One figure serves them all."""

    def __init__(self, first: int, last: int, ahead: int) -> None:
        self._first, self._figure = first, Figure((3.2, 0.5))
        axes = self._figure.add_axes((0.005, 0, 0.99, 1), xlim=(first - 0.5, last + ahead + 0.5), ylim=(-0.6, 2.6))
        axes.set_axis_off()
        axes.axvspan(last + 0.5, last + ahead + 0.5, color=_ORANGE, alpha=0.25, linewidth=0)
        axes.hlines([0, 1, 2], first - 0.5, last + ahead + 0.5, color="#dbe1e8", linewidth=0.6)
        self._lanes = [axes.plot([], [], "|", color=c, markersize=8, mew=1.4)[0] for c in (_BLUE, "#1c2530", _GREY)]

    def draw(self, lanes: Sequence[Ints]) -> str:
        """The steps of three kinds of fact, from the top."""
        for height, line, steps in zip((2, 1, 0), self._lanes, lanes, strict=True):
            shown = np.unique(steps[steps >= self._first])
            shown = shown[:: 1 + len(shown) // 400]
            line.set_data(shown, np.full(len(shown), height))
        return _address(self._figure)
