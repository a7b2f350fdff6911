"""The keywords of `Forecast` and `Review`, which are the flags of `stoke-forecast` and `stoke-review`."""

import os
from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any, TypedDict

from stoke_common.keywords import Flag, flags_in
from stoke_read.flags import Reading

_Path = str | os.PathLike[str] | None
_COLUMNS = '"subject", "relation", "object", any other column or several; or "total"'


class _Shared(TypedDict, total=False):
    amount: Annotated[str | None, Flag("A column to sum, in place of counting rows.", metavar="COLUMN")]
    decimal: Annotated[
        str | None,
        Flag("The mark before an amount's decimals, where 1.200 could be read both ways.", choices=(".", ",")),
    ]
    empty_as_zero: Annotated[bool, Flag("Count a row without an amount as a row, with the amount 0.", False, bool)]
    keep_empty_object: Annotated[bool, Flag('Count a row without an object too. It gets "(none)".', False, bool)]
    out: Annotated[
        _Path, Flag("A .csv, .xlsx or .parquet file to write. The command then prints 20 rows.", metavar="FILE")
    ]
    html: Annotated[_Path, Flag("A page to write, with evidence and charts.", metavar="FILE")]


class _OfForecast(TypedDict, total=False):
    ahead: Annotated[
        int | Sequence[int] | str,
        Flag(
            "How many steps to forecast. With several, in rising order, a row has a chance for each.", 7, str, "N,..."
        ),
    ]
    each: Annotated[
        str | None, Flag("Give every subject, or every object, a list of its own.", choices=("subject", "object"))
    ]
    by: Annotated[str | Sequence[str] | None, Flag(f"Count the rows of groups: by {_COLUMNS}.", metavar="COLUMN,...")]
    as_of: Annotated[
        str | int | date | None,
        Flag("Forecast from this time, and say what happened. A date means the end of that day.", metavar="TIME"),
    ]
    subject: Annotated[str | None, Flag("Keep only the facts with this subject.", metavar="NAME")]
    relation: Annotated[str | None, Flag("Keep only the facts with this relation.", metavar="NAME")]
    object: Annotated[str | None, Flag("Keep only the facts with this object.", metavar="NAME")]
    new_only: Annotated[bool, Flag("List only facts that have never occurred.", False, bool)]
    top: Annotated[
        int | None,
        Flag("How many to list, and to backtest. By default 20 facts, 5 for each name, or all groups.", None, int, "K"),
    ]
    run: Annotated[
        _Path, Flag("A forecaster's run, or its exported model, whose probabilities a list reads too.", metavar="RUN")
    ]
    model: Annotated[Any, Flag("If the run is of a model of your own: its class.", metavar="MODULE:CLASS")]
    strategy: Annotated[Any, Flag("If the run's trees are your own: their function.", metavar="MODULE:NAME")]


class _OfReview(TypedDict, total=False):
    last: Annotated[int, Flag("How many steps to review.", 7, int, "N")]
    as_of: Annotated[
        str | int | date | None,
        Flag("Where they end, if not with the data. A date means the end of that day.", metavar="TIME"),
    ]
    by: Annotated[str | Sequence[str], Flag(f"The groups to look at: by {_COLUMNS}.", "subject", str, "COLUMN,...")]
    top: Annotated[
        int | None,
        Flag(
            "The most rows in each list. By default all that are significant, 10 more movers, and 20 surprises.",
            None,
            int,
            "K",
        ),
    ]


class ForecastKeywords(_OfForecast, _Shared, Reading, total=False):
    pass


class ReviewKeywords(_OfReview, _Shared, Reading, total=False):
    pass


FORECAST, REVIEW = flags_in(ForecastKeywords), flags_in(ReviewKeywords)
