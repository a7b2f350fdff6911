"""stoke-forecast"""

from typing import Any

import click

from stoke_apps.cli.reports import amount_option, files_argument, output_options, run_report
from stoke_common.commands import Command
from stoke_read.flags import input_options


@click.command(cls=Command)
@files_argument
@click.option("--ahead", default="7", show_default=True, metavar="N,...", help="How many steps to forecast.")
@click.option("--each", type=click.Choice(["subject", "object"]), help="Give every one a list of its own.")
@click.option("--by", metavar="COLUMN,...", help="Count rows by subject, relation, object or any column; or total.")
@amount_option
@click.option("--as-of", metavar="TIME", help="Forecast from then, and say what happened.")
@click.option("--subject", metavar="NAME", help="Keep to its facts.")
@click.option("--relation", metavar="NAME", help="Keep to its facts.")
@click.option("--object", metavar="NAME", help="Keep to its facts.")
@click.option("--new-only", is_flag=True, help="List only facts that have never occurred.")
@click.option("--top", type=int, metavar="K", help="How many to list.  [default: 20; 5 with --each; all with --by]")
@click.option("--run", metavar="RUN", help="A trained forecast, in place of the built-in model.")
@output_options
@input_options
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
