"""`Forecast` and `forecast`: from a log of events to what is likely in the coming steps."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import polars as pl

from stoke_apps.forecasting.outputs import Report
from stoke_apps.forecasting.result import work_out
from stoke_apps.forecasting.text import forecast_text
from stoke_common.files import PathLike
from stoke_read.sources import Input, locate


class Forecast(Report):
    """What will happen, how many, and by when. This is `stoke-forecast`. It needs no training, and shows in a notebook.

    Args:
        events: A path; a Polars, pandas or Arrow table; or a list of these.
        ahead: How many steps to forecast. With several, in rising order, each row has a chance for each.
        each: "subject" or "object", for a list for every one.
        by: Count the rows of groups: "subject", "relation", "object", any column, several, or "total".
        amount: A column to sum, in place of counting rows.
        as_of: Forecast from this time, and say what happened. A date alone means the end of that day.
        subject: Keep to its facts.
        relation: Keep to its facts.
        object: Keep to its facts.
        new_only: List only facts that have never occurred.
        top: How many to list, and to backtest. By default 20 facts, 5 with `each`, and all groups.
        run: The folder of a trained forecast, in place of the built-in model.
        out: A .csv, .xlsx or .parquet file to write the list to.
        html: A report to write, with evidence and charts.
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
        events (polars.DataFrame | None): The list of facts. None with `by`.
        groups (polars.DataFrame | None): With `by`, a row for each group.
        backtest (polars.DataFrame): The figures of each earlier period.
        baselines (polars.DataFrame): Those of each simple rule, over all these periods.
        verdict (str): The backtest's finding, in words.
        clear_win (bool): Whether it leads the best simple rule by more than luck explains.
        warnings (list[str]): All that were given.
    """

    def __init__(
        self,
        events: Input,
        *,
        ahead: int | Sequence[int] | str = 7,
        each: str | None = None,
        by: str | Sequence[str] | None = None,
        amount: str | None = None,
        as_of: str | int | date | None = None,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        new_only: bool = False,
        top: int | None = None,
        run: PathLike | None = None,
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
        self._result = work_out(inputs, arguments)
        answer, figures = self._result.answer, self._result.answer.backtest.as_json()
        self.events = answer.frame if by is None else None
        self.groups = None if by is None else answer.frame
        self.backtest = pl.DataFrame(figures["periods"])
        self.baselines = pl.DataFrame([{"baseline": name, **own} for name, own in figures["baselines"].items()])
        self.verdict, self.clear_win = answer.backtest.verdict, answer.backtest.clear_win
        self.warnings = self._result.warnings
        self._write_all(out, html)

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self._result.as_json()

    def text(self, most_rows: int | None = None) -> str:
        """What the command prints, with at most `most_rows` of the list."""
        return forecast_text(self._result, most_rows)

    def __repr__(self) -> str:
        return self.text(most_rows=20)

    def _tables(self) -> dict[str, pl.DataFrame]:
        return {self._result.key: self._result.answer.frame}

    def _page(self) -> str:
        from stoke_apps.forecasting.pages.report import render  # only a page pays for importing Matplotlib

        return render(self._result)


def forecast(
    events: Input,
    *,
    ahead: int | Sequence[int] | str = 7,
    each: str | None = None,
    by: str | Sequence[str] | None = None,
    amount: str | None = None,
    as_of: str | int | date | None = None,
    subject: str | None = None,
    relation: str | None = None,
    object: str | None = None,
    new_only: bool = False,
    top: int | None = None,
    run: PathLike | None = None,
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
) -> pl.DataFrame:
    """The list of a `Forecast` alone: its `events` or, with `by`, its `groups`.

    The columns of a list of facts are `subject`, `relation`, `object`, `chance`, `new`, `from`, `to` and `expected`.

    Args:
        events: A path; a Polars, pandas or Arrow table; or a list of these.
        ahead: How many steps to forecast. With several, in rising order, each row has a chance for each.
        each: "subject" or "object", for a list for every one.
        by: Count the rows of groups: "subject", "relation", "object", any column, several, or "total".
        amount: A column to sum, in place of counting rows.
        as_of: Forecast from this time, and say what happened. A date alone means the end of that day.
        subject: Keep to its facts.
        relation: Keep to its facts.
        object: Keep to its facts.
        new_only: List only facts that have never occurred.
        top: How many to list, and to backtest. By default 20 facts, 5 with `each`, and all groups.
        run: The folder of a trained forecast, in place of the built-in model.
        out: A .csv, .xlsx or .parquet file to write the list to.
        html: A report to write, with evidence and charts.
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
    """
    found = Forecast(**locals())
    frame = found.groups if found.events is None else found.events
    assert frame is not None
    return frame
