"""Reading anyone's answers: a table with a row for each question and each entity that was scored for it."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from stoke_common.arrays import Doubles, Ints, offsets_of
from stoke_common.console import StokeError, and_more, counted, log
from stoke_common.facts import FACT_COLUMNS, Queries
from stoke_common.true_answers import Lists
from stoke_prep.shards import Catalog
from stoke_read.asking import Asked, question_tables, questions_in
from stoke_read.files import File
from stoke_read.folders import command_behind
from stoke_read.options import ReadOptions
from stoke_read.questions import Questions
from stoke_read.reading import check_filled
from stoke_read.sources import Source
from stoke_read.table import Table
from stoke_read.vocabulary import Vocabulary, kind_of

_QUERY = ("subject", "relation", "time")
_MOST_NAMED = 5
_ROUNDING = 1e-3  # of a score, between two rows for the same answer


@dataclass(frozen=True)
class ScoredAnswers:
    """Each distinct question of a file, with its list. The ids are as `ListedStandings` takes them."""

    queries: Queries
    listed: Lists
    scores: Doubles
    # The facts that `stoke-predict` marked as being in its context.
    known: Queries


def read_scores(source: Source, catalog: Catalog, options: ReadOptions) -> ScoredAnswers:
    manifest = catalog.manifest
    vocabulary = Vocabulary(catalog.entities, catalog.relations, manifest.time, manifest.options, holder="the graph")
    is_ours = all(isinstance(part, File) and command_behind(part) == "stoke-predict" for part in source.parts)
    tables = question_tables(source, options, ["entity", "score", *(["known"] if is_ours else [])])
    check_filled(tables, "scores")
    rows = pl.concat(table.frame.with_columns(score=_scores_of(table)) for table in tables)

    questions = _questions(vocabulary, tables, options, manifest.num_relations)
    rows = rows.join(questions, FACT_COLUMNS, maintain_order="left")
    answers = _with_ids(vocabulary, rows.filter(pl.col("entity") != ""))
    lists = answers.group_by("question", "id").agg(pl.max("score"), lowest=pl.min("score")).sort("question", "id")
    has_one_score = pl.col("score").is_close(pl.col("lowest"), rel_tol=_ROUNDING, abs_tol=_ROUNDING)
    if repeated := len(lists.filter(~has_one_score)):
        log.warning(
            "%s more than one score for a question, of which the highest counts.",
            counted(repeated, "answer has", "answers have"),
        )

    distinct = questions.unique("question").sort("question")
    lengths = np.bincount(lists["question"].to_numpy(), minlength=len(distinct))
    is_marked_known = pl.col("known").cast(pl.String).str.to_lowercase() == "true"
    known = answers.filter(is_marked_known) if is_ours else answers.clear()
    return ScoredAnswers(
        queries=_queries(distinct),
        listed=Lists(offsets_of(lengths), lists["id"].to_numpy()),
        scores=lists["score"].to_numpy(),
        known=replace(_queries(known), answer=known["id"].to_numpy()),
    )


def _queries(frame: pl.DataFrame) -> Queries:
    return Queries.unanswered(*(frame[f"query_{name}"].to_numpy() for name in _QUERY))


def _scores_of(table: Table) -> pl.Series:
    """Return the scores as numbers. A row without an entity needs none: it asks a question, and gives no answer."""
    for line, fault in table.misshapen.items():
        raise StokeError(f"{table.place(line)}: {fault}")
    text = table.frame["score"].cast(pl.String)
    scores = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_nan(None)
    bad = table.frame.filter(scores.is_null(), pl.col("entity") != "")
    if len(bad):
        raise StokeError(
            f"{table.place(bad['line'][0])}{and_more(len(bad))}: the score {bad['score'][0]!r} is not a number. Give "
            "each entity one, higher for a better answer. For a plain list, take minus its place."
        )
    return scores


def _questions(vocabulary: Vocabulary, tables: list[Table], options: ReadOptions, num_relations: int) -> pl.DataFrame:
    """Return each way in which a question for an entity is written, with its query and that query's number."""
    distinct = [
        replace(table, frame=table.frame.unique(FACT_COLUMNS, keep="first", maintain_order=True)) for table in tables
    ]
    asked = questions_in(
        vocabulary, distinct, options, lambda role, name: f"the graph has no {kind_of(role)} {name!r}."
    )
    asked = list({row.words: _as_one_query(row) for row in reversed(asked)}.values())[::-1]
    usable = {row.words: row.question for row in asked if row.question}
    if bad := [row for row in asked if row.fault]:
        if not usable:
            raise StokeError(f"No question can be read. {bad[0].place}: {bad[0].fault}")
        log.warning("%s cannot be ranked. %s: %s", counted(len(bad), "question"), bad[0].place, bad[0].fault)
    queries = Questions.from_rows(usable.values()).as_queries(num_relations)
    ids = {f"query_{name}": getattr(queries, name) for name in _QUERY}
    words = pl.DataFrame(list(usable), dict.fromkeys(FACT_COLUMNS, pl.Categorical), orient="row")
    return words.with_columns(**ids).with_columns(question=pl.struct(*ids).rank("dense").cast(pl.Int64) - 1)


def _as_one_query(row: Asked) -> Asked:
    if row.question and not row.question.is_one_query:
        return row._replace(question=None, fault="it does not ask for a subject or an object at one time.")
    return row


def _with_ids(vocabulary: Vocabulary, answers: pl.DataFrame) -> pl.DataFrame:
    """Add each answer's `id`, and report the names that are not in the graph."""
    asks_for_subject = pl.col("subject").cast(pl.String).is_in(["?", ""])
    answers = answers.with_columns(asks_for_subject=asks_for_subject)
    names = answers.select("asks_for_subject", "entity").unique(maintain_order=True)
    outsiders: dict[str, int] = {}
    first_outsider = len(vocabulary.entities) + 1

    def id_of(is_subject: bool, name: str) -> int:
        name_id = vocabulary.find_as("subject" if is_subject else "object", name)
        return outsiders.setdefault(name, first_outsider + len(outsiders)) if name_id is None else name_id

    ids: Ints = np.array([id_of(*row) for row in names.iter_rows()], np.int64)
    answers = answers.join(names.with_columns(id=ids), ["asks_for_subject", "entity"])
    if outsiders:
        log.warning(
            "%s of %s not in the graph. They count as wrong, and keep their places: %s%s.",
            f"{(answers['id'] >= first_outsider).sum():,}",
            counted(len(answers), "answer is", "answers are"),
            ", ".join(map(repr, list(outsiders)[:_MOST_NAMED])),
            f" and {len(outsiders) - _MOST_NAMED:,} more names" if len(outsiders) > _MOST_NAMED else "",
        )
    return answers
