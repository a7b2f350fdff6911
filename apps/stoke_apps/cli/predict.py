"""The command `stoke-predict`."""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import stoke_train
from stoke_apps.options import PredictorOptions
from stoke_common.commands import command_with, flags_given, is_given
from stoke_common.console import log, printable
from stoke_common.options import flag, flags_of, keywords_for
from stoke_common.own_code import is_importable_name
from stoke_common.shell import command_line
from stoke_read.options import READING, USUAL_FLAGS

if TYPE_CHECKING:
    from stoke_apps.prediction.explanation import Answer, Evidence
    from stoke_apps.prediction.paths import Link
    from stoke_apps.prediction.predictor import Predictor

SOME_QUESTIONS_FAILED = 3  # as an exit code. 1 is for a mistake that stopped the work, and 2 for one in the flags.


@dataclass(frozen=True, kw_only=True)
class _Asking:
    question: tuple[str, ...] = flag(
        (), "The question.", argument=True, multiple=True, metavar="SUBJECT RELATION OBJECT TIME"
    )
    top: int = flag(10, "How many answers to give to each question. With --fill it is 1.")
    candidate: tuple[str, ...] = flag(
        (), "Choose among these alone; repeat it for each.", metavar="NAME", multiple=True
    )
    candidates: str | None = flag(None, "The same, with a name on each line.", metavar="FILE")
    hide_known: bool = flag(False, "Leave out answers that are in the context already.")
    explain: bool = flag(False, "List the facts that support each answer.")
    html: str | None = flag(None, "Write a page with the tree and the evidence.", metavar="FILE")
    json: bool = flag(False, "Print JSON.")
    queries: str | None = flag(None, "A file of questions, in place of one.", metavar="FILE")
    fill: str | None = flag(
        None, "A file of facts: give its rows back, with an answer beside each blank.", metavar="FILE"
    )
    out: str | None = flag(None, "Write the answers to --queries or --fill as .csv, .xlsx or .parquet.", metavar="FILE")

    @property
    def among(self) -> Path | tuple[str, ...] | None:
        return Path(self.candidates) if self.candidates else self.candidate or None


@dataclass(frozen=True, kw_only=True)
class PredictCommand(PredictorOptions, _Asking):
    model: str | None = flag(
        None,
        "A folder to read, with --facts: an exported model, or its name on the hub. "
        "Or a class, with --run: that of a run of your own model.",
        metavar="FOLDER|CLASS",
    )


@command_with(PredictCommand, first=USUAL_FLAGS)
def main(options: PredictCommand) -> None:
    """Rank what is missing of a fact. Write "?" for the SUBJECT, the RELATION, the OBJECT or the TIME.

    \b
    stoke-predict --run RUN China "Sign formal agreement" "?" 2014-12-30
    stoke-predict --run RUN China "?" Japan 2014-12-01..2014-12-07
    stoke-predict --facts events.csv China "Sign formal agreement" Japan "?"
    stoke-predict --fill events.csv --out filled.csv

    With --queries or --fill, the exit code is 3 if some questions could not be answered, and the others were.
    """
    keywords = _of_predictor(options)
    _check_flags(options, keywords)
    from stoke_train.cli.text import check_outputs
    from stoke_train.runs.outputs import PAGE, TABLE

    check_outputs(out=TABLE, html=PAGE)
    if not (keywords["facts"] or options.add_facts):
        _warn_of_reading_flags(options)
    predictor = stoke_train.Predictor(**keywords)
    if options.queries or options.fill:
        _answer_file(predictor, options, keywords)
    else:
        _answer_one(predictor, options, has_run=bool(keywords["run"]))


def _of_predictor(options: PredictCommand) -> dict[str, Any]:
    """Return the keywords of `Predictor` that the flags stand for."""
    keywords = keywords_for(PredictorOptions, options)
    if options.model and not options.run and (Path(options.model).is_dir() or not is_importable_name(options.model)):
        keywords |= {"run": options.model, "model": None}
    if options.fill and not (keywords["run"] or options.facts):
        keywords["facts"] = (options.fill,)
    if _asks_about_its_facts(options, keywords):
        keywords["missing"] = f"{options.missing},?" if options.missing else "?"
    return keywords


def _asks_about_its_facts(options: PredictCommand, keywords: dict[str, Any]) -> bool:
    """Return whether the file of questions is one of the facts. Its questions are then its blanks."""
    asked = options.queries or options.fill
    files = {Path(file).resolve() for file in keywords["facts"] or ()}
    return asked is not None and Path(asked).resolve() in files


