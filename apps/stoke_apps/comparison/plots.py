"""A comparison as a figure for a paper: a measure against a setting, or learning curves."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stoke_apps.comparison.rows import Row
from stoke_common.console import StokeError, log, printable
from stoke_common.files import replacing
from stoke_train.evaluation.ranking import per_query
from stoke_train.runs.log import read_validations

_WIDE_RANGE = 30  # values that span more than this ratio get a logarithmic axis


@contextmanager
def _drawing(path: Path, x_label: str, y_label: str) -> Iterator[Axes]:
    """Yield axes to draw on, and then save them.

    No user's Matplotlib settings reach the figure, and no name is read as a formula.
    """
    with style.context(["default", {"text.parse_math": False}]):
        figure = Figure((6, 4), layout="constrained")
        axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        yield axes
        if axes.get_legend_handles_labels()[1]:
            axes.legend(frameon=False, fontsize="small")
        with replacing(path) as partial:
            figure.savefig(partial, format=path.suffix.lower().lstrip(".") or "png", dpi=200)


def _title(measure: str) -> str:
    return "MRR" if measure == "mrr" else measure.capitalize()


def _label(text: str) -> str:
    return f" {printable(text)}" if text else ""  # Matplotlib hides a label that starts with an underscore


def lines_against(rows: Sequence[Row], setting: str, others: Sequence[str]) -> dict[str, list[Row]]:
    """Return the rows of each line: those that agree in the `others`. A lone point beside longer lines is left out."""
    lines = defaultdict(list)
    for row in rows:
        if row.settings.get(setting) is not None:
            lines[tuple(row.settings.get(name) for name in others)].append(row)
    longer = {}
    for shared, line in lines.items():
        points = {row.settings[setting] for row in line}
        if len(points) > 1:
            longer[shared] = line
    if not longer:
        every_row = [row for line in lines.values() for row in line]
        longer = {(): every_row} if len(lines) > 1 else dict(lines)
        if len(lines) > 1:
            log.warning("The rows of the plot differ in more than %s: in %s too.", setting, ", ".join(others))
    elif left_out := sum(map(len, lines.values())) - sum(map(len, longer.values())):
        log.info("The plot leaves out %d of the rows, since no others differ from them in %s alone.", left_out, setting)
    if not longer:
        raise StokeError(f"--against {setting}: no run has a value for it.")
    values_of_each = [set(values) for values in zip(*longer, strict=True)]
    telling = [at for at, values in enumerate(values_of_each) if len(values) > 1]
    labels = [", ".join(f"{others[at]} {values[at]}" for at in telling) for values in longer]
    return dict(zip(labels, longer.values(), strict=True))


def plot_against(
    path: Path, lines: Mapping[str, list[Row]], baselines: Sequence[Row], setting: str, measure: str, split: str
) -> None:
    """Draw a measure against a setting. Each point is a mean over seeds, and its bar their standard deviation."""
    rows = [row for line in lines.values() for row in line]
    values: list[Any] = list(dict.fromkeys(row.settings[setting] for row in rows))
    are_numbers = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    place = {value: value if are_numbers else at for at, value in enumerate(values)}
    with _drawing(path, setting, f"{_title(measure)} on {split}") as axes:
        for label, line in lines.items():
            ordered = sorted(line, key=lambda row: place[row.settings[setting]])
            of_seeds = [per_query(row.ranks)[measure].mean(axis=1) for row in ordered]
            positions = [place[row.settings[setting]] for row in ordered]
            spreads = [figures.std(ddof=1) if len(figures) > 1 else np.nan for figures in of_seeds]
            legend = _label(max(line, key=lambda row: bool(row.caveat)).marked(label))
            means = [figures.mean() for figures in of_seeds]
            axes.errorbar(positions, means, spreads, marker="o", capsize=3, label=legend)
        for row, dashes in zip(baselines, ("--", ":", "-.", (0, (1, 4))), strict=False):
            axes.axhline(per_query(row.ranks)[measure].mean(), color="grey", linestyle=dashes, label=_label(row.name))
        if are_numbers and max(values) > _WIDE_RANGE * min(values) > 0:
            axes.set_xscale("log")
            axes.minorticks_off()
        axes.set_xticks(list(place.values()), [printable(str(value)) for value in values])


def curve_of(row: Row, measure: str) -> dict[float, list[float]]:
    """Return, for each epoch at which valid was ranked, the figure of each seed that got so far."""
    curve = defaultdict(list)
    for run in row.runs:
        for line in read_validations(run.folder):
            curve[line["step"] / run.steps_per_epoch].append(line[measure])
    return dict(sorted(curve.items()))


def plot_curves(path: Path, rows: Sequence[Row], measure: str) -> None:
    """Draw each row's measure on valid, by epoch.

    Each line is a mean over seeds, and its band runs from the lowest to the highest.
    """
    curves = {row.marked(row.name): curve for row in rows if (curve := curve_of(row, measure))}
    if not curves:
        raise StokeError("--curves needs runs whose log.jsonl has figures on valid, and there is none.")
    with _drawing(path, "Epoch", f"{_title(measure)} on valid") as axes:
        for name, curve in curves.items():
            epochs = list(curve)
            figures = curve.values()
            (line,) = axes.plot(epochs, [np.mean(of_epoch) for of_epoch in figures], marker=".", label=_label(name))
            lowest = list(map(min, figures))
            highest = list(map(max, figures))
            axes.fill_between(epochs, lowest, highest, color=line.get_color(), alpha=0.2, lw=0)
