"""A comparison as a table to read or to paste, in which names stay text."""

import re
from typing import Any

import polars as pl
from tabulate import tabulate

from stoke_apps.output.table_files import csv_parts
from stoke_common.console import printable
from stoke_train.evaluation.ranking import METRICS

_GUARD = "\0"  # no printable name has it
_STYLES = {"text": "simple", "markdown": "github", "latex": "latex_booktabs"}


def as_table(frame: pl.DataFrame, format: str) -> str:
    """Return the result of `compare` as text in this format."""
    if format == "csv":
        return "\n".join(map(printable, "".join(csv_parts(frame)).rstrip("\n").split("\n")))

    def text(value: str | int | None) -> str:
        shown = printable(str(value or ""))
        if format == "latex":  # after the row before it, LaTeX would read these as an argument
            return re.sub(r"^(?=[\[*])", _GUARD, shown)
        if format == "markdown":
            return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", shown)
        return shown

    settings = frame.columns[1 : frame.columns.index("seeds")]
    metrics = [name for name in frame.columns if name in METRICS]
    titles = ["MRR" if name == "mrr" else name.capitalize() for name in metrics]
    header = ["Run", *map(text, settings), "Seeds", *titles]
    if frame[f"{metrics[0]}_diff"].is_not_null().any():
        header += [f"{titles[0]} less the first", "95% interval"]
    rows = []
    for row in frame.to_dicts():
        names = [text(row[column]) for column in ("run", *settings)]
        cells = [*names, row["seeds"], *_cells(row, metrics)]
        rows.append(cells[: len(header)])
    table = tabulate(rows, header, _STYLES[format], disable_numparse=True, preserve_whitespace=True)
    if format == "latex":  # which would print a bare bar as a dash
        return table.replace("±", r"$\pm$").replace("|", r"\textbar{}").replace(_GUARD, "{}")
    return table


def _cells(row: dict[str, Any], metrics: list[str]) -> list[str]:
    """Return each metric with its spread, and then the gap in the first metric with its interval."""
    cells = []
    for metric in metrics:
        spread = row[f"{metric}_sd"]
        cells.append(f"{row[metric]:.4f}" + ("" if spread is None else f" ± {spread:.4f}"))
    gap, low, high = (row[f"{metrics[0]}_{part}"] for part in ("diff", "low", "high"))
    if gap is None:
        return [*cells, "", ""]
    return [*cells, f"{gap:+.4f}", f"{low:+.4f} to {high:+.4f}"]
