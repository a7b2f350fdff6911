"""The commands `stoke-forecast` and `stoke-review`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

import stoke_train
from stoke_apps.options import ForecastOptions, ReviewOptions
from stoke_common.commands import as_arguments, command_with, flags_given
from stoke_common.console import log
from stoke_common.options import flag, keywords_for
from stoke_common.shell import command_line
from stoke_read.options import USUAL_FLAGS
from stoke_train.runtime.allocator import tune_allocator

if TYPE_CHECKING:
    from stoke_apps.forecasting.forecast import Forecast
    from stoke_apps.reviewing.review import Review

_HEAD = 20  # rows of a list that is written to a file


@dataclass(frozen=True, kw_only=True)
class _Printing:
    json: bool = flag(False, "Print JSON.")


@dataclass(frozen=True, kw_only=True)
class ForecastCommand(ForecastOptions, _Printing):
    pass


@dataclass(frozen=True, kw_only=True)
class ReviewCommand(ReviewOptions, _Printing):
    pass


@command_with(ForecastCommand, first=USUAL_FLAGS)
def forecast(options: ForecastCommand) -> None:
    """Say what is likely to happen next, and how well that would have worked before. It needs no training.

    \b
    stoke-forecast events.csv --ahead 7 --html report.html
    stoke-forecast sales.csv --by department --amount price --out week.xlsx
    """
    _report("stoke-forecast", stoke_train.Forecast, keywords_for(ForecastOptions, options), options.json)


@command_with(ReviewCommand, first=USUAL_FLAGS)
def review(options: ReviewCommand) -> None:
    """Say what was unusual in the last period: who surged, who went quiet, and which facts were least plausible.

    \b
    stoke-review events.csv --last 7 --html review.html
    """
    _report("stoke-review", stoke_train.Review, keywords_for(ReviewOptions, options), options.json)


def _report(command: str, make: Callable[..., "Forecast | Review"], keywords: dict[str, Any], as_json: bool) -> None:
    from stoke_train.cli.text import check_outputs
    from stoke_train.runs.outputs import PAGE, TABLE

    tune_allocator()
    check_outputs(out=TABLE, html=PAGE)
    report = make(**keywords)
    most_rows = _HEAD if keywords["out"] else None
    click.echo(json.dumps(report.as_json()) if as_json else report.text(most_rows))
    if keywords["html"]:
        log.info("Next: open %s", command_line(keywords["html"]))
    else:
        flags = [*flags_given(keywords.keys() - {"out"}), "--html", "report.html"]
        log.info("Next: %s", command_line(command, *flags, *as_arguments(keywords["events"])))
