"""stoke-review"""

from typing import Any

import click

from stoke_apps.cli.reports import amount_option, files_argument, output_options, run_report
from stoke_common.commands import Command
from stoke_read.flags import input_options


@click.command(cls=Command)
@files_argument
@click.option("--last", default=7, show_default=True, metavar="N", help="How many steps to review.")
@click.option("--as-of", metavar="TIME", help="Where they end, if not with the data.")
@click.option(
    "--by",
    default="subject",
    show_default=True,
    metavar="COLUMN,...",
    help="The groups to look at: by subject, relation, object or any column; or total.",
)
@amount_option
@click.option("--top", type=int, metavar="K", help="The most rows in each list.  [default: all, and 20 surprises]")
@output_options
@input_options
def main(files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Say what was unusual in the last period: who surged, who went quiet, and which facts were least plausible.

    \b
    stoke-review events.csv --last 7 --html review.html
    """
    from stoke_apps.reviewing.review import Review

    run_report("stoke-review", Review, files, as_json, options)


if __name__ == "__main__":
    main()
