"""stoke-audit"""

import json
from typing import Any

import click

from stoke_common.commands import Command, flags_given, with_flags
from stoke_common.shell import command_line
from stoke_read.flags import READING
from stoke_train.cli.options import model_option, run_option, strategy_option
from stoke_train.config.settings import DEVICES

_SHOWN = 20


@click.command(cls=Command)
@click.argument("events", nargs=-1, metavar="[EVENTS_FILE]...")
@run_option(required=False, help="The folder that stoke-train wrote; or, for a file of events, an exported model.")
@click.option(
    "--facts", metavar="FILE", multiple=True, help="Judge these, in the light of the others; can be repeated."
)
@click.option("--unrecorded", is_flag=True, help="List likely facts that the context lacks, likeliest first.")
@click.option("--subject", metavar="NAME", help="List only its facts.")
@click.option("--context", type=click.Choice(["all", "train"]), default="all", show_default=True, help="Facts to use.")
@click.option("--top", type=int, metavar="K", help=f"How many to list.  [default: print {_SHOWN}, and write all]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--out", metavar="FILE", help="Write the list as .csv, .xlsx or .parquet.")
@model_option
@strategy_option
@with_flags(READING)
@click.option("--device", type=click.Choice(DEVICES), default="auto", show_default=True)
def main(events: tuple[str, ...], run: str | None, facts: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """List the facts that look wrong, least plausible first. Each is judged with itself taken out of the context.

    \b
    stoke-audit events.csv
    stoke-audit --run RUN --out suspects.csv
    stoke-audit --run RUN --unrecorded --subject China
    """
    if not (events or run or facts):
        raise click.UsageError("Give a file of events, or --run.")
    from stoke_apps.auditing.auditing import audit
    from stoke_common.console import log, printable, spelled
    from stoke_common.intervals import span_in_words
    from stoke_train.cli.text import check_outputs, question_words
    from stoke_train.runs.folder import Run
    from stoke_train.runs.outputs import TABLE
    from stoke_train.runtime.allocator import tune_allocator

    tune_allocator()
    check_outputs(out=TABLE)
    for name in () if facts or events else READING:
        if words := flags_given([name]):
            log.warning("%s has no effect: it describes the files of --facts.", words[0])
    rows = audit(run, events=events or None, facts=facts or None, **options)
    shown = (rows if options["top"] else rows.head(_SHOWN)).to_dicts()
    if as_json:
        click.echo(json.dumps(shown))
    else:
        for row in shown:
            when = span_in_words(row["time"], row.get("end", row["time"]))
            line = "{plausibility:7.2f}  {when}  {subject} | {relation} | {object}".format(when=when, **row)
            if row.get("held_out"):
                line += "  [held out]"
            if row.get("similar_name"):
                line += f"  [nearly: {row['similar_name']}]"
            click.echo(printable(line))
    if len(shown) < len(rows) and not options["out"]:
        log.info("These are the first %d of %s. --top lists more, and --out writes all.", _SHOWN, f"{len(rows):,}")
    if options["out"]:
        log.info("Next: open %s", command_line(options["out"]))
    elif shown and not facts and shown[0]["time"] != "unknown":
        question = [spelled(shown[0]["subject"]), shown[0]["relation"], "?", shown[0]["time"]]
        words = flags_given(["run", "context", "model", "strategy", "device", *(READING if events else ())])
        words += [word for file in events for word in ("--facts", file)]
        words += question_words(options if events else Run(run or "").manifest.options, question)
        log.info("Next: %s", command_line("stoke-predict", "--explain", *words))


if __name__ == "__main__":
    main()
