"""What stoke-forecast and stoke-review share."""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from stoke_common.commands import flags_given
from stoke_common.shell import command_line

if TYPE_CHECKING:
    from stoke_apps.forecasting.forecast import Forecast
    from stoke_apps.reviewing.review import Review

_HEAD = 20  # rows of a list that is written to a file


def run_report(
    name: str,
    make: Callable[..., "Forecast | Review"],
    files: tuple[str, ...],
    as_json: bool,
    options: Mapping[str, Any],
) -> None:
    from stoke_common.console import log
    from stoke_train.cli.text import as_arguments, check_outputs
    from stoke_train.runs.outputs import PAGE, TABLE
    from stoke_train.runtime.allocator import tune_allocator

    tune_allocator()
    check_outputs(out=TABLE, html=PAGE)
    report = make(files, **options)
    click.echo(json.dumps(report.as_json()) if as_json else report.text(_HEAD if options["out"] else None))
    if options["html"]:
        log.info("Next: open %s", command_line(options["html"]))
    else:
        flags = [*flags_given(options.keys() - {"out"}), "--html", "report.html"]
        log.info("Next: %s", command_line(name, *flags, *as_arguments(files)))
