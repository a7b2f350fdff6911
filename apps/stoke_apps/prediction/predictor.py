"""`Predictor`: questions in, answers out."""

import math
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stoke_apps.options import CONTEXTS, PredictorOptions
from stoke_apps.output.table_files import write_table
from stoke_apps.prediction.answer_table import Outcome, answer_table, filled_table, log_warnings, report_faults
from stoke_apps.prediction.answerer import Answerer, Best
from stoke_apps.prediction.explanation import Answer
from stoke_apps.prediction.loading import load_model
from stoke_common.arrays import Ints
from stoke_common.console import counted, log, spelled, warnings_heard
from stoke_common.files import PathLike
from stoke_common.intervals import Intervals, last_steps
from stoke_common.options import constructor_takes, one_of, whole
from stoke_common.resources import check_memory
from stoke_common.task import Task
from stoke_prep.shards import StokeError
from stoke_prep.shards.manifest import TASKS
from stoke_read.asking import ISO_DATE, Asked, read_names, read_questions, typed_question
from stoke_read.blanks import read_blanks
from stoke_read.options import Input
from stoke_read.questions import UNKNOWN, Question
from stoke_read.sources import Source, locate, several
from stoke_read.vocabulary import KINDS
from stoke_train.runs.folder import Run
from stoke_train.runs.model_folder import open_trained
from stoke_train.runs.outputs import PAGE, TABLE, check_output
from stoke_train.runtime.hardware import keep_to_one_thread_if_forked

_Names = Iterable[str] | os.PathLike[str]
_BYTES_PER_ROW = 150
_BYTES_PER_EXPLAINED = 8000


