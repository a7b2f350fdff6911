"""A review in words and plain columns, for a terminal."""

from stoke_apps.forecasting.text import aligned, group_name, head_of, number
from stoke_apps.reviewing.result import ReviewResult
from stoke_common.console import printable

TITLES = {
    "surges": "Surges: far more than expected",
    "silences": "Silences: far less than expected",
    "surprises": "Surprises: the least plausible facts",
}


def review_text(result: ReviewResult, most_rows: int | None) -> str:
    counted = result.events.amount or "rows"
    lines = ["What was unusual from {from} to {to}".format_map(result.span) + f", in {counted}", result.method]
    for name, frame in result.lists.items():
        rows, more = head_of(frame, most_rows)
        if name == "surprises":
            figures = [["plausibility", "time"], *([f"{row['plausibility']:.2f}", row["time"]] for row in rows)]
            names = [group_name(row, ("subject", "relation", "object")) for row in rows]
        else:
            figures = [["seen", "expected", "80% interval"]]
            for row in rows:
                seen, expected, low, high = (number(row[column]) for column in ("seen", "expected", "low", "high"))
                figures.append([seen, expected, f"{low} to {high}"])
            names = [group_name(row, result.grouping.names.columns) for row in rows]
        lines += ["", TITLES[name], *(aligned(figures, ["", *names]) if rows else ["None."]), *more]
    return "\n".join(map(printable, lines))
