"""A review in words and plain columns, for a terminal. The page has the same words."""

from stoke_apps.forecasting.text import aligned, group_name, number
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
_RAREST = 1e-6


def how_often(p: float) -> str:
    """A p-value, to one or two figures."""
    if p < _RAREST:
        return f"less than once in {1 / _RAREST:,.0f} periods"
    return "in most periods" if p > 0.5 else f"about once in {float(f'{1 / p:.{1 if p > 0.1 else 2}g}'):,.0f} periods"


def review_text(result: ReviewResult, most_rows: int | None) -> str:
    counted = result.events.amount or "rows"
    lines = ["What was unusual from {from} to {to}".format_map(result.span) + f", in {counted}", result.method]
    for name, frame in result.lists.items():
        rows = frame.slice(0, most_rows).to_dicts()
        if name == "surprises":
            figures = [["plausibility", "time"], *([f"{row['plausibility']:.2f}", row["time"]] for row in rows)]
            names = [" | ".join(result.events.names(row["subject"], row["relation"], row["object"])) for row in rows]
        else:
            figures = [["seen", "expected", "80% interval", "chance alone would do this"]]
            for row in rows:
                seen, expected, low, high = (number(row[column]) for column in ("seen", "expected", "low", "high"))
                figures.append([seen, expected, f"{low} to {high}", how_often(row["p"])])
            columns = result.grouping.names.columns
            names = [group_name(row, columns) + "  [significant]" * row.get("significant", False) for row in rows]
        empty = NONE if name in ("surges", "silences") else "None."
        lines += ["", TITLES[name], *(aligned(figures, ["", *names]) if rows else [empty])]
        lines += filter(None, [result.left_out(name, len(rows))])
    return "\n".join(map(printable, lines))
