"""The baselines of completion, a subject at a time: Q of its queries, and N partners that it has in any split.

`frequency` counts the train facts `(s, r, candidate)`. `recency` sums 1 / (1 + distance in time) over the subject's
train facts with the candidate, a tenth as much where the relation is not the query's.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints
from stoke_prep.shards import Catalog, both_directions
from stoke_train.evaluation.baselines.shares import in_shares
from stoke_train.evaluation.baselines.ties import rounded
from stoke_train.evaluation.filters import Filter
from stoke_train.features.sight import known_facts
from stoke_train.features.sparse import SparseCounts, key

_WEIGHTS_AT_ONCE = 1 << 18


def ranks(catalog: Catalog, queries: Ints, filter: Filter) -> dict[str, NDArray[np.float64]]:
    manifest, roles = catalog.manifest, SparseCounts()
    degree = np.zeros(manifest.num_entities, np.int64)
    for chunk in known_facts(catalog):
        subject, relation, target, _ = both_directions(chunk, manifest.num_relations).T
        roles.add(relation, target)
        degree += np.bincount(subject, minlength=len(degree))
    everyone = _rivals_by_role(roles, queries, manifest.num_entities)
    found = {name: np.empty(len(queries)) for name in ("recency", "frequency")}
    order = np.argsort(queries[:, 0], kind="stable")
    subjects, starts = np.unique(queries[order, 0], return_index=True)
    for own, facts in zip(np.split(order, starts[1:]), _facts_of(catalog, subjects, degree), strict=True):
        size = max(1, _WEIGHTS_AT_ONCE // len(facts))
        for rows in np.split(own, range(size, len(own), size)):
            for name, halves in _halves_ahead(queries[rows], facts, roles, everyone[rows], filter):
                found[name][rows] = 1 + halves / 2
    return found


def _rivals_by_role(roles: SparseCounts, queries: Ints, num_entities: int) -> Ints:
    """[B]: were ties alone to decide, twice the entities ahead of the answer, plus those level with it."""
    relation, own = queries[:, 1], roles.cells(queries[:, 1], queries[:, 2])
    row, _, count = roles.entries(np.arange(relation.max() + 1))
    level, above, end = np.searchsorted(
        np.sort(key(row, count)), [key(relation, own), key(relation, own + 1), key(relation + 1, 0)]
    )
    halves: Ints = np.where(own > 0, 2 * end - above - level, num_entities + end - above)
    return halves


def _facts_of(catalog: Catalog, subjects: Ints, degree: Ints) -> Iterator[Ints]:
    """For each subject, its facts of all splits by object, with a fifth column that is 1 in train."""
    for share in in_shares(subjects, degree[subjects]):
        parts = []
        for split in catalog.manifest.shards:
            for chunk in catalog.fact_chunks(split):
                directed = both_directions(chunk, catalog.manifest.num_relations)
                own = directed[np.isin(directed[:, 0], share)]
                parts.append(np.pad(own, [(0, 0), (0, 1)], constant_values=split == "train"))
        facts = np.concatenate(parts)
        facts = facts[np.argsort(key(facts[:, 0], facts[:, 2]))]
        yield from np.split(facts, np.searchsorted(facts[:, 0], share[1:]))


def _halves_ahead(
    queries: Ints, facts: Ints, roles: SparseCounts, everyone: Ints, filter: Filter
) -> Iterator[tuple[str, Ints]]:
    """[Q] for each baseline: twice the rivals ahead of the answer, plus those level with it."""
    _, relation, target, time, seen = facts.T
    partners, starts = np.unique(target, return_index=True)
    asked, answer, when = queries[:, 1, None], queries[:, 2, None], queries[:, 3, None]
    same, (earliest, latest), is_answer = relation == asked, filter.span(when), partners == answer
    rival = ~np.logical_or.reduceat(same & (time >= earliest) & (time <= latest), starts, 1) & ~is_answer
    role = roles.cells(asked, partners)
    by_role = 1 + np.sign(role - role[is_answer][:, None])
    weights = {"recency": np.where(same, seen, seen / 10) / (1 + abs(time - when)), "frequency": same * seen}
    for name, weight in weights.items():
        scores = rounded(np.add.reduceat(weight, starts, 1))
        own = scores[is_answer][:, None]
        among_partners = (rival * np.where(scores == own, by_role, 2 * (scores > own))).sum(1)
        yield name, among_partners + (own[:, 0] == 0) * (everyone - by_role.sum(1))
