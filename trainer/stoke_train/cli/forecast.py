"""stoke-forecast"""

import json
import shlex
from typing import TYPE_CHECKING, Any

import click

from stoke_common.commands import Command, flags_given
from stoke_prep.flags import input_options

if TYPE_CHECKING:
    from stoke_train.forecasting.result import EventForecast


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--ahead", default=7, show_default=True, metavar="N", help="How many steps after the data's last.")
@click.option("--subject", metavar="NAME", help="List only its facts.")
@click.option("--relation", metavar="NAME", help="List only its facts.")
@click.option("--object", metavar="NAME", help="List only its facts.")
@click.option("--new-only", is_flag=True, help="List only facts that have never occurred.")
@click.option("--top", default=20, show_default=True, metavar="K", help="How many to list, and to backtest.")
@click.option("--run", metavar="RUN", help="A trained forecast, in place of the built-in model.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--out", metavar="FILE", help="Write the list as .csv or .parquet.")
@click.option("--html", metavar="FILE", help="Write a report, with evidence and charts.")
@input_options
def main(files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Say what is likely to happen next, and how well that would have worked before. It needs no training.

    \b
    stoke-forecast events.csv --ahead 7 --html report.html
    """
    from stoke_common.console import command, log, printable
    from stoke_prep.inputs.options import ReadOptions
    from stoke_train.cli.text import as_arguments, check_named_output, command_line
    from stoke_train.forecasting.forecast import forecast_events

    with command():
        check_named_output("--out", options["out"], (".csv", ".parquet"))
        check_named_output("--html", options["html"], (".html", ".htm"))
        narrowed = {role: options[role] for role in ("subject", "relation", "object")}
        others = {name: options[name] for name in ("ahead", "new_only", "top", "run", "out", "html")}
        forecast = forecast_events(files, ReadOptions.among(options), narrowed, **others)
        click.echo(json.dumps(forecast.as_json()) if as_json else "\n".join(map(printable, _lines(forecast))))
        if options["html"]:
            log.info("Next: open %s", printable(shlex.quote(options["html"])))
        else:
            flags = [*flags_given(options.keys() - {"out"}), "--html", "report.html"]
            log.info("Next: %s", command_line("stoke-forecast", *flags, *as_arguments(files)))


def _lines(forecast: "EventForecast") -> list[str]:
    lines, backtest = ["Chance of occurring from {from} to {to}".format_map(forecast.span)], forecast.backtest
    for event in forecast.events.to_dicts():
        line = "{:7.1%}  {subject} | {relation} | {object}".format(min(event["chance"], 0.999), **event)
        lines.append(f"{line}  [new]" if event["new"] else line)
    if backtest.trials:
        lines += [
            "",
            f"Came true, of such a list in each of {len(backtest.trials)} earlier periods",
            f"{backtest.came_true.mean():7.1%}  the model, which stated {backtest.stated.mean():.1%}",
            f"{backtest.baselines[backtest.best].mean():7.1%}  the best baseline ({backtest.best})",
        ]
    return [*lines, backtest.verdict]


if __name__ == "__main__":
    main()
