"""stoke-compare"""

from typing import Any

import click

from stoke_common.commands import Command, flags_given, with_flags
from stoke_train.cli.options import filter_option
from stoke_train.config.settings import KEYWORDS


@click.command(cls=Command)
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--split", type=click.Choice(["valid", "test"]), default="test", show_default=True)
@filter_option
@click.option("--baselines", is_flag=True, help="Add a row for each untrained baseline.")
@click.option("--format", type=click.Choice(["text", "markdown", "csv", "latex"]), default="text", show_default=True)
@click.option(
    "--model", metavar="MODULE:CLASS", multiple=True, help="Your own, for each run that must be ranked again."
)
@click.option(
    "--columns", metavar="A,B", help="The settings and metrics to show.  [default: those that differ, and all]"
)
@click.option(
    "--by", metavar="GROUPS", help="Break the rows down: by subject_frequency, direction, relation and so on."
)
@click.option("--plot", metavar="FILE", help="Draw the measure --against a setting, as .png, .svg or .pdf.")
@click.option("--against", metavar="SETTING", help="The setting along the plot's other axis.")
@click.option("--curves", metavar="FILE", help="Draw the measure on valid after each epoch.")
@click.option(
    "--measure", type=click.Choice(["mrr", "hits@1", "hits@3", "hits@10"]), help="For the two figures.  [default: mrr]"
)
@with_flags(KEYWORDS, "eval_limit", "device")
def main(runs: tuple[str, ...], format: str, **options: Any) -> None:
    """Put runs in one table: mean and spread over seeds, the settings that differ, and each one's gap to the first.

    A RUN is a run's folder, the --out of `stoke-train --seeds` or `--config`, or a file from `stoke-eval --ranks`.
    """
    from stoke_apps.comparison.comparing import compare
    from stoke_apps.comparison.tables import as_table
    from stoke_common.console import log
    from stoke_train.cli.text import check_outputs
    from stoke_train.runs.outputs import FIGURE

    check_outputs(plot=FIGURE, curves=FIGURE)
    if options["measure"] and not (options["plot"] or options["curves"]):
        log.warning("--measure has no effect without --plot or --curves. --columns chooses the table's metrics.")
    found = compare(runs, **{name: value for name, value in options.items() if flags_given([name])})
    click.echo(as_table(found, format))
    trained = found.filter(~found["run"].str.ends_with(", untrained"))
    if len(found) > 1 and (trained["seeds"] == 1).any():
        log.info("Where a row has one seed, its interval leaves out how much training varies. --seeds adds that.")


if __name__ == "__main__":
    main()
