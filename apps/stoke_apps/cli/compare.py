"""The command `stoke-compare`."""

from dataclasses import dataclass

import click

import stoke_train
from stoke_apps.options import CompareOptions
from stoke_common.commands import command_with, is_given
from stoke_common.console import log
from stoke_common.options import flag, keywords_for


@dataclass(frozen=True, kw_only=True)
class CompareCommand(CompareOptions):
    format: str = flag("text", "How to print the table.", choices=("text", "markdown", "csv", "latex"))


@command_with(CompareCommand)
def main(options: CompareCommand) -> None:
    """Put runs in one table: mean and spread over seeds, the settings that differ, and each one's gap to the first.

    A RUN is a run's folder, the --out of `stoke-train --seeds` or `--config`, or a file from `stoke-eval --ranks`.
    """
    from stoke_apps.comparison.tables import as_table
    from stoke_train.cli.text import check_outputs
    from stoke_train.runs.outputs import FIGURE

    check_outputs(plot=FIGURE, curves=FIGURE)
    if is_given("measure") and not (options.plot or options.curves):
        log.warning("--measure has no effect without --plot or --curves. --columns chooses the table's metrics.")
    table = stoke_train.compare(**keywords_for(CompareOptions, options))
    click.echo(as_table(table, options.format))
    trained = table.filter(~table["run"].str.ends_with(", untrained"))
    if len(table) > 1 and (trained["seeds"] == 1).any():
        log.info("Where a row has one seed, its interval leaves out how much training varies. --seeds adds that.")


if __name__ == "__main__":
    main()
