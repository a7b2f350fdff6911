"""Asking a trained run questions."""

import math
import os
from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stoke_common.arrays import Floats, Ints, ranges
from stoke_common.console import log, spelled
from stoke_common.files import replacing
from stoke_common.values import one_of, whole
from stoke_prep.inputs.files import several
from stoke_prep.inputs.form import Form
from stoke_prep.inputs.questions import UNKNOWN
from stoke_prep.shards import StokeError
from stoke_train.features.sight import CONTEXTS, known_facts
from stoke_train.prediction.context import Context
from stoke_train.prediction.explanation import Answer, Explanation
from stoke_train.prediction.knowledge import Knowledge, input_paths
from stoke_train.prediction.sheets import write_table
from stoke_train.runs.outputs import check_output
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.memory import check_memory, out_of_memory

_Path = str | os.PathLike[str]
_QUESTIONS_AT_ONCE = 256
_ASKED = ("subject", "relation", "object", "time")
_ISO_DATE = "%Y-%m-%d"
_BYTES_PER_ROW, _BYTES_PER_EXPLAINED = 150, 8000


class Predictor:
    """Answers questions from a run folder alone or, with the built-in model, from `facts` alone.

    `context` is "all" for every known fact, or "train" for those behind `stoke-eval`. `add_facts` has more facts, whose
    names must be known unless the model is a forecaster. Facts are a path, a table, or a list of these.
    `form` has the flags that describe an input, such as `columns`, for them and for files of questions.
    """

    def __init__(
        self,
        run: _Path | None = None,
        *,
        facts: Any = None,
        context: str = "all",
        add_facts: Any = (),
        device: str = "auto",
        **form: Any,
    ) -> None:
        one_of("--context", context, CONTEXTS)
        if (run is None) == (facts is None):
            raise StokeError("Give either --run, or --facts for the built-in model. --add-facts adds facts to a run.")
        if run is None and context != "all":
            raise StokeError("--context train belongs to a run: the facts of --facts have no splits.")
        facts, add_facts = several(facts), several(add_facts)
        self._form, self._files = Form(**form), input_paths(facts, add_facts)
        known = Knowledge.of_facts(facts, self._form) if run is None else Knowledge.of_run(run)
        self._run, self._vocabulary, self._model_name = known.catalog, known.vocabulary, known.model_name
        added = [known.read(given, self._form) for given in add_facts]
        seen = np.concatenate([*known_facts(self._run, context), *added])
        with out_of_memory("The model and its facts do not fit. On a GPU, give --device cpu."):
            self._context = Context(self._run, known.model, seen, Hardware.choose(device, "float32"))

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
        top = whole("--top", top, 1, math.inf)
        if html:
            check_output(html, self._files)
        if html or explain:
            self._check_answers_fit(1, top, _BYTES_PER_EXPLAINED)
        # A date object is spelt in ISO, whatever form the data had.
        form = _ISO_DATE if isinstance(time, date) and not isinstance(time, datetime) else self._form.time_format
        question = self._vocabulary.question(str(subject), str(relation), str(object), str(time), form)
        queries = self._queries(question)
        ((entities, scores, known, someone_else),) = self._best(queries, top, hide_known)
        explanation = Explanation(self._run, self._context, queries[0], entities) if explain or html else None
        answers = [
            Answer(
                self._run.entities[e],
                float(score),
                bool(is_known),
                explanation.evidence(i) if explanation else (),
                someone_else,
            )
            for i, (e, score, is_known) in enumerate(zip(entities, scores, known, strict=True))
        ]
        if html and explanation:
            from stoke_train.prediction.page import render  # only a page pays for importing Jinja

            with replacing(Path(html)) as partial:
                partial.write_text(
                    render(
                        self._run,
                        self._context.model.settings.run.preset,
                        self._spell(question[0]),
                        answers,
                        explanation,
                    ),
                    encoding="utf-8",
                )
        return answers

    def predict_file(
        self, queries: Any, out: _Path | None = None, *, top: int = 10, hide_known: bool = False
    ) -> pl.DataFrame:
        """Answer a file or a table of questions, a row per answer, and write that to `out`: a .csv or .parquet file.

        The columns are `query` (from 1), `subject`, `relation`, `object`, `time`, `rank`, `entity`, `score`, `known`.
        """
        top = whole("--top", top, 1, math.inf)
        if out is not None:
            check_output(out, [*input_paths(queries), *self._files])
        questions = self._vocabulary.questions(queries, self._form)
        self._check_answers_fit(len(questions), top, _BYTES_PER_ROW)
        entities, scores, known, someone_else = zip(*self._best(self._queries(questions), top, hide_known), strict=True)
        counts = np.array([len(best) for best in entities])
        query = np.repeat(np.arange(len(questions)), counts)
        asked = pl.DataFrame([self._spell(question) for question in questions], _ASKED, orient="row")
        frame = asked[query].select(
            pl.Series("query", query + 1),
            pl.all(),
            rank=pl.Series(ranges(np.ones_like(counts), counts)),
            entity=pl.Series(self._run.entities).gather(np.concatenate(entities)),
            score=pl.Series(np.concatenate(scores, dtype=np.float64)),
            known=pl.Series(np.concatenate(known)),
        )
        if someone_else[0] is not None:
            frame = frame.with_columns(someone_else=pl.Series(someone_else).gather(query))
        if out is not None:
            write_table(frame, Path(out))
        return frame

    def _check_answers_fit(self, questions: int, top: int, size: int) -> None:
        count = questions * min(top, self._run.manifest.num_entities)
        check_memory(count * size, f"{count:,} answers", "Lower --top, or ask fewer questions at a time.", share=0.25)

    def _spell(self, question: Ints) -> tuple[str, str, str, str]:
        names = (None if e == UNKNOWN else self._run.entities[e] for e in question[[0, 2]])
        subject, target = ("?" if name is None else spelled(name) if name == "?" else name for name in names)
        return subject, self._run.relations[question[1]], target, self._run.manifest.time.label(question[3])

    def _warn_of_times(self, times: Ints) -> None:
        manifest, (first, last) = self._run.manifest, self._context.span
        axis, horizon = manifest.time, manifest.horizon
        if horizon is None:
            first, last = min(first, 0), max(last, axis.steps - 1)
            advice = "The model learned to fill gaps. To predict what comes next, build with --task forecast."
        else:
            advice = (
                f"The model learned to look {horizon} {axis.unit}(s) ahead, and takes a longer gap for a time in which "
                "nothing happened. Add the latest facts, or build with a longer --horizon."
            )
        if len(outside := times[(times < first) | (times > last + (horizon or 0))]):
            log.warning(
                "%s%s is outside the data's span, %s to %s. %s",
                axis.label(outside[0]), f" (and {len(outside) - 1} more)" * (len(outside) > 1),
                axis.label(first), axis.label(last), advice,
            )  # fmt: skip

    def _queries(self, questions: Ints) -> Ints:
        self._warn_of_times(questions[:, 3])
        queries, inverse = questions.copy(), questions[:, 0] == UNKNOWN
        queries[inverse, 0] = questions[inverse, 2]
        queries[inverse, 1] += self._run.manifest.num_relations
        queries[:, 2] = 0
        return queries

    def _best(
        self, queries: Ints, top: int, hide_known: bool
    ) -> Iterator[tuple[Ints, Floats, NDArray[np.bool_], float | None]]:
        """For each query: its best entities, their probabilities, which are known, and someone else's share."""
        size = min(_QUESTIONS_AT_ONCE, self._context.model.most_queries)
        for chunk in np.split(queries, range(size, len(queries), size)):
            with out_of_memory("On a GPU, give --device cpu."):
                scores = self._context.scores(chunk)
            if scores.logits.amax().isnan():
                raise StokeError(f"The weights of {self._model_name} give NaN scores. Train the run again.")
            rest = scores.someone_else
            shares = [None] * len(chunk) if rest is None else scores.probability(rest[:, None])[:, 0].tolist()
            for query, row, chances, share in zip(
                chunk, scores.logits, scores.probability(scores.logits), shares, strict=True
            ):
                known = self._context.known_answers(query)
                entities = row.topk(min(top + len(known), len(row))).indices.numpy()
                entities = (entities[~np.isin(entities, known)] if hide_known else entities)[:top]
                yield entities, chances.numpy()[entities], np.isin(entities, known), share
