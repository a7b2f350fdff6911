"""What stoke-forecast and stoke-review share."""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import click

from stoke_common.commands import flags_given
from stoke_common.shell import command_line

if TYPE_CHECKING:
    from stoke_apps.forecasting.forecast import Forecast
    from stoke_apps.reviewing.review import Review

_Command = TypeVar("_Command", bound=Callable[..., Any])
_HEAD = 20  # rows of a list that is written to a file

files_argument = click.argument("files", nargs=-1, required=True, metavar="FILE...")
amount_option = click.option("--amount", metavar="COLUMN", help="Sum this column, in place of counting rows.")


def output_options(command: _Command) -> _Command:
    command = click.option("--html", metavar="FILE", help="Write a page, with evidence and charts.")(command)
    command = click.option("--out", metavar="FILE", help="Write a .csv, .xlsx or .parquet file, and print the head.")(
        command
    )
    return click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command)


def run_report(
    name: str,
    make: Callable[..., "Forecast | Review"],
    files: tuple[str, ...],
    as_json: bool,
    options: Mapping[str, Any],
) -> None:
    from stoke_common.console import command, log
    from stoke_train.cli.text import as_arguments, check_named_output
    from stoke_train.runs.outputs import PAGE, TABLE

    with command():
        check_named_output("--out", options["out"], TABLE)
        check_named_output("--html", options["html"], PAGE)
        report = make(files, **options)
        click.echo(json.dumps(report.as_json()) if as_json else report.text(_HEAD if options["out"] else None))
        if options["html"]:
            log.info("Next: open %s", command_line(options["html"]))
        else:
            flags = [*flags_given(options.keys() - {"out"}), "--html", "report.html"]
            log.info("Next: %s", command_line(name, *flags, *as_arguments(files)))
