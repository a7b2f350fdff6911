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
    """Of the result of `compare`."""
    if format == "csv":
        return "\n".join(map(printable, "".join(csv_parts(frame)).rstrip("\n").split("\n")))

    def text(value: str | None) -> str:
        shown = printable(value or "")
        if format == "latex":  # after the row before it, LaTeX would read these as an argument
            return re.sub(r"^(?=[\[*])", _GUARD, shown)
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", shown) if format == "markdown" else shown

    settings = frame.columns[1 : frame.columns.index("seeds")]
    header = ["Run", *map(text, settings), "Seeds", "MRR", "Hits@1", "Hits@3", "Hits@10"]
    if len(frame) > 1:
        header += ["MRR less the first", "95% interval"]
    rows = [
        [*(text(row[name]) for name in ("run", *settings)), row["seeds"], *_cells(row)][: len(header)]
        for row in frame.to_dicts()
    ]
    table = tabulate(rows, header, _STYLES[format], disable_numparse=True, preserve_whitespace=True)
    if format == "latex":  # which would print a bare bar as a dash
        return table.replace("±", r"$\pm$").replace("|", r"\textbar{}").replace(_GUARD, "{}")
    return table


def _cells(row: dict[str, Any]) -> list[str]:
    spreads = (row[f"{metric}_sd"] for metric in METRICS)
    cells = [f"{row[m]:.4f}" + ("" if sd is None else f" ± {sd:.4f}") for m, sd in zip(METRICS, spreads, strict=True)]
    if row["mrr_diff"] is None:
        return [*cells, "", ""]
    return [*cells, f"{row['mrr_diff']:+.4f}", f"{row['mrr_low']:+.4f} to {row['mrr_high']:+.4f}"]
