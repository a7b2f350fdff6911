"""The answers to a file as one table: a row for each answer, or the user's own rows with their blanks filled."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from stoke_apps.prediction.explanation import Answer
from stoke_apps.prediction.question_warnings import KINDS
from stoke_common.console import StokeError, and_more, counted, log
from stoke_common.facts import FACT_COLUMNS
from stoke_read.blanks import Blanks

_BETWEEN_WARNINGS = " | "
_MOST_FAULTS_SHOWN = 10
_OF_ANSWER = pl.Schema(
    {"rank": pl.Int64, "entity": pl.String, "score": pl.Float64, "known": pl.Boolean, "likeliest_time": pl.String}
    | {"chance": pl.Float64, "start": pl.String, "end": pl.String}
)
_OF_QUESTION = pl.Schema(
    {"query": pl.Int64, **dict.fromkeys(FACT_COLUMNS, pl.String), "someone_else": pl.Float64}
    | dict.fromkeys(("model", "warnings", "error"), pl.String)
)


class Outcome(NamedTuple):
    """What became of one question."""

    words: Sequence[str]
    answers: dict[str, list[Any]]  # the columns of _OF_ANSWER
    warnings: dict[str, str]  # by kind
    model: str | None = None
    someone_else: float | None = None
    error: str | None = None

    @classmethod
    def failed(cls, words: Sequence[str], error: str) -> "Outcome":
        return cls(words, {name: [None] for name in _OF_ANSWER}, {}, error=error)

    @property
    def named_warnings(self) -> tuple[str, ...]:
        return tuple(f"{kind}: {text}" for kind, text in self.warnings.items())

    def as_answers(self) -> list[Answer]:
        assert self.model is not None
        columns = {name: values for name, values in self.answers.items() if name != "rank"}
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return [
            Answer(**row, someone_else=self.someone_else, model=self.model, warnings=self.named_warnings)
            for row in rows
        ]


def answer_table(
    outcomes: list[Outcome], has_ranges: bool, has_someone_else: bool, has_intervals: bool
) -> pl.DataFrame:
    of_questions = []
    for number, outcome in enumerate(outcomes, 1):
        warnings = _BETWEEN_WARNINGS.join(outcome.named_warnings) or None
        of_questions.append((number, *outcome.words, outcome.someone_else, outcome.model, warnings, outcome.error))
    question_of_row = [row for row, outcome in enumerate(outcomes) for _ in outcome.answers["rank"]]
    questions = pl.DataFrame(of_questions, _OF_QUESTION, orient="row")[pl.Series(question_of_row, dtype=pl.Int64)]
    answers = {name: [value for outcome in outcomes for value in outcome.answers[name]] for name in _OF_ANSWER}
    table = questions.hstack(pl.DataFrame(answers, _OF_ANSWER))
    columns = ["query", *FACT_COLUMNS, "rank", "entity", "score", "known"]
    if has_ranges:
        columns.append("likeliest_time")
    if has_someone_else:
        columns.append("someone_else")
    if has_intervals:
        columns += ["start", "end"]
    return table.select(*columns, "chance", "model", "warnings", "error")


def warnings_in(cell: str | None) -> list[str]:
    """Return the warnings that a cell of the table has."""
    if not cell:
        return []
    any_kind = "|".join(KINDS)
    return re.split(f"{re.escape(_BETWEEN_WARNINGS)}(?=(?:{any_kind}): )", cell)


def log_warnings(outcomes: list[Outcome]) -> None:
    """Give each kind of warning once."""
    for kind in KINDS:
        numbers = [number for number, outcome in enumerate(outcomes, 1) if kind in outcome.warnings]
        if not numbers:
            continue
        text = outcomes[numbers[0] - 1].warnings[kind]
        if len(outcomes) > 1:
            text = f"Question {numbers[0]}{and_more(len(numbers))}: {text}"
        if len(numbers) > 1:
            text += " The column `warnings` marks each."
        log.warning("%s", text)


def report_faults(faults: list[str], questions: int) -> None:
    """Warn of the questions that cannot be answered.

    Each fault starts with its place. Where no question is left, the file itself is likely to be the wrong one.
    """
    if not faults:
        return
    shown = "\n".join(faults[:_MOST_FAULTS_SHOWN])
    if len(faults) == questions:
        raise StokeError(shown if questions == 1 else f"None of the {questions:,} questions can be answered.\n{shown}")
    share = f"{len(faults):,} of {counted(questions, 'question')}"
    log.warning("%s cannot be answered. The column `error` has the cause of each.\n%s", share, shown)


def filled_table(blanks: Blanks, answers: pl.DataFrame, top: int) -> pl.DataFrame:
    """Return the user's columns, and then ours. `answers` is the `answer_table` of the rows that have a blank."""
    rows = pl.DataFrame({"line": blanks.lines, "blank": blanks.columns})
    has_blank = pl.col("blank").is_not_null()
    rows = rows.with_columns(query=pl.when(has_blank).then(has_blank.cum_sum()).cast(pl.Int64))
    most_answers = len(answers["rank"].drop_nulls().unique()) or 1
    for rank in range(1, min(top, most_answers) + 1):
        ending = f" {rank}" if rank > 1 else ""
        of_rank = answers.filter(pl.col("rank") == rank)
        of_rank = of_rank.select(
            "query", pl.col("entity").alias("answer" + ending), pl.col("chance").name.suffix(ending)
        )
        rows = rows.join(of_rank, on="query", how="left", maintain_order="left")
    of_questions = answers.select("query", "model", "warnings", "error").unique("query")
    ours = rows.join(of_questions, on="query", how="left", maintain_order="left").drop("query")
    if not len(rows):
        return ours
    renamed = ours.rename(lambda name: _unused_name(name, blanks.rows.columns))
    return blanks.rows.hstack(renamed)


def _unused_name(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_"
    return name
