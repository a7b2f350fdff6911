"""The command `stoke-audit`."""

import json
from dataclasses import dataclass
from typing import Any

import click

import stoke_train
from stoke_apps.options import AuditOptions
from stoke_common.commands import command_with, flags_given
from stoke_common.console import log, printable, spelled
from stoke_common.options import flag, keywords_for
from stoke_common.shell import command_line
from stoke_read.options import READING, USUAL_FLAGS
from stoke_train.runtime.allocator import tune_allocator

_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class AuditCommand(AuditOptions):
    json: bool = flag(False, "Print JSON.")


@command_with(AuditCommand, first=USUAL_FLAGS)
def main(options: AuditCommand) -> None:
    """List the facts that look wrong, least plausible first. Each is judged with itself taken out of the context.

    \b
    stoke-audit events.csv
    stoke-audit --run RUN --out suspects.csv
    stoke-audit --run RUN --unrecorded --subject China
    """
    if not (options.events or options.run or options.facts):
        raise click.UsageError("Give a file of events, or --run.")
    from stoke_train.cli.text import check_outputs
    from stoke_train.runs.outputs import TABLE

    tune_allocator()
    check_outputs(out=TABLE)
    if not (options.facts or options.events):
        for words in filter(None, (flags_given([name]) for name in READING)):
            log.warning("%s has no effect: it describes the files of --facts.", words[0])
    rows = stoke_train.audit(**keywords_for(AuditOptions, options))
    shown = (rows if options.top else rows.head(_SHOWN)).to_dicts()
    if options.json:
        click.echo(json.dumps(shown))
    else:
        for row in shown:
            click.echo(printable(_line(row)))
    if options.out:
        log.info("Next: open %s", command_line(options.out))
        return
    if len(shown) < len(rows):
        log.info("These are the first %d of %s. --top lists more, and --out writes all.", _SHOWN, f"{len(rows):,}")
    if shown and not options.facts and shown[0]["time"] != "unknown":
        log.info("Next: %s", _asking_about(shown[0], options))


def _line(row: dict[str, Any]) -> str:
    from stoke_common.intervals import span_in_words

    when = span_in_words(row["time"], row.get("end", row["time"]))
    line = "{plausibility:7.2f}  {when}  {subject} | {relation} | {object}".format(when=when, **row)
    if row.get("held_out"):
        line += "  [held out]"
    if row.get("similar_name"):
        line += f"  [nearly: {row['similar_name']}]"
    return line


def _asking_about(row: dict[str, Any], options: AuditCommand) -> str:
    """Return the command that asks what the object of a fact should have been."""
    from stoke_train.cli.text import question_words
    from stoke_train.runs.folder import Run

    keywords = keywords_for(AuditOptions, options)
    question = [spelled(row["subject"]), row["relation"], "?", row["time"]]
    words = flags_given(["run", "context", "model", "strategy", "device"])
    if options.events:
        words += flags_given(READING)
        words += [word for file in keywords["events"] for word in ("--facts", file)]
        words += question_words(keywords, question)
    else:
        words += question_words(Run(keywords["run"]).manifest.options, question)
    return command_line("stoke-predict", "--explain", *words)


if __name__ == "__main__":
    main()
