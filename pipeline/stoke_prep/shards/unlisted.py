"""Other answers that a shard leaves out because there are too many, looked up in the facts instead."""

from dataclasses import replace

import numpy as np

from stoke_common.arrays import Bools, offsets_of
from stoke_common.facts import Facts
from stoke_common.true_answers import TrueAnswers, question_hashes
from stoke_prep.shards.batch import Batch
from stoke_prep.shards.catalog import Catalog


class UnlistedAnswers:
    """It reads the facts again only when it meets a question that is new to it."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._asked = Facts.from_rows([])  # one fact for each question so far
        self._true_answers = TrueAnswers([], None)

    def fill_in(self, batch: Batch, is_unlisted: Bools) -> Batch:
        """Return the batch with the other answers of its unlisted rows."""
        unlisted = batch.queries[is_unlisted].as_facts()
        looked_up = self._answers_to(unlisted).others(unlisted)
        lengths = np.diff(batch.other_offsets)
        lengths[is_unlisted] = np.diff(looked_up.offsets)
        is_looked_up = np.repeat(is_unlisted, lengths)
        answers = np.empty(len(is_looked_up), np.int32)
        answers[is_looked_up] = looked_up.ids
        answers[~is_looked_up] = batch.other_answers
        return replace(batch, other_offsets=offsets_of(lengths), other_answers=answers)

    def _answers_to(self, facts: Facts) -> TrueAnswers:
        asked = Facts.concatenate([self._asked, facts])
        _, first_of_each = np.unique(question_hashes(asked, ["object"]), return_index=True)
        if len(first_of_each) > len(self._asked):
            self._asked = asked[first_of_each]
            chunks = map(Facts.from_array, self._catalog.fact_chunks(inverses=True))
            self._true_answers = TrueAnswers(chunks, self._asked)
        return self._true_answers
