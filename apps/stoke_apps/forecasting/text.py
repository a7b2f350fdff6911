"""A forecast in words and plain columns, for a terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from stoke_apps.forecasting.answers import CountAnswer, ListAnswer
from stoke_apps.forecasting.backtest import verdicts
from stoke_apps.forecasting.backtest.backtest import Backtest
from stoke_apps.forecasting.backtest.trials import MANY_ROWS
from stoke_apps.forecasting.result import ForecastResult
from stoke_apps.forecasting.words import number, share
from stoke_common.console import counted, printable


def group_name(row: dict[str, Any], columns: Sequence[str]) -> str:
    return " | ".join(row[column] or "(none)" for column in columns) or "total"


def head_of(frame: pl.DataFrame, most_rows: int | None) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the rows to print, and a line about any others."""
    rows = frame.slice(0, most_rows).to_dicts()
    left_out = len(frame) - len(rows)
    return rows, [f"... and {left_out:,} more"] if left_out else []


def aligned(figures: Sequence[Sequence[str]], names: Sequence[str]) -> Iterator[str]:
    """Yield each row's figures to the right of their columns, and then its name."""
    widths = [max(map(len, column)) for column in zip(*figures, strict=True)]
    for row, name in zip(figures, names, strict=True):
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        yield "  ".join([*cells, name]).rstrip()


def forecast_text(result: ForecastResult, most_rows: int | None) -> str:
    answer = result.answer
    question = result.question
    rows, more = head_of(answer.frame, most_rows)
    if isinstance(answer, ListAnswer):
        title = "Chance of occurring"
        facts = (result.events.names(row["subject"], row["relation"], row["object"]) for row in rows)
        marks = ["  [new]" if row["new"] else "" for row in rows]
        names = [" | ".join(fact) + mark for fact, mark in zip(facts, marks, strict=True)]
    else:
        title = f"Expected {'rows' if question.amount is None else question.amount}"
        names = [group_name(row, answer.name_columns) for row in rows]
    columns = _columns(result, rows)
    figures = [list(cells) for cells in zip(*columns.values(), strict=True)]
    if len(columns) > 1:
        figures = [list(columns), *figures]
        names = ["", *names]
    lines = [f"{title} from {result.span['from']} to {result.span['to']}", *aligned(figures, names), *more]
    lines += filter(None, [outcome(result)])
    lines += _of_list(answer.backtest) if isinstance(answer, ListAnswer) else _of_counts(answer.backtest)
    verdict = verdicts.verdict(answer.backtest)
    lines = [verdict, "", *lines] if verdict.startswith(verdicts.DO_NOT_RELY) else [*lines, verdict]
    return "\n".join(map(printable, lines))


def _columns(result: ForecastResult, rows: list[dict[str, Any]]) -> dict[str, list[str]]:
    frame = result.answer.frame
    horizons = result.question.horizons
    of_what = " of a row" if "low" in frame else ""  # or it would pass for the chance of the figure beside it
    chances = {f"chance{of_what}": "chance"}
    if len(horizons) > 1:
        chances = {f"chance{of_what} in {steps}": f"chance_{steps}" for steps in horizons}
    columns = {title: [f"{min(row[name], 0.999):7.1%}" for row in rows] for title, name in chances.items()}
    if "low" in frame:
        columns["expected"] = [number(row["expected"]) for row in rows]
        columns["80% interval"] = [f"{number(row['low'])} to {number(row['high'])}" for row in rows]
    if "happened" in frame:
        columns["happened"] = [number(row["happened"]) for row in rows]
    return columns


def outcome(result: ForecastResult) -> str | None:
    """Return how a forecast --as-of some time turned out."""
    frame = result.answer.frame
    if not result.has_happened:
        return "The data ends too soon to say what happened." if "happened" in frame and len(frame) else None
    if isinstance(result.answer, CountAnswer) or "low" in frame:
        held = frame["happened"].is_between(frame["low"], frame["high"]).sum()
        happened = number(frame["happened"].to_numpy().sum().item())
        expected = number(frame["expected"].to_numpy().sum().item())
        intervals = counted(len(frame), "interval")
        return f"What happened came to {happened}, and {expected} was expected. {held:,} of {intervals} held it."
    came_true = (frame["happened"] > 0).sum()
    stated = float(frame["chance"].sum())
    return f"{came_true:,} of these {len(frame):,} came true, and their chances add up to {number(stated)}."


def _of_list(backtest: Backtest) -> list[str]:
    if not backtest.trials:
        return []
    return [
        "",
        f"Came true, of such a list in each of {backtest.period.earlier(len(backtest.trials))}",
        f"{share(backtest.came_true.mean()):>7}  the model, which stated {share(backtest.stated.mean())}",
        f"{share(backtest.best_scores.mean()):>7}  the best baseline ({backtest.best})",
    ]


def _of_counts(backtest: Backtest) -> list[str]:
    if not backtest.trials:
        return []
    errors = [[number(errors.mean() ** 0.5)] for errors in (backtest.scores, backtest.best_scores)]
    return [
        "",
        f"Typical error (root mean square), in {backtest.period.earlier(len(backtest.trials))}",
        *aligned(errors, ["the forecast", f"the best baseline ({backtest.best})"]),
        coverage(backtest),
    ]


def coverage(backtest: Backtest) -> str:
    if backtest.coverage is None:
        return f"The intervals held {backtest.coverage_of_all:.0%} of the time."
    return f"Where {MANY_ROWS} or more rows were expected, the intervals held {backtest.coverage:.0%} of the time."
