"""Flags made from the fields of the settings, and help that lists them in groups."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from stoke_common.commands import Command
from stoke_train.config.flags import flags_of
from stoke_train.config.settings import FILTERS, GROUPS

_Command = TypeVar("_Command", bound=Callable[..., Any])

filter_option = click.option(
    "--filter",
    type=click.Choice(FILTERS),
    default="time",
    show_default=True,
    help="Other true answers to leave out: those of the query's time, of any time, or none.",
)


def run_option(*, required: bool) -> Callable[[_Command], _Command]:
    return click.option("--run", required=required, metavar="RUN", help="The folder that stoke-train wrote.")


class GroupedCommand(Command):
    FIRST = ("shards", "preset", "out", "resume", "epochs", "seeds", "config")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        left = {str(parameter.name): parameter.get_help_record(ctx) for parameter in self.get_params(ctx)}
        sections: dict[str, Iterable[str]] = {"What most runs need": self.FIRST}
        sections |= {str(group.__doc__): flags_of(group) for group in GROUPS} | {"Other": tuple(left)}
        for heading, names in sections.items():
            if rows := [row for name in names if (row := left.pop(name, None))]:
                with formatter.section(heading):
                    formatter.write_dl(rows)
