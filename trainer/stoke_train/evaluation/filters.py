"""Which true answers are no rivals of a query's own. B queries."""

import numpy as np

from stoke_common.arrays import Ints, offsets_of, ranges
from stoke_common.values import one_of
from stoke_prep.shards import Batch, Catalog, both_directions
from stoke_train.config.settings import FILTERS
from stoke_train.features.sparse import SparseCounts, key, relation_and_entity


class Filter:
    """`time` leaves out the answers of the query's own step, `static` those of any step, and `raw` none."""

    def __init__(self, catalog: Catalog, name: str = "time") -> None:
        self.name, self._steps = one_of("--filter", name, FILTERS), catalog.manifest.time.steps
        self._triples = SparseCounts()
        for chunk in catalog.fact_chunks() if name == "static" else ():
            subject, relation, target, _ = both_directions(chunk, catalog.manifest.num_relations).T
            self._triples.add(subject, relation_and_entity(relation, target))

    def span(self, time: Ints) -> tuple[Ints, Ints]:
        """[B] twice: the first and the last step whose answers are left out."""
        if self.name == "static":
            return np.zeros_like(time), np.full_like(time, self._steps)
        return time, time - (self.name == "raw")

    def others(self, batch: Batch) -> tuple[Ints, Ints]:
        """What takes the place of the batch's `other_offsets` and `other_answers`."""
        if self.name == "time":
            return batch.other_offsets, batch.other_answers
        low, high = (key(batch.subject, relation_and_entity(batch.relation + i, 0 * batch.answer)) for i in (0, 1))
        first, last = np.searchsorted(self._triples.keys, [low, high])
        row = np.repeat(np.arange(len(batch)), last - first)
        answers = self._triples.keys[ranges(first, last - first)] - low[row]
        other = answers != batch.answer[row]
        return offsets_of(np.bincount(row[other], minlength=len(batch))), answers[other]
