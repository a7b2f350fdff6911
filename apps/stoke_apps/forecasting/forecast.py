"""`Forecast` and `forecast`: from a log of events to what is likely in the coming steps."""

from typing import Any, Unpack

import polars as pl

from stoke_apps.forecasting.backtest.verdicts import verdict
from stoke_apps.forecasting.flags import FORECAST, ForecastKeywords
from stoke_apps.forecasting.outputs import Report
from stoke_apps.forecasting.result import work_out
from stoke_apps.forecasting.text import forecast_text
from stoke_common.keywords import spelled_out
from stoke_read.sources import Input, locate


@spelled_out(FORECAST)
class Forecast(Report):
    """What will happen, how many, and by when. This is `stoke-forecast`. It needs no training, and shows in a notebook.

    Args:
        events: A path; a Polars, pandas or Arrow table; or a list of these.

    Attributes:
        events (polars.DataFrame | None): The list of facts. None with `by`.
        groups (polars.DataFrame | None): With `by`, a row for each group.
        backtest (polars.DataFrame): The figures of each earlier period.
        baselines (polars.DataFrame): Those of each simple rule, over all these periods.
        outcome (str): How it did against the best simple rule: "better", "ahead" (but not significantly), "no_better"
            or "worse"; "too_short" or "too_few_hits", where the backtest cannot tell; or "unreliable", where its
            intervals seldom held or the log has fallen silent.
        clear_win (bool): Whether the outcome is "better".
        verdict (str): The outcome in words.
        warnings (list[str]): All that were given.
    """

    def __init__(self, events: Input, **keywords: Unpack[ForecastKeywords]) -> None:
        source, out, html = locate(events), keywords["out"], keywords["html"]
        super().__init__(source, out, html)
        self._result = work_out(source, keywords)
        answer, figures = self._result.answer, self._result.answer.backtest.figures()
        self.events = answer.frame if keywords["by"] is None else None
        self.groups = None if keywords["by"] is None else answer.frame
        self.backtest = pl.DataFrame(figures["periods"])
        self.baselines = pl.DataFrame([{"baseline": name, **own} for name, own in figures["baselines"].items()])
        self.outcome: str = figures["outcome"]
        self.clear_win: bool = figures["clear_win"]
        self.verdict = verdict(answer.backtest)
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


@spelled_out(FORECAST)
def forecast(events: Input, **keywords: Unpack[ForecastKeywords]) -> pl.DataFrame:
    """The list of a `Forecast` alone: its `events` or, with `by`, its `groups`.

    The columns of a list of facts are `subject`, `relation`, `object`, `chance`, `new`, `from`, `to` and `expected`.

    Args:
        events: A path; a Polars, pandas or Arrow table; or a list of these.
    """
    found = Forecast(events, **keywords)
    frame = found.groups if found.events is None else found.events
    assert frame is not None
    return frame
