"""Other answers that a shard leaves out because there are too many, looked up in the facts instead."""

from dataclasses import replace

import numpy as np

from stoke_common.arrays import Ints, offsets_of
from stoke_common.facts import Facts
from stoke_prep.shards.batch import Batch
from stoke_prep.shards.catalog import Catalog


class UnlistedAnswers:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._answers: dict[tuple[int, ...], Ints] = {}  # by subject, relation and time

    def fill_in(self, batch: Batch, rows: Ints) -> Batch:
        keys = list(
            zip(*(column[rows].tolist() for column in (batch.subject, batch.relation, batch.time)), strict=True)
        )
        self._look_up(set(keys) - self._answers.keys())
        lists = np.split(batch.other_answers, batch.other_offsets[1:-1])
        for row, key in zip(rows, keys, strict=True):
            lists[row] = self._answers[key][self._answers[key] != batch.answer[row]]
        lengths = np.array([len(answers) for answers in lists])
        return replace(batch, other_offsets=offsets_of(lengths), other_answers=np.concatenate(lists))

    def _look_up(self, keys: set[tuple[int, ...]]) -> None:
        if not keys:
            return
        subjects, relations = [subject for subject, _, _ in keys], self._catalog.manifest.num_relations
        chunks = (chunk.in_both_directions(relations) for chunk in map(Facts.from_array, self._catalog.fact_chunks()))
        facts = Facts.concatenate(chunk[np.isin(chunk.subject, subjects)] for chunk in chunks)
        for subject, relation, time in keys:
            answers = (facts.subject == subject) & (facts.relation == relation) & (facts.time == time)
            self._answers[subject, relation, time] = np.unique(facts.object[answers])
