"""Which true answers are left out when a query's own is ranked. B queries."""

import numpy as np

from stoke_common.arrays import Ints, offsets_of, owners, ranges
from stoke_common.facts import Facts
from stoke_common.packed_ids import pack_pair, pack_triple, pair_object
from stoke_common.values import one_of
from stoke_prep.shards import Batch, Catalog
from stoke_train.config.settings import FILTERS
from stoke_train.counting.sparse import SparseCounts


class Filter:
    """`time` leaves out the answers of the query's own step, `static` those of any step, and `raw` none."""

    def __init__(self, catalog: Catalog, name: str = "time") -> None:
        self.name, self._steps = one_of("--filter", name, FILTERS), catalog.manifest.time.steps
        self._triples = SparseCounts()
        if name == "static":
            for chunk in map(Facts.from_array, catalog.fact_chunks()):
                facts = chunk.in_both_directions(catalog.manifest.num_relations)
                self._triples.add(facts.subject, pack_pair(facts.relation, facts.object))

    def span(self, time: Ints) -> tuple[Ints, Ints]:
        """[B] twice: the first and the last step whose answers are left out."""
        if self.name == "static":
            return np.zeros_like(time), np.full_like(time, self._steps)
        if self.name == "raw":
            return time, time - 1  # no step at all
        return time, time

    def others(self, batch: Batch) -> tuple[Ints, Ints]:
        """What takes the place of the batch's `other_offsets` and `other_answers`."""
        if self.name == "time":
            return batch.other_offsets, batch.other_answers
        bounds = [pack_triple(batch.subject, relation, 0) for relation in (batch.relation, batch.relation + 1)]
        first, end = np.searchsorted(self._triples.keys, bounds)
        row, answers = owners(end - first), pair_object(self._triples.keys[ranges(first, end - first)])
        other = answers != batch.answer[row]
        return offsets_of(np.bincount(row[other], minlength=len(batch))), answers[other]
