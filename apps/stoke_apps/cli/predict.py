"""stoke-predict"""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stoke_common.commands import Command, flags_given, with_flags
from stoke_common.own_code import is_importable_name
from stoke_common.shell import command_line
from stoke_common.task import Task
from stoke_read.flags import READING
from stoke_train.cli.options import run_option, strategy_option
from stoke_train.config.settings import DEVICES

if TYPE_CHECKING:
    from stoke_apps.prediction.explanation import Answer, Evidence
    from stoke_apps.prediction.paths import Link

SOME_QUESTIONS_FAILED = 3  # as an exit code. 1 is for a mistake that stopped the work, and 2 for one in the flags.


@click.command(cls=Command)
@run_option(required=False)
@click.option("--facts", metavar="FILE", multiple=True, help="In place of a run: your events. They need no training.")
@click.option(
    "--model",
    metavar="FOLDER|CLASS",
    help="For --facts: an exported model, or its name on the hub. For a run of your own model: its class.",
)
@strategy_option
@click.argument("question", nargs=-1, metavar="SUBJECT RELATION OBJECT TIME")
@click.option("--top", default=10, show_default=True, help="Answers to each question.")
@click.option("--context", type=click.Choice(["all", "train"]), default="all", show_default=True, help="Facts to use.")
@click.option("--add-facts", metavar="FILE", multiple=True, help="More facts to use; can be repeated.")
@click.option("--candidate", metavar="NAME", multiple=True, help="Choose among these alone; repeat it for each.")
@click.option("--candidates", metavar="FILE", help="The same, with a name on each line.")
@click.option("--hide-known", is_flag=True, help="Leave out answers that are in the context already.")
@click.option("--explain", is_flag=True, help="List the facts that support each answer.")
@click.option("--html", metavar="FILE", help="Write a page with the tree and the evidence.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--queries", metavar="FILE", help="A file of questions, in place of one.")
@click.option("--fill", metavar="FILE", help="A file of facts: give its rows back, with an answer beside each blank.")
@click.option("--out", metavar="FILE", help="Write the answers to --queries or --fill as .csv, .xlsx or .parquet.")
@click.option(
    "--task",
    type=click.Choice([task.value for task in Task]),
    help="For --facts: answer from all of them, or from the earlier ones.  [default: by the question's time]",
)
@with_flags(READING)
@click.option("--device", type=click.Choice(DEVICES), default="auto", show_default=True)
def main(
    run: str | None,
    facts: tuple[str, ...],
    question: tuple[str, ...],
    top: int,
    hide_known: bool,
    explain: bool,
    html: str | None,
    as_json: bool,
    queries: str | None,
    fill: str | None,
    out: str | None,
    candidate: tuple[str, ...],
    candidates: str | None,
    **options: Any,
) -> None:
    """Rank what is missing of a fact. Write "?" for the SUBJECT, the RELATION, the OBJECT or the TIME.

    \b
    stoke-predict --run RUN China "Sign formal agreement" "?" 2014-12-30
    stoke-predict --run RUN China "?" Japan 2014-12-01..2014-12-07
    stoke-predict --facts events.csv China "Sign formal agreement" Japan "?"
    stoke-predict --fill events.csv --out filled.csv

    With --queries or --fill, the exit code is 3 if some questions could not be answered, and the others were.
    """
    if not run and options["model"] and (Path(options["model"]).is_dir() or not is_importable_name(options["model"])):
        run, options["model"] = options["model"], None
    if queries and fill:
        raise click.UsageError("Give --queries or --fill, not both.")
    if queries and _is_among(queries, facts):
        fill = queries  # the questions of a file of facts are its blanks
    if fill and not (run or facts):
        facts = (fill,)
    if fill and _is_among(fill, facts):
        options["missing"] = f"{options['missing']},?" if options["missing"] else "?"
    queries = queries or fill
    if not (run or facts):
        raise click.UsageError("Give either --run, or --facts to predict without one.")
    if candidate and candidates:
        raise click.UsageError("Give --candidate or --candidates, not both.")
    if queries and (question or explain or html):
        raise click.UsageError("--queries and --fill do not go with a question, --explain or --html.")
    if not queries and (len(question) != 4 or out):
        raise click.UsageError(
            'Give SUBJECT RELATION OBJECT TIME, with quotes around "?" and around names with spaces; '
            "or --queries FILE or --fill FILE, which --out belongs to."
        )
    from stoke_apps.output.table_files import csv_parts
    from stoke_apps.prediction.answer_table import warnings_in
    from stoke_apps.prediction.predictor import Predictor
    from stoke_common.console import log, printable
    from stoke_train.cli.text import check_outputs, question_words
    from stoke_train.runs.folder import Run
    from stoke_train.runs.outputs import PAGE, TABLE

    check_outputs(out=TABLE, html=PAGE)
    if not (facts or options["add_facts"]):
        for name in ("granularity", "intervals") if queries else READING:
            applies = name in ("time_format", "time_zone") or (name == "encoding" and candidates)
            if not applies and (words := flags_given([name])):
                log.warning("%s has no effect: it describes files of facts or of --queries.", words[0])
    predictor = Predictor(run, facts=facts or None, **options)
    among = Path(candidates) if candidates else candidate or None
    if queries:
        if fill:
            top = top if flags_given(["top"]) else 1
        answer_all = predictor.fill_blanks if fill else predictor.predict_file
        frame = answer_all(queries, out, top=top, hide_known=hide_known, candidates=among)
        warnings, error = frame.columns[-2:]
        if as_json:
            for i, part in enumerate(frame.iter_slices()):
                rows = [row | {warnings: warnings_in(row[warnings])} for row in part.to_dicts()]
                click.echo((", " if i else "[") + json.dumps(rows)[1:-1], nl=False)
            click.echo("]" if len(frame) else "[]")
        elif not out:
            for text in csv_parts(frame):
                click.echo("\n".join(map(printable, text.rstrip("\n").split("\n"))))
        answered = frame.filter(frame[error].is_null())
        first = [] if fill else answered.select("subject", "relation", "object", "time").head(1).rows()
        again = question_words(options if facts else Run(run or "").manifest.options, first[0]) if first else []
    else:
        answers = predictor.predict(
            *question, top=top, hide_known=hide_known, explain=explain, html=html, candidates=among
        )
        click.echo(_as_json(answers, explain) if as_json else "\n".join(map(printable, _lines(answers, explain))))
        again = ["--", *question]
        if answers and not run:
            log.info("Answered by %s.", answers[0].model)
    if html or out:
        log.info("Next: open %s", command_line(html or out or ""))
    elif again:
        flags = flags_given([*options, "run", "facts", "top", "hide_known", "explain", "candidate", "candidates"])
        log.info("Next: %s", command_line("stoke-predict", *flags, "--html", "why.html", *again))
    if queries and len(answered) < len(frame):
        sys.exit(SOME_QUESTIONS_FAILED)


