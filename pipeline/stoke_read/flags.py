"""The flags that describe an input, for every command that reads one. They fill an `inputs.options.ReadOptions`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., Any])

_OPTIONS = {
    "columns": click.option(
        "--columns", metavar="S,R,O,T", help="The columns, by header or by number from 1; S,O,T for no relation."
    ),
    "header": click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    "encoding": click.option("--encoding", default="utf-8", show_default=True, help="The encoding of the files' text."),
    "sheet": click.option("--sheet", metavar="NAME", help="Which sheet of a workbook, by name or by number."),
    "separator": click.option("--separator", metavar="TEXT", help='What parts the fields, such as "::" or tab.'),
    "skip_lines": click.option("--skip-lines", type=int, metavar="N", help="Pass over notes above the table."),
    "time_format": click.option(
        "--time-format",
        multiple=True,
        help="A pattern such as %d/%m/%Y, or unix, excel or number. Repeat it for several.",
    ),
    "time_zone": click.option(
        "--time-zone",
        metavar="ZONE",
        help="Whose midnight parts the days: Europe/Berlin, +05:30 or as-written.  [default: UTC]",
    ),
    "granularity": click.option(
        "--granularity", help="second, minute, hour, day, week, month or year; for plain numbers, a number."
    ),
    "missing": click.option("--missing", metavar="NA,NULL", help="Words that mean nothing. Their rows are left out."),
    "two_sided": click.option("--two-sided", is_flag=True, help="Subject 1 is not object 1, as with users and items."),
    "intervals": click.option(
        "--intervals",
        type=click.Choice(["span", "ends"]),
        help="Rows have a start and an end: make a fact for each step, or an event for each end.",
    ),
}
INPUT_FLAGS = tuple(_OPTIONS)


def input_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS.values()):
        command = option(command)
    return command
