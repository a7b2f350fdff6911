"""A review in words and plain columns, for a terminal. The page has the same words."""

from typing import Any

from stoke_apps.forecasting.text import aligned, group_name
from stoke_apps.forecasting.words import PeriodName, number
from stoke_apps.reviewing.result import ReviewResult
from stoke_common.console import printable

TITLES = {
    "surges": "Surges: far more than expected",
    "silences": "Silences: far less than expected",
    "movers": "The largest movers, significant or not",
    "surprises": "Surprises: the least plausible facts",
}
NONE = (
    "None. That does not rule out a real change: one that is small, or in a history that is erratic anyway, can pass "
    "for chance."
)


def beside_its_past(row: dict[str, Any], period: PeriodName) -> str:
    """Say what a reader can count in the group's timeline."""
    compared = row["compared_periods"]
    as_extreme = row["as_extreme"]
    if not compared:
        return "new"
    rose = row["seen"] > row["expected"]
    high_or_low = "high" if rose else "low"
    higher_or_lower = "higher" if rose else "lower"
    if compared == 1:
        return f"{'not ' if as_extreme else ''}{higher_or_lower} than the {period.singular} before"
    if not as_extreme:
        return f"{higher_or_lower} than in any of its last {period.counted(compared)}"
    return f"as {high_or_low} in {as_extreme} of its last {period.counted(compared)}"


def _nearly(similar_name: str | None) -> str:
    return f"  [nearly: {similar_name}]" if similar_name else ""


def review_text(result: ReviewResult, most_rows: int | None) -> str:
    counted = result.events.amount or "rows"
    lines = ["What was unusual from {from} to {to}".format_map(result.span) + f", in {counted}", result.method]
    for name, frame in result.lists.items():
        rows = frame.slice(0, most_rows).to_dicts()
        if name == "surprises":
            figures = [["plausibility", "time"], *([f"{row['plausibility']:.2f}", row["time"]] for row in rows)]
            names = [" | ".join(result.events.names(row["subject"], row["relation"], row["object"])) for row in rows]
            names = [name + _nearly(row["similar_name"]) for name, row in zip(names, rows, strict=True)]
        else:
            figures = [["seen", "expected", "80% interval", "beside its own past"]]
            for row in rows:
                seen, expected, low, high = (number(row[column]) for column in ("seen", "expected", "low", "high"))
                figures.append([seen, expected, f"{low} to {high}", beside_its_past(row, result.events.period)])
            columns = result.grouping.names.columns
            marks = ["  [significant]" if row.get("significant") else "" for row in rows]
            names = [group_name(row, columns) + mark for row, mark in zip(rows, marks, strict=True)]
        empty = NONE if name in ("surges", "silences") else "None."
        lines += ["", TITLES[name], *(aligned(figures, ["", *names]) if rows else [empty])]
        lines += filter(None, [result.left_out(name, len(rows))])
    return "\n".join(map(printable, lines))
