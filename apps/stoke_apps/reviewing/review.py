"""`Review`: what was unusual in the last period of a log."""

from typing import Any

import polars as pl

from stoke_apps.forecasting.outputs import Report
from stoke_apps.options import ReviewOptions
from stoke_apps.reviewing.result import work_out
from stoke_apps.reviewing.text import review_text
from stoke_common.options import constructor_takes
from stoke_read.sources import locate


class Review(Report):
    """The last period, against the forecast made at its start. This is `stoke-review`, and it shows in a notebook.

    Attributes:
        surges (polars.DataFrame): Groups with far more than expected, the most unusual first.
        silences (polars.DataFrame): Groups with far less.
        movers (polars.DataFrame): The groups that were furthest from what was expected, either way, with a column that
            says which are `significant`. Those are the surges and the silences.
        surprises (polars.DataFrame): The period's least plausible facts.
        backtest (polars.DataFrame): How many surges and silences each earlier period had.
        warnings (list[str]): All that were given.
    """

    @constructor_takes(ReviewOptions)
    def __init__(self, options: ReviewOptions) -> None:
        source = locate(options.events)
        super().__init__(source, options.out, options.html)
        result = work_out(source, options)
        self._result = result
        self.surges = result.lists["surges"]
        self.silences = result.lists["silences"]
        self.movers = result.lists["movers"]
        self.surprises = result.lists["surprises"]
        self.backtest = pl.DataFrame(result.earlier)
        self.warnings = result.warnings
        self._write_all(options.out, options.html)

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return self._result.as_json()

    def text(self, most_rows: int | None = None) -> str:
        """Return what the command prints, with at most `most_rows` of each list."""
        return review_text(self._result, most_rows)

    def __repr__(self) -> str:
        return self.text(most_rows=10)

    def _tables(self) -> dict[str, pl.DataFrame]:
        span = {end: pl.lit(time) for end, time in self._result.span.items()}
        return {name: frame.with_columns(**span) for name, frame in self._result.lists.items()}

    def _page(self) -> str:
        from stoke_apps.reviewing.page import render  # only a page pays for importing Jinja

        return render(self._result)