class Predictor:
    """Answers questions from a run alone, from a model with your `facts`, or from `facts` alone.

    With `facts` alone, a question about a time after them goes to the built-in forecaster. Any other goes to a model
    that is fitted to them on first use, and kept in your cache folder.

    Wherever facts or questions are read, give a path; a Polars, pandas or Arrow table; or a list of these.
    `predict` may be called from several threads at once and, on a CPU, after a fork.
    """

    @constructor_takes(PredictorOptions)
    def __init__(self, options: PredictorOptions) -> None:
        self._options = options.reading
        one_of("--context", options.context, CONTEXTS)
        self._task = options.task and one_of("--task", options.task, TASKS)
        has_facts = options.facts is not None
        trained = None if options.run is None else open_trained(options.run, on_the_hub=has_facts)
        if (trained is None and not has_facts) or (isinstance(trained, Run) and has_facts):
            raise StokeError("Give either --run, or --facts to predict without one. --add-facts adds facts to a run.")
        if trained and options.task not in (None, trained.manifest.task):
            raise StokeError(f"{trained.name} was trained for --task {trained.manifest.task}. Leave --task out.")
        given = locate(options.facts) if has_facts else None
        added = list(map(locate, several(options.add_facts)))
        self._files = [path for source in (given, *added) if source for path in source.paths]
        with warnings_heard() as self._warnings_of_reading:
            self._loaded = load_model(
                trained,
                self._options,
                facts=given,
                context=options.context,
                add_facts=added,
                device=options.device,
                model=options.model,
                strategy=options.strategy,
            )
            self._loaded.hardware()  # a device that cannot be used is reported now
        self._run = [trained.folder] if trained else []
        self._last_step = int(last_steps(self._loaded.known).max())
        self._catalog = self._loaded.catalog
        self._vocabulary = self._loaded.vocabulary
        self._answerers: dict[bool, Answerer] = {}
        self._making = threading.Lock()
        if trained:
            self._answerer_that(is_fitted=False)  # weights that cannot be read are reported now

    def _answerer(self, question: Question) -> Answerer:
        is_gap = question.unknown_role == "time" or question.first <= self._last_step
        fills_gap = self._task == Task.COMPLETE if self._task else is_gap
        return self._answerer_that(is_fitted=fills_gap and not self._run)

    def _answerer_that(self, is_fitted: bool) -> Answerer:
        """Return the model as it was loaded, or one that `is_fitted` on the spot. Each is made once, by one thread."""
        if is_fitted not in self._answerers:
            with self._making:
                if is_fitted not in self._answerers:
                    self._answerers[is_fitted] = self._fitted() if is_fitted else self._as_loaded()
        return self._answerers[is_fitted]

    def _as_loaded(self) -> Answerer:
        if self._loaded.given and self._loaded.given.lost_order:
            log.warning("%s", self._loaded.given.lost_order)
            self._warnings_of_reading.append(self._loaded.given.lost_order)
        return Answerer(self._loaded)

    def _fitted(self) -> Answerer:
        from stoke_apps.prediction.gap_filler import gap_filler  # only a fit pays for importing the optimiser

        with warnings_heard() as warnings:
            answerer = Answerer(gap_filler(self._loaded))
        self._warnings_of_reading += warnings
        return answerer

    def nearest_names(self, name: str, kind: str = "entity", *, top: int = 5) -> list[str]:
        """Return the names that are most like a spelling, the likeliest first. There may be none.

        Args:
            name: The spelling, or a part of a name. Its case does not matter.
            kind: "entity" or "relation".
            top: The most names to give.
        """
        return self._vocabulary.nearest(one_of("kind", kind, KINDS), str(name).strip(), whole("top", top, 1))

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
        html: PathLike | None = None,
        candidates: _Names | None = None,
    ) -> list[Answer]:
        """Return the answers to a question, best first.

        Args:
            subject: A name, or "?" to ask for it. Exactly one of these four is "?".
            relation: A name, or "?".
            object: A name, or "?".
            time: A time as in the data, a range as "FIRST..LAST", or "?".
            top: How many answers to give.
            hide_known: Leave out answers that are in the context already.
            explain: Fill in each answer's evidence.
            html: A page to write, with the tree and the evidence.
            candidates: The names to choose among, or a `Path` to a file with one on each line.
        """
        top = whole("--top", top, 1, math.inf)
        if html:
            check_output(html, PAGE, [*self._files, *_file_of(candidates)])
        if html or explain:
            self._check_answers_fit(1, top, _BYTES_PER_EXPLAINED)
        # A date object is spelt in ISO, whatever form the data had.
        is_date = isinstance(time, date) and not isinstance(time, datetime)
        options = replace(self._options, time_format=ISO_DATE) if is_date else self._options
        question = typed_question(self._vocabulary, [str(subject), str(relation), str(object), str(time)], options)
        keep_to_one_thread_if_forked()
        self._check(question, candidates)
        answerer = self._answerer(question)
        (best,) = answerer.best([question], top, hide_known, self._allowed([question], candidates))
        outcome = self._outcome(question, best)
        log_warnings([outcome])
        answers = outcome.as_answers()
        if not (html or explain):
            return answers
        explanations = answerer.explanations(question, best)
        answers = [
            replace(answer, evidence=answerer.evidence(question, best, explanations, number), paths=paths)
            for number, (answer, paths) in enumerate(zip(answers, answerer.paths(question, best), strict=True))
        ]
        if html:
            from stoke_apps.output import pages  # only a page pays for importing Jinja
            from stoke_apps.prediction import page

            text = page.render(
                self._catalog,
                self._spell(question),
                answers,
                explanations,
                data=self._loaded.data_name,
                model=answerer.name,
                paths=[*self._files, *self._run, *_file_of(candidates)],
                warnings=list(dict.fromkeys([*self._warnings_of_reading, *outcome.warnings.values()])),
            )
            pages.write_page(Path(html), text)
        return answers

    def predict_file(
        self,
        queries: Input,
        out: PathLike | None = None,
        *,
        top: int = 10,
        hide_known: bool = False,
        candidates: _Names | None = None,
    ) -> pl.DataFrame:
        """Answer many questions, with a row for each answer.

        The columns are `query` (from 1), `subject`, `relation`, `object`, `time`, `rank`, `entity`, `score`, `known`,
        `chance`, `model`, `warnings` and `error`. A question that cannot be answered has one row, with its cause as
        `error`. Only if none can be answered is an error raised.

        Args:
            queries: A file or a table with the four columns of facts, and "?" for what is asked.
            out: A .csv, .xlsx or .parquet file to write the answers to.
            top: How many answers to give to each question.
            hide_known: Leave out answers that are in the context already.
            candidates: The names to choose among, or a `Path` to a file with one on each line.
        """
        top = whole("--top", top, 1, math.inf)
        source = self._source_of_questions(queries, out, candidates)
        frame = self._answer_all(read_questions(self._vocabulary, source, self._options), top, hide_known, candidates)
        if out is not None:
            write_table(frame, Path(out))
        return frame

    def fill_blanks(
        self,
        rows: Input,
        out: PathLike | None = None,
        *,
        top: int = 1,
        hide_known: bool = False,
        candidates: _Names | None = None,
    ) -> pl.DataFrame:
        """Return all of some rows, with an answer and its chance beside each blank. This is `stoke-predict --fill`.

        A blank is an empty cell, a "?", or a word of `missing`. Your columns come first, as text. After them come
        `line`, `blank` (the header of the blank cell), `answer`, `chance`, `model`, `warnings` and `error`.

        Args:
            rows: A file or a table of facts, some of which lack one of their four parts. It may be the `facts`.
            out: A .csv, .xlsx or .parquet file to write the rows to.
            top: How many answers to give for each blank. The second is `answer 2`, with `chance 2`.
            hide_known: Leave out answers that are in the context already.
            candidates: The names to choose among, or a `Path` to a file with one on each line.
        """
        top = whole("--top", top, 1, math.inf)
        blanks = read_blanks(self._vocabulary, self._source_of_questions(rows, out, candidates), self._options)
        log.info("%s of %s have a blank.", f"{len(blanks.asked):,}", counted(len(blanks.rows), "row"))
        frame = filled_table(blanks, self._answer_all(blanks.asked, top, hide_known, candidates), top)
        if out is not None:
            write_table(frame, Path(out))
        return frame

    def _source_of_questions(self, given: Input, out: PathLike | None, candidates: _Names | None) -> Source:
        source = locate(given)
        if out is not None:
            check_output(out, TABLE, [*source.paths, *self._files, *_file_of(candidates)])
        return source

    def _answer_all(self, asked: list[Asked], top: int, hide_known: bool, candidates: _Names | None) -> pl.DataFrame:
        keep_to_one_thread_if_forked()
        asked = [self._checked(row, candidates) for row in asked]
        report_faults([f"{row.place}: {row.fault}" for row in asked if row.fault], len(asked))
        questions = [row.question for row in asked if row.question]
        self._check_answers_fit(len(questions), top, _BYTES_PER_ROW)
        answered = iter(self._outcomes(questions, top, hide_known, self._allowed(questions, candidates)))
        outcomes = [Outcome.failed(row.words, row.fault) if row.fault else next(answered) for row in asked]
        log_warnings(outcomes)
        has_ranges = any(question.first < question.last for question in questions)
        # A quiet day's table has the columns of a run's other days.
        has_someone_else = any(outcome.someone_else is not None for outcome in outcomes)
        if self._run and not has_someone_else:
            has_someone_else = self._answerer_that(is_fitted=False).context.model.has_someone_else
        return answer_table(outcomes, has_ranges, has_someone_else, isinstance(self._loaded.known, Intervals))

    def _check_answers_fit(self, questions: int, top: int, size: int) -> None:
        count = questions * min(top, self._catalog.manifest.num_entities)
        check_memory(f"{count:,} answers", count * size, "Lower --top, or ask fewer questions at a time.")

    def _spell(self, question: Question) -> tuple[str, str, str, str]:
        def entity(number: int) -> str:
            if number == UNKNOWN:
                return "?"
            name = self._catalog.entities[number]
            return spelled(name) if name == "?" else name

        relation = "?" if question.relation == UNKNOWN else self._catalog.relations[question.relation]
        time = "..".join(map(self._catalog.manifest.time.label, sorted({question.first, question.last})))
        return (
            entity(question.subject),
            relation,
            entity(question.object),
            "?" if question.unknown_role == "time" else time,
        )

    def _check(self, question: Question, candidates: _Names | None) -> None:
        if candidates is not None and question.unknown_role == "time":
            raise StokeError("Candidates are names, so they do not go with ? for the time. Leave them out.")
        self._answerer(question).scorer.check(question)

    def _checked(self, row: Asked, candidates: _Names | None) -> Asked:
        """Return the row, with a fault if its model cannot answer it."""
        if row.question is None:
            return row
        self._answerer(row.question)  # a model that cannot be made is no fault of the row's
        try:
            self._check(row.question, candidates)
        except StokeError as error:
            return row._replace(question=None, fault=str(error))
        return row

    def _allowed(self, questions: Sequence[Question], candidates: _Names | None) -> dict[str, Ints]:
        """Return the ids of the candidates, for each role that is asked for."""
        if candidates is None:
            return {}
        source = "The candidates"
        if files := _file_of(candidates):
            source = str(files[0])
            places = read_names(files[0], self._options.encoding)
        else:
            places = dict.fromkeys(map(str, several(candidates)), source)
        if not places:
            raise StokeError(f"{source}: there is no name to choose among. Give at least one.")
        return {
            role: np.unique([self._vocabulary.id_of(role, name, place) for name, place in places.items()])
            for role in dict.fromkeys(question.unknown_role for question in questions)
        }

    def _outcomes(
        self, questions: list[Question], top: int, hide_known: bool, allowed: Mapping[str, Ints]
    ) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for answerer, group in groupby(questions, self._answerer):
            its_questions = list(group)
            outcomes += map(self._outcome, its_questions, answerer.best(its_questions, top, hide_known, allowed))
        return outcomes

    def _outcome(self, question: Question, best: Best) -> Outcome:
        answerer = self._answerer(question)
        names = self._catalog.relations if question.relation == UNKNOWN else self._catalog.entities
        label = self._catalog.manifest.time.label
        spans = best.spans or [(None, None)] * len(best.choices)
        answers: dict[str, list[Any]] = {
            "rank": list(range(1, len(best.choices) + 1)),
            "entity": [label(choice) if question.unknown_role == "time" else names[choice] for choice in best.choices],
            "score": best.scores.tolist(),
            "chance": [None] * len(best.choices) if best.chances is None else best.chances.tolist(),
            "known": best.known.tolist(),
            "start": [start for start, _ in spans],
            "end": [end for _, end in spans],
            "likeliest_time": [None] * len(best.choices) if best.steps is None else list(map(label, best.steps)),
        }
        return Outcome(self._spell(question), answers, answerer.warnings.of(question), answerer.name, best.someone_else)


def _file_of(candidates: _Names | None) -> list[Path]:
    return [Path(candidates)] if isinstance(candidates, os.PathLike) else []
