"""stoke-forecast"""

from typing import Any

import click

from stoke_apps.cli.reports import run_report
from stoke_apps.forecasting.flags import FORECAST
from stoke_common.commands import Command, with_flags


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@with_flags(FORECAST)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def main(files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Say what is likely to happen next, and how well that would have worked before. It needs no training.

    \b
    stoke-forecast events.csv --ahead 7 --html report.html
    stoke-forecast sales.csv --by department --amount price --out week.xlsx
    """
    from stoke_apps.forecasting.forecast import Forecast

    run_report("stoke-forecast", Forecast, files, as_json, options)


if __name__ == "__main__":
    main()
