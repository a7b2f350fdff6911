"""`Review`: what was unusual in the last period of a log."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import polars as pl

from stoke_apps.forecasting.outputs import Report
from stoke_apps.reviewing.result import work_out
from stoke_apps.reviewing.text import review_text
from stoke_common.files import PathLike
from stoke_read.sources import Input, locate


class Review(Report):
    """The last period, against the forecast made at its start. This is `stoke-review`, and it shows in a notebook.

    Args:
        events: A path; a Polars, pandas or Arrow table; or a list of these.
        last: How many steps to review.
        as_of: Where they end, if not with the data. A date alone means the end of that day.
        by: The groups to look at: "subject", "relation", "object", any column, several, or "total".
        amount: A column to sum, in place of counting rows.
        top: The most rows in each list. By default all that stand out, and 20 surprises.
        out: A .csv, .xlsx or .parquet file to write the lists to.
        html: A page to write.
        columns: The subject, relation, object and time, by header or by number from 1, as in "from,did,to,day".
        encoding: The encoding of the files' text.
        time_format: A pattern such as "%d/%m/%Y", or "unix", "excel" or "number"; or a list of several.
        granularity: The unit of a step, from "second" to "year"; for plain numbers, how many make a step.
        header: Whether the first row names the columns. None works it out.
        missing: Words that mean nothing, as in "NA,NULL". Their rows are left out.
        two_sided: Subject 1 is not object 1, as with users and items.
        intervals: For rows with a start and an end: "span" makes a fact for each step, "ends" one for each end.
        time_zone: Whose midnight parts the days: a zone such as "Europe/Berlin", or "as-written". By default UTC.
        sheet: Which sheet of a workbook, by name or by number from 1.
        separator: What parts the fields. None works it out.
        skip_lines: How many lines of notes stand above the table.

    Attributes:
        surges (polars.DataFrame): Groups with far more than expected, the most unusual first.
        silences (polars.DataFrame): Groups with far less.
        surprises (polars.DataFrame): The period's least plausible facts.
        backtest (polars.DataFrame): How many surges and silences each earlier period had.
        warnings (list[str]): All that were given.
    """

    def __init__(
        self,
        events: Input,
        *,
        last: int = 7,
        as_of: str | int | date | None = None,
        by: str | Sequence[str] = "subject",
        amount: str | None = None,
        top: int | None = None,
        out: PathLike | None = None,
        html: PathLike | None = None,
        columns: str | None = None,
        encoding: str = "utf-8",
        time_format: str | Sequence[str] | None = None,
        granularity: str | None = None,
        header: bool | None = None,
        missing: str | None = None,
        two_sided: bool | None = None,
        intervals: str | None = None,
        time_zone: str | None = None,
        sheet: str | int | None = None,
        separator: str | None = None,
        skip_lines: int | None = None,
    ) -> None:
        arguments, inputs = dict(locals()), locate(events)
        super().__init__(inputs, out, html)
        self._result = result = work_out(inputs, arguments)
        self.surges, self.silences, self.surprises = result.lists.values()
        self.backtest, self.warnings = pl.DataFrame(result.earlier), result.warnings
        self._write_all(out, html)

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self._result.as_json()

    def text(self, most_rows: int | None = None) -> str:
        """What the command prints, with at most `most_rows` of each list."""
        return review_text(self._result, most_rows)

    def __repr__(self) -> str:
        return self.text(most_rows=10)

    def _tables(self) -> dict[str, pl.DataFrame]:
        span = {end: pl.lit(time) for end, time in self._result.span.items()}
        return {name: frame.with_columns(**span) for name, frame in self._result.lists.items()}

    def _page(self) -> str:
        from stoke_apps.reviewing.page import render  # only a page pays for importing Jinja

        return render(self._result)
