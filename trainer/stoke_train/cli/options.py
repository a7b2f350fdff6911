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


model_option = click.option(
    "--model", metavar="MODULE:CLASS", help="If the run is of a model of your own: its class, as it was trained."
)
strategy_option = click.option(
    "--strategy", metavar="MODULE:NAME", help="If the run's trees are your own: the function that chose them."
)


def run_option(*, required: bool, help: str = "The folder that stoke-train wrote.") -> Callable[[_Command], _Command]:
    return click.option("--run", required=required, metavar="RUN", help=help)


class GroupedCommand(Command):
    FIRST = ("shards", "preset", "out", "resume", "epochs", "seeds", "config", "model", "model_arg")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        left = {str(parameter.name): parameter.get_help_record(ctx) for parameter in self.get_params(ctx)}
        sections: dict[str, Iterable[str]] = {"What most runs need": self.FIRST}
        sections |= {str(group.__doc__): flags_of(group) for group in GROUPS} | {"Other": tuple(left)}
        for heading, names in sections.items():
            if rows := [row for name in names if (row := left.pop(name, None))]:
                with formatter.section(heading):
                    formatter.write_dl(rows)
