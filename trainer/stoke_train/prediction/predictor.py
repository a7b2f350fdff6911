"""Asking a trained run questions."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stoke_common.arrays import Floats, Ints, ranges
from stoke_common.console import spelled
from stoke_common.files import replacing
from stoke_common.values import one_of, whole
from stoke_prep.inputs.files import several
from stoke_prep.inputs.form import Form
from stoke_prep.inputs.questions import UNKNOWN, read_names
from stoke_prep.inputs.table import Table, from_rows
from stoke_prep.shards import StokeError
from stoke_train.features.sight import CONTEXTS, known_facts
from stoke_train.prediction.cautions import Cautions
from stoke_train.prediction.context import Context
from stoke_train.prediction.explanation import Answer, Evidence, Explanation
from stoke_train.prediction.knowledge import Knowledge, input_paths
from stoke_train.prediction.odds import Oracle, as_queries, is_plain
from stoke_train.prediction.sheets import write_table
from stoke_train.runs.outputs import check_output
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.memory import check_memory, out_of_memory

_Path = str | os.PathLike[str]
_Names = Iterable[str] | os.PathLike[str]
_ASKED = ("subject", "relation", "object", "time")
_ANSWERED = pl.Schema({"entity": pl.String, "score": pl.Float64, "known": pl.Boolean, "likeliest_time": pl.String})
_ISO_DATE = "%Y-%m-%d"
_BYTES_PER_ROW, _BYTES_PER_EXPLAINED = 150, 8000


class _Best(NamedTuple):
    """A question's answers, best first."""

    choices: Ints
    scores: Floats
    known: NDArray[np.bool_]
    steps: Ints | None
    someone_else: float | None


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
        self._run, self._vocabulary = known.catalog, known.vocabulary
        added = [known.read(given, self._form) for given in add_facts]
        seen = np.concatenate([*known_facts(self._run, context), *added])
        with out_of_memory("The model and its facts do not fit. On a GPU, give --device cpu."):
            self._context = Context(self._run, known.model, seen, Hardware.choose(device, "float32"))
        self._oracle, self._cautions = Oracle(self._context, known.model_name), Cautions(self._run, self._context)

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
        candidates: _Names | None = None,
    ) -> list[Answer]:
        """The `top` answers, best first, for the one of `subject`, `relation` and `object` that is "?".

        `time` may be a range, as "FIRST..LAST". `candidates` are the names to choose among, or a `Path` to them.
        `explain` fills in each answer's evidence. `html` names a page to write, with the tree and the evidence.
        """
        top = whole("--top", top, 1, math.inf)
        if html:
            check_output(html, [*self._files, *_file_of(candidates)])
        if html or explain:
            self._check_answers_fit(1, top, _BYTES_PER_EXPLAINED)
        # A date object is spelt in ISO, whatever form the data had.
        form = _ISO_DATE if isinstance(time, date) and not isinstance(time, datetime) else self._form.time_format
        questions = self._vocabulary.question(str(subject), str(relation), str(object), str(time), form)
        if html and not is_plain(questions[0]):
            raise StokeError("--html draws one tree, so it needs one relation and one time. --explain works here.")
        (best,) = self._best(questions, top, hide_known, candidates)
        answers = [
            Answer(name, float(score), bool(known), (), best.someone_else, when)
            for name, score, known, when in zip(*self._columns(questions[0], best).values(), strict=True)
        ]
        if not (html or explain):
            return answers
        if not is_plain(questions[0]):
            return [replace(a, evidence=self._evidence(questions[0], best, i)) for i, a in enumerate(answers)]
        explanation = Explanation(self._run, self._context, self._query(questions[0]), best.choices)
        answers = [replace(answer, evidence=explanation.evidence(i)) for i, answer in enumerate(answers)]
        if html:
            from stoke_train.prediction.page import render  # only a page pays for importing Jinja

            preset = self._context.model.settings.run.preset
            page = render(self._run, preset, self._spell(questions[0]), answers, explanation)
            with replacing(Path(html)) as partial:
                partial.write_text(page, encoding="utf-8")
        return answers

    def predict_file(
        self,
        queries: Any,
        out: _Path | None = None,
        *,
        top: int = 10,
        hide_known: bool = False,
        candidates: _Names | None = None,
    ) -> pl.DataFrame:
        """Answer a file or a table of questions, a row per answer, and write that to `out`: a .csv or .parquet file.

        The columns are `query` (from 1), `subject`, `relation`, `object`, `time`, `rank`, `entity`, `score`, `known`.
        """
        top = whole("--top", top, 1, math.inf)
        if out is not None:
            check_output(out, [*input_paths(queries), *self._files, *_file_of(candidates)])
        questions = self._vocabulary.questions(queries, self._form)
        self._check_answers_fit(len(questions), top, _BYTES_PER_ROW)
        found = list(self._best(questions, top, hide_known, candidates))
        counts = np.array([len(best.choices) for best in found])
        query, parts = np.repeat(np.arange(len(questions)), counts), list(map(self._columns, questions, found))
        asked = pl.DataFrame([self._spell(question) for question in questions], _ASKED, orient="row")
        answers = {name: [value for part in parts for value in part[name]] for name in _ANSWERED}
        frame = asked[query].select(
            pl.Series("query", query + 1), pl.all(), rank=pl.Series(ranges(np.ones_like(counts), counts))
        )
        frame = frame.hstack(pl.DataFrame(answers, _ANSWERED))
        if (questions[:, 3] == questions[:, 4]).all():
            frame = frame.drop("likeliest_time")
        if any(best.someone_else is not None for best in found):
            shares = pl.Series([best.someone_else for best in found], dtype=pl.Float64)
            frame = frame.with_columns(someone_else=shares.gather(query))
        if out is not None:
            write_table(frame, Path(out))
        return frame

    def _check_answers_fit(self, questions: int, top: int, size: int) -> None:
        count = questions * min(top, self._run.manifest.num_entities)
        check_memory(count * size, f"{count:,} answers", "Lower --top, or ask fewer questions at a time.", share=0.25)

    def _spell(self, question: Ints) -> tuple[str, str, str, str]:
        names = (None if e == UNKNOWN else self._run.entities[e] for e in question[[0, 2]])
        subject, target = ("?" if name is None else spelled(name) if name == "?" else name for name in names)
        relation = "?" if question[1] == UNKNOWN else self._run.relations[question[1]]
        return subject, relation, target, "..".join(map(self._run.manifest.time.label, np.unique(question[3:])))

    def _columns(self, question: Ints, best: _Best) -> dict[str, list[Any]]:
        names, label = (
            self._run.relations if question[1] == UNKNOWN else self._run.entities,
            self._run.manifest.time.label,
        )
        times = [None] * len(best.choices) if best.steps is None else list(map(label, best.steps))
        values = ([names[choice] for choice in best.choices], best.scores.tolist(), best.known.tolist(), times)
        return dict(zip(_ANSWERED, values, strict=True))

    def _query(self, question: Ints) -> Ints:
        query: Ints = as_queries(question[None], self._run.manifest.num_relations)[0]
        return query

    def _evidence(self, question: Ints, best: _Best, answer: int) -> tuple[Evidence, ...]:
        """For the plain question nearest to this one: at the answer's step, and with its relation."""
        plain, entity = question.copy(), best.choices[answer]
        if best.steps is not None:
            plain[3:] = best.steps[answer]
        if question[1] == UNKNOWN:
            plain[1:3], entity = (entity, UNKNOWN), question[2]
        return Explanation(self._run, self._context, self._query(plain), np.array([entity])).evidence(0)

    def _candidates(self, given: _Names) -> Table:
        if files := _file_of(given):
            table = read_names(files[0], self._form.encoding)
        else:
            table = replace(from_rows("The candidates", [(str(name),) * 4 for name in several(given)]), counted_in="")
        if not len(table.frame):
            raise StokeError(f"{table.source}: there is no name to choose among. Give at least one.")
        return table

    def _best(self, questions: Ints, top: int, hide_known: bool, candidates: _Names | None) -> Iterator[_Best]:
        gaps, allowed = (questions[:, :3] == UNKNOWN).argmax(1), {}
        if candidates is not None:
            names = self._candidates(candidates)
            allowed = {gap: np.unique(self._vocabulary.ids_of(_ASKED[gap], names)) for gap in np.unique(gaps)}
        self._cautions.warn(questions)
        for gap, odds in zip(gaps, self._oracle.odds(questions), strict=True):
            order = odds.order[allowed[gap]] if allowed else odds.order
            choices = order.topk(min(top + len(odds.known), len(order))).indices.numpy()
            choices = allowed[gap][choices] if allowed else choices
            choices = (choices[~np.isin(choices, odds.known)] if hide_known else choices)[:top]
            steps, known = None if odds.step is None else odds.step[choices], np.isin(choices, odds.known)
            yield _Best(choices, odds.probability.numpy()[choices], known, steps, odds.someone_else)


def _file_of(candidates: _Names | None) -> list[Path]:
    return [Path(candidates)] if isinstance(candidates, os.PathLike) else []