def _is_among(path: str, paths: tuple[str, ...]) -> bool:
    return any(Path(path).resolve() == Path(other).resolve() for other in paths)


def _as_json(answers: list["Answer"], explain: bool) -> str:
    def shown(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        hidden = [name for name, value in fields if value is None or (name, value) == ("paths", ())]
        return {name: value for name, value in fields if name not in hidden and (explain or name != "evidence")}

    return json.dumps([asdict(answer, dict_factory=shown) for answer in answers])


def _fall(fact: "Evidence") -> str:
    """Spell it on the scale of the answer's own figure, and with enough decimals for a small one to show."""
    drop = fact.drop if fact.chance_drop is None else fact.chance_drop
    return f"-{drop:.4f}" if drop >= 0.00005 else f"-{drop:.8f}"


def _lines_of_path(path: tuple["Link", ...]) -> list[str]:
    from stoke_common.intervals import span_in_words

    lines = []
    for place, link in enumerate(path):
        fact = f"{link.subject} | {link.relation} | {link.object}  ({span_in_words(link.start, link.end)})"
        lines.append(f"{'and' if place else 'by':>11} {fact}")
    return lines


def _lines(answers: list["Answer"], explain: bool) -> list[str]:
    from stoke_common.intervals import span_in_words  # --help does not wait for NumPy

    lines = []
    for rank, answer in enumerate(answers, 1):
        figure = answer.score if answer.chance is None else answer.chance
        line = f"{rank:3}  {figure:.4f}  {answer.entity}"
        if answer.likeliest_time is not None:
            line += f"  (likeliest at {answer.likeliest_time})"
        if answer.start:
            line += f"  [known: {span_in_words(answer.start, answer.end)}]"
        elif answer.known:
            line += "  [known]"
        lines.append(line)
        if explain and answer.paths:
            lines += [line for path in answer.paths for line in _lines_of_path(path)]
        elif explain and not answer.start:
            facts = [f"{_fall(e)}  without {e.time}  {e.subject} | {e.relation} | {e.object}" for e in answer.evidence]
            lines += [" " * 8 + fact for fact in facts or ["no single fact of the tree supports it"]]
    if answers and answers[0].someone_else is not None:
        lines.append(f"     {answers[0].someone_else:.4f}  (someone else)")
    return lines


if __name__ == "__main__":
    main()