def _check_flags(options: PredictCommand, keywords: dict[str, Any]) -> None:
    has_file = options.queries or options.fill
    if not (keywords["run"] or keywords["facts"]):
        raise click.UsageError("Give either --run, or --facts to predict without one.")
    if options.queries and options.fill:
        raise click.UsageError("Give --queries or --fill, not both.")
    if options.candidate and options.candidates:
        raise click.UsageError("Give --candidate or --candidates, not both.")
    if has_file and (options.question or options.explain or options.html):
        raise click.UsageError("--queries and --fill do not go with a question, --explain or --html.")
    if not has_file and (len(options.question) != 4 or options.out):
        raise click.UsageError(
            'Give SUBJECT RELATION OBJECT TIME, with quotes around "?" and around names with spaces; '
            "or --queries FILE or --fill FILE, which --out belongs to."
        )


def _warn_of_reading_flags(options: PredictCommand) -> None:
    """Warn of the flags of reading that do nothing, since no facts are read."""
    if options.queries or options.fill:
        idle = {"granularity", "intervals"}
    else:
        idle = set(READING) - {"time_format", "time_zone"}
    if options.candidates:
        idle.discard("encoding")
    for name in filter(is_given, sorted(idle)):
        log.warning("%s has no effect: it describes files of facts or of --queries.", flags_given([name])[0])


def _answer_one(predictor: "Predictor", options: PredictCommand, has_run: bool) -> None:
    subject, relation, target, time = options.question
    answers = predictor.predict(
        subject,
        relation,
        target,
        time,
        top=options.top,
        hide_known=options.hide_known,
        explain=options.explain,
        html=options.html,
        candidates=options.among,
    )
    if options.json:
        click.echo(_as_json(answers, options.explain))
    else:
        click.echo("\n".join(map(printable, _lines(answers, options.explain))))
    if answers and not has_run:
        log.info("Answered by %s.", answers[0].model)
    if options.html:
        log.info("Next: open %s", command_line(options.html))
    else:
        _suggest_a_page(["--", *options.question])


def _answer_file(predictor: "Predictor", options: PredictCommand, keywords: dict[str, Any]) -> None:
    from stoke_apps.output.table_files import csv_parts
    from stoke_apps.prediction.answer_table import warnings_in
    from stoke_train.cli.text import question_words
    from stoke_train.runs.folder import Run

    fills = bool(options.fill) or _asks_about_its_facts(options, keywords)
    answer_all = predictor.fill_blanks if fills else predictor.predict_file
    top = 1 if fills and not is_given("top") else options.top
    file = str(options.queries or options.fill)
    frame = answer_all(file, options.out, top=top, hide_known=options.hide_known, candidates=options.among)
    warnings, error = frame.columns[-2:]  # a user's own columns may have taken the plain names
    if options.json:
        for number, part in enumerate(frame.iter_slices()):
            rows = [row | {warnings: warnings_in(row[warnings])} for row in part.to_dicts()]
            click.echo((", " if number else "[") + json.dumps(rows)[1:-1], nl=False)
        click.echo("]" if len(frame) else "[]")
    elif not options.out:
        for text in csv_parts(frame):
            click.echo("\n".join(map(printable, text.rstrip("\n").split("\n"))))
    answered = frame.filter(frame[error].is_null())
    if options.out:
        log.info("Next: open %s", command_line(options.out))
    elif len(answered) and not fills:
        reading = keywords if keywords["facts"] else Run(keywords["run"]).manifest.options
        _suggest_a_page(question_words(reading, answered.select("subject", "relation", "object", "time").row(0)))
    if len(answered) < len(frame):
        sys.exit(SOME_QUESTIONS_FAILED)


def _suggest_a_page(question: list[str]) -> None:
    flags = flags_given([*flags_of(PredictorOptions), "top", "hide_known", "explain", "candidate", "candidates"])
    log.info("Next: %s", command_line("stoke-predict", *flags, "--html", "why.html", *question))


def _as_json(answers: list["Answer"], explain: bool) -> str:
    def shown(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        hidden = [name for name, value in fields if value is None or (name, value) == ("paths", ())]
        return {name: value for name, value in fields if name not in hidden and (explain or name != "evidence")}

    return json.dumps([asdict(answer, dict_factory=shown) for answer in answers])


def _fall(fact: "Evidence") -> str:
    """Spell how far the answer's figure falls without the fact, with enough decimals for a small fall to show."""
    drop = fact.drop if fact.chance_drop is None else fact.chance_drop
    return f"-{drop:.4f}" if drop >= 0.00005 else f"-{drop:.8f}"


def _lines_of_evidence(answer: "Answer") -> list[str]:
    indent = " " * 8
    if not answer.evidence:
        return [f"{indent}no single fact of the tree supports it"]
    return [
        f"{indent}{_fall(fact)}  without {fact.time}  {fact.subject} | {fact.relation} | {fact.object}"
        for fact in answer.evidence
    ]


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
            lines += _lines_of_evidence(answer)
    if answers and answers[0].someone_else is not None:
        lines.append(f"     {answers[0].someone_else:.4f}  (someone else)")
    return lines


if __name__ == "__main__":
    main()
