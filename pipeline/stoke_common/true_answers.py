"""All true answers to some questions. The ranking filter leaves these out, but for the one that is being ranked."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Doubles, Ints, changes, find_sorted, offsets_of, owners, ranges
from stoke_common.facts import Facts
from stoke_common.packed_ids import fact_hashes


class Lists(NamedTuple):
    """A list of ids for each of some rows, end to end: row `i` has `ids[offsets[i]:offsets[i + 1]]`."""

    offsets: Ints
    ids: Ints
    weights: Doubles | None = None  # of each id, where not all count whole

    @property
    def rows(self) -> Ints:
        """Return the row of each id."""
        return owners(np.diff(self.offsets))

    def sums(self, values: Ints) -> NDArray[Any]:
        """Return each row's weighted sum of `values`, whose last axis has a value for each id."""
        if self.weights is not None:
            rows = self.rows
            return np.apply_along_axis(
                lambda weighted: np.bincount(rows, weighted, len(self.offsets) - 1), -1, values * self.weights
            )
        before = np.zeros((*values.shape[:-1], len(self.ids) + 1), np.int64)
        np.cumsum(values, axis=-1, out=before[..., 1:])
        return np.diff(before[..., self.offsets])


def question_hashes(facts: Facts, ignored: Iterable[str]) -> Ints:
    """Return a hash of each fact, which is the same for facts that differ only in the `ignored` columns."""
    return fact_hashes(replace(facts, **dict.fromkeys(ignored, np.zeros(len(facts), np.int32))))


class TrueAnswers:
    """The answers that some facts give to questions. A *question* is a fact with one column left open.

    Args:
        chunks: The true facts, a part at a time.
        asked: Keep only the answers to these facts' questions, so that memory goes with them. None keeps all.
        open_column: The column that a question asks for.
        at_any_time: Take a fact as an answer whatever its time.
    """

    def __init__(
        self, chunks: Iterable[Facts], asked: Facts | None, open_column: str = "object", at_any_time: bool = False
    ) -> None:
        self._open_column = open_column
        self._ignored = {open_column, "time"} if at_any_time else {open_column}
        if asked is not None:
            chunks = self._answering(chunks, asked)
        questions = [np.empty(0, np.int64)]
        answers = [np.empty(0, np.int32)]
        for facts in chunks:
            question, answer = _distinct(question_hashes(facts, self._ignored), getattr(facts, open_column))
            questions.append(question)
            answers.append(answer)
        self._questions, self._answers = _distinct(np.concatenate(questions), np.concatenate(answers))

    def _answering(self, chunks: Iterable[Facts], asked: Facts) -> Iterable[Facts]:
        """Yield those facts of each chunk that answer a question of `asked`."""
        subjects = np.unique(asked.subject)
        questions = np.unique(question_hashes(asked, self._ignored))
        for chunk in chunks:
            facts = chunk[np.isin(chunk.subject, subjects)]  # quicker than hashing them all
            _, is_asked = find_sorted(questions, question_hashes(facts, self._ignored))
            yield facts[is_asked]

    def others(self, asked: Facts) -> Lists:
        """Return, for each of these facts, the other answers to its question, in ascending order."""
        question = question_hashes(asked, self._ignored)
        first = np.searchsorted(self._questions, question, "left")
        counts = np.searchsorted(self._questions, question, "right") - first
        row = owners(counts)
        answers = self._answers[ranges(first, counts)]
        is_other = answers != getattr(asked, self._open_column)[row]
        return Lists(offsets_of(np.bincount(row[is_other], minlength=len(asked))), answers[is_other])


def _distinct(questions: Ints, answers: Ints) -> tuple[Ints, Ints]:
    """Return each question with each of its answers once, in ascending order."""
    order = np.lexsort((answers, questions))
    kept = order[changes([questions[order], answers[order]])]
    return questions[kept], answers[kept]
