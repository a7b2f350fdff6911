"""What a reader looks up in the catalog for its rows: their names and dates, and answers too many to store."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from stoke_common.arrays import Bools, Ints, offsets_of
from stoke_common.facts import Facts
from stoke_common.true_answers import TrueAnswers, question_hashes
from stoke_prep.shards.batch import Batch
from stoke_prep.shards.catalog import Catalog


class UnlistedAnswers:
    """This looks up the answers that were too many to store.

    It reads the facts again only when it meets a question that is new to it.
    """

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


def named_branches(catalog: Catalog, batch: Batch, rows: Ints) -> pa.Table:
    """Return the batch's branches in names and dates.

    `rows` has the number of each of the batch's queries in its split.
    """
    manifest = catalog.manifest
    entities = pa.array(catalog.entities, pa.large_string())
    row, relation, target, displacement = batch.branches(manifest.num_entities)
    is_inverse = relation >= manifest.num_relations
    subject = batch.subject[row]
    steps, step_of_branch = np.unique(batch.time[row] + displacement, return_inverse=True)
    return pa.table(
        {
            "query": rows[row].astype(np.int64),
            "subject": entities.take(np.where(is_inverse, target, subject)),
            "relation": pa.array(catalog.relations, pa.large_string()).take(relation % manifest.num_relations),
            "object": entities.take(np.where(is_inverse, subject, target)),
            "time": pa.array(map(manifest.time.label, steps), pa.large_string()).take(step_of_branch),
            "displacement": displacement,
            "inverse": is_inverse,
        }
    )
