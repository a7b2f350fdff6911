"""stoke-review"""

from typing import Any

import click

from stoke_apps.cli.reports import run_report
from stoke_apps.forecasting.flags import REVIEW
from stoke_common.commands import Command, with_flags


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@with_flags(REVIEW)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def main(files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Say what was unusual in the last period: who surged, who went quiet, and which facts were least plausible.

    \b
    stoke-review events.csv --last 7 --html review.html
    """
    from stoke_apps.reviewing.review import Review

    run_report("stoke-review", Review, files, as_json, options)


if __name__ == "__main__":
    main()
