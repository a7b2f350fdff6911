"""The baselines of completion. `counting/recency.py` has their scores, from the subject's train facts.

Both break ties by the number of train facts `(anyone, r, candidate)`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Doubles, Ints, offsets_of, split_by_cost
from stoke_common.facts import Facts, Queries
from stoke_common.packed_ids import pack_cell
from stoke_common.true_answers import Lists
from stoke_prep.shards import Catalog
from stoke_train.counting.recency import MOST_QUERIES, PartnerScores, score_partners
from stoke_train.counting.sparse import SparseCounts
from stoke_train.evaluation.baselines.rules import NO_SCORE, RuleRanker, RuleScores
from stoke_train.evaluation.protocol import RankingProtocol

_FACTS_AT_ONCE = 1 << 21
_PARTNERS_AT_ONCE = 1 << 15


class CompletionBaselines:
    def __init__(self, catalog: Catalog, protocol: RankingProtocol) -> None:
        self.settings: dict[str, dict[str, Any]] = {}  # nothing is chosen on valid
        self._catalog = catalog
        self._protocol = protocol
        self._tie_breaker = SparseCounts()
        self._degree = np.zeros(catalog.manifest.num_entities, np.int64)
        for facts in self._train_chunks():
            self._tie_breaker.add(facts.relation, facts.object)
            self._degree += np.bincount(facts.subject, minlength=len(self._degree))

    def _train_chunks(self) -> Iterator[Facts]:
        num_relations = self._catalog.manifest.num_relations
        return (chunk.in_both_directions(num_relations) for chunk in self._catalog.visible_fact_chunks())

    def ranks(self, queries: Queries) -> dict[str, Doubles]:
        as_strangers = self._all_as_strangers(queries)
        blocks = _in_blocks(score_partners(queries, self._facts_of))
        scored = (self._joined(block, queries, as_strangers) for block in blocks)
        recency, frequency = RuleRanker(queries, self._protocol).ranks(scored)
        return {"recency": recency, "frequency": frequency}

    def _facts_of(self, subjects: Ints) -> Iterator[Facts]:
        """Yield the facts of each subject, in order of object. To bound memory, each pass reads only some subjects."""
        for wanted in split_by_cost(subjects, self._degree[subjects], _FACTS_AT_ONCE):
            facts = Facts.concatenate(chunk[np.isin(chunk.subject, wanted)] for chunk in self._train_chunks())
            order = np.argsort(pack_cell(facts.subject, facts.object))
            for rows in np.split(order, np.searchsorted(facts.subject[order], wanted[1:])):
                yield facts[rows]

    def _joined(self, block: list[PartnerScores], queries: Queries, as_strangers: Ints) -> tuple[Ints, RuleScores]:
        """Return the scores of several subjects' queries as one, and the numbers of those queries."""
        rows = np.concatenate([part.rows for part in block])
        lengths = np.repeat([len(part.partners) for part in block], [len(part.rows) for part in block])
        partners = np.concatenate([np.tile(part.partners, len(part.rows)) for part in block])
        recency = np.concatenate([part.recency.ravel() for part in block])
        frequency = np.concatenate([part.frequency.ravel() for part in block])
        relation = queries.relation[rows]
        return rows, RuleScores(
            partners=Lists(offsets_of(lengths), partners),
            score=np.stack([_rounded(recency), np.where(frequency > 0, frequency, NO_SCORE)]),
            tie_breaker=lambda row, entity: self._tie_breaker.cells(relation[row], entity)[None],
            all_as_strangers=lambda: as_strangers[None, rows],
        )

    def _all_as_strangers(self, queries: Queries) -> Ints:
        """Return the half places of all entities by the tie-breaker alone, which are found in its sorted counts."""
        relation = queries.relation
        answer_count = self._tie_breaker.cells(relation, queries.answer)
        of_relation, _, count = self._tie_breaker.entries(np.arange(relation.max() + 1))
        ascending = np.sort(pack_cell(of_relation, count))
        end = np.searchsorted(ascending, pack_cell(relation + 1, 0))
        ahead = end - np.searchsorted(ascending, pack_cell(relation, answer_count + 1))
        not_behind = end - np.searchsorted(ascending, pack_cell(relation, answer_count))
        places: Ints = ahead + np.where(answer_count > 0, not_behind, len(self._degree))  # counts of 0 are not stored
        return places


def _in_blocks(parts: Iterable[PartnerScores]) -> Iterator[list[PartnerScores]]:
    """Gather small parts, since most subjects have too few queries to be worth a pass of their own."""
    block: list[PartnerScores] = []
    queries = 0
    partners = 0
    for part in parts:
        block.append(part)
        queries += len(part.rows)
        partners += part.recency.size
        if queries >= MOST_QUERIES or partners >= _PARTNERS_AT_ONCE:
            yield block
            block = []
            queries = 0
            partners = 0
    if block:
        yield block


def _rounded(values: NDArray[np.float64]) -> Ints:
    """Return integers in the same order, which are equal where the values differ only by how they were summed."""
    return (values.view(np.int64) + (1 << 15)) >> 16
