"""Asking a trained run questions."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from torch import Tensor

from stoke_prep.questions import UNKNOWN, Vocabulary
from stoke_prep.shards import StokeError
from stoke_prep.shards.batch import Ints
from stoke_prep.shards.console import log
from stoke_prep.shards.storage import replacing
from stoke_train.context import Context
from stoke_train.explanation import Evidence, Explanation
from stoke_train.hardware import Hardware
from stoke_train.run import Run

_Path = str | os.PathLike[str]
_QUESTIONS_AT_ONCE = 256


@dataclass(frozen=True)
class Answer:
    entity: str
    score: float  # a probability, over all entities
    known: bool  # the fact is in the context already; its score then says nothing of its truth
    evidence: tuple[Evidence, ...] = ()


class Predictor:
    """Answers questions from a run folder alone.

    `context` is "all" for every known fact, or "train" for those behind `stoke-eval`. `add_facts` names files of more
    facts among known entities. `columns`, `encoding` and `time_format` describe those files and files of questions.
    """

    def __init__(
        self,
        run: _Path,
        *,
        context: str = "all",
        add_facts: _Path | Sequence[_Path] = (),
        columns: str | None = None,
        encoding: str = "utf-8",
        time_format: str | None = None,
        device: str = "auto",
    ) -> None:
        if context not in ("all", "train"):
            raise StokeError(f"--context must be all or train, not {context!r}.")
        self._run = Run(run)
        self._vocabulary, self._form = Vocabulary(self._run), (columns, encoding, time_format)
        files = [add_facts] if isinstance(add_facts, str | os.PathLike) else add_facts
        added = [self._vocabulary.facts(Path(file), *self._form) for file in files]
        facts = np.concatenate([self._run.facts(None if context == "all" else "train"), *added])
        self._context = Context(self._run, facts, Hardware.choose(device, "float32"))

    def predict(
        self,
        subject: str,
        relation: str,
        object: str,
        time: str | int | date,
        *,
        top: int = 10,
        hide_known: bool = False,
        explain: bool = False,
        html: _Path | None = None,
    ) -> list[Answer]:
        """The `top` entities, best first, for the one of `subject` and `object` that is "?".

        `explain` fills in each answer's evidence. `html` names a page to write, with the tree and the evidence.
        """
        question = self._vocabulary.question(subject, relation, object, str(time))
        queries = self._queries(question)
        ((entities, scores, known),) = self._best(queries, top, hide_known)
        explanation = Explanation(self._run, self._context, queries[0], entities) if explain or html else None
        answers = [
            Answer(self._run.entities[e], float(score), bool(is_known), explanation.evidence(i) if explanation else ())
            for i, (e, score, is_known) in enumerate(zip(entities, scores, known, strict=True))
        ]
        if html and explanation:
            from stoke_train.page import render  # only a page pays for importing Jinja

            with replacing(Path(html)) as partial:
                partial.write_text(render(self._run, self._spell(question[0]), answers, explanation), encoding="utf-8")
        return answers

    def predict_file(
        self, queries: _Path, out: _Path | None = None, *, top: int = 10, hide_known: bool = False
    ) -> pl.DataFrame:
        """Answer a file of questions, a row per answer, and write that to `out`: a .csv or .parquet file.

        The columns are `query` (from 1), `subject`, `relation`, `object`, `time`, `rank`, `entity`, `score`, `known`.
        """
        questions = self._vocabulary.questions(Path(queries), *self._form)
        rows: list[tuple[Any, ...]] = []
        for i, best in enumerate(self._best(self._queries(questions), top, hide_known)):
            asked = self._spell(questions[i])
            for rank, (entity, score, known) in enumerate(zip(*best, strict=True), 1):
                rows.append((i + 1, *asked, rank, self._run.entities[entity], float(score), bool(known)))
        schema = {"query": int, "subject": str, "relation": str, "object": str, "time": str}
        frame = pl.DataFrame(rows, schema | {"rank": int, "entity": str, "score": float, "known": bool}, orient="row")
        if out is not None:
            with replacing(Path(out)) as partial, partial.open("wb") as file:
                if Path(out).suffix.lower() == ".parquet":
                    frame.write_parquet(file)
                else:
                    for_spreadsheets(frame).write_csv(file, include_bom=True)  # Excel needs the BOM to read UTF-8
        return frame

    def _spell(self, question: Ints) -> tuple[str, str, str, str]:
        subject, target = ("?" if e == UNKNOWN else self._run.entities[e] for e in question[[0, 2]])
        return subject, self._run.relations[question[1]], target, self._run.manifest.time.label(question[3])

    def _queries(self, questions: Ints) -> Ints:
        axis, (first, last) = self._run.manifest.time, self._context.span
        first, last = min(first, 0), max(last, axis.steps - 1)
        if len(outside := questions[(questions[:, 3] < first) | (questions[:, 3] > last), 3]):
            log.warning(
                "%s%s is outside the data's span, %s to %s. The model learned to fill gaps, not to forecast.",
                axis.label(outside[0]), f" (and {len(outside) - 1} more)" * (len(outside) > 1),
                axis.label(first), axis.label(last),
            )  # fmt: skip
        queries, inverse = questions.copy(), questions[:, 0] == UNKNOWN
        queries[inverse, 0] = questions[inverse, 2]
        queries[inverse, 1] += self._run.manifest.num_relations
        queries[:, 2] = 0
        return queries

    def _best(self, queries: Ints, top: int, hide_known: bool) -> Iterator[tuple[Ints, Tensor, Any]]:
        """For each query: its best entities, their probabilities, and which of them are known."""
        if top < 1:
            raise StokeError(f"--top must be at least 1, not {top}.")
        size = min(_QUESTIONS_AT_ONCE, self._context.scorer.most_queries)
        for chunk in np.split(queries, range(size, len(queries), size)):
            logits = self._context.logits(chunk)
            if logits.amax().isnan():
                raise StokeError(f"The weights in {self._run.folder} give NaN scores. Train the run again.")
            for query, row in zip(chunk, logits, strict=True):
                known = self._context.known_answers(query)
                entities = row.topk(min(top + len(known), len(row))).indices.numpy()
                entities = (entities[~np.isin(entities, known)] if hide_known else entities)[:top]
                yield entities, row.softmax(0)[entities], np.isin(entities, known)


def for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before each name that a spreadsheet would run as a formula."""
    return frame.with_columns(pl.col("subject", "relation", "object", "entity").str.replace(r"^([=+\-@\t\r])", "'$1"))
