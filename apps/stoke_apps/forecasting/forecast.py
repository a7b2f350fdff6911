"""`Forecast` and `forecast`: from a log of events to what is likely in the coming steps."""

from typing import Any

import polars as pl

from stoke_apps.forecasting.backtest.verdicts import verdict
from stoke_apps.forecasting.outputs import Report
from stoke_apps.forecasting.result import work_out
from stoke_apps.forecasting.text import forecast_text
from stoke_apps.options import ForecastOptions
from stoke_common.options import constructor_takes, keywords_for, takes
from stoke_read.sources import locate


class Forecast(Report):
    """What will happen, how many, and by when. This is `stoke-forecast`. It needs no training, and shows in a notebook.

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

    @constructor_takes(ForecastOptions)
    def __init__(self, options: ForecastOptions) -> None:
        source = locate(options.events)
        super().__init__(source, options.out, options.html)
        self._result = work_out(source, options)
        answer = self._result.answer
        figures = self._result.answer.backtest.figures()
        self.events = answer.frame if options.by is None else None
        self.groups = None if options.by is None else answer.frame
        self.backtest = pl.DataFrame(figures["periods"])
        self.baselines = pl.DataFrame([{"baseline": name, **of_rule} for name, of_rule in figures["baselines"].items()])
        self.outcome: str = figures["outcome"]
        self.clear_win: bool = figures["clear_win"]
        self.verdict = verdict(answer.backtest)
        self.warnings = self._result.warnings
        self._write_all(options.out, options.html)

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return self._result.as_json()

    def text(self, most_rows: int | None = None) -> str:
        """Return what the command prints, with at most `most_rows` of the list."""
        return forecast_text(self._result, most_rows)

    def __repr__(self) -> str:
        return self.text(most_rows=20)

    def _tables(self) -> dict[str, pl.DataFrame]:
        return {self._result.key: self._result.answer.frame}

    def _page(self) -> str:
        from stoke_apps.forecasting.pages.report import render  # only a page pays for importing Matplotlib

        return render(self._result)


@takes(ForecastOptions)
def forecast(options: ForecastOptions) -> pl.DataFrame:
    """Return the list of a `Forecast` alone: its `events` or, with `by`, its `groups`.

    The columns of a list of facts are `subject`, `relation`, `object`, `chance`, `new`, `from`, `to` and `expected`.
    """
    whole = Forecast(**keywords_for(ForecastOptions, options))
    frame = whole.groups if whole.events is None else whole.events
    assert frame is not None
    return frame
