"""The baselines of a forecast. They read the facts `(s, r, candidate)`, decayed or counted."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints, ranges
from stoke_prep.shards import Catalog, Manifest, both_directions
from stoke_train.evaluation.baselines.shares import in_shares
from stoke_train.evaluation.baselines.ties import rounded
from stoke_train.evaluation.filters import Filter
from stoke_train.features.sight import known_facts, last_seen
from stoke_train.features.sparse import key

_HALF_LIVES = {"recency": (5, 30), "frequency": (math.inf, math.inf)}
_SCORES_AT_ONCE = 1 << 18


def ranks(catalog: Catalog, queries: Ints, filter: Filter) -> dict[str, NDArray[np.float64]]:
    order = np.lexsort(queries.T[[3, 1]])
    relations, starts = np.unique(queries[order, 1], return_index=True)
    ranks = {name: np.empty(len(queries)) for name in _HALF_LIVES}
    for rows, facts in zip(np.split(order, starts[1:]), _facts_of(catalog, relations), strict=True):
        own = _Relation(facts, catalog.manifest)
        size = max(1, _SCORES_AT_ONCE // len(own.objects))
        for chunk in np.split(rows, range(size, len(rows), size)):
            for name, found in own.ranks(queries[chunk], filter):
                ranks[name][chunk] = found
    return ranks


def _facts_of(catalog: Catalog, relations: Ints) -> Iterator[Ints]:
    """For each relation, its facts in order of time, repeats once."""
    count = catalog.manifest.num_relations
    sizes = np.sum([np.bincount(chunk[:, 1], minlength=count) for chunk in known_facts(catalog)], axis=0)
    for share in in_shares(relations, sizes[relations % count]):
        directed = (both_directions(chunk, count) for chunk in known_facts(catalog))
        facts = np.concatenate([chunk[np.isin(chunk[:, 1], share)] for chunk in directed])
        facts = facts[np.lexsort(facts.T[[2, 0, 3, 1]])]
        facts = facts[np.append(True, (facts[1:] != facts[:-1]).any(axis=1))]
        yield from np.split(facts, np.searchsorted(facts[:, 1], share[1:]))


class _Relation:
    """One relation's facts, in order of time. Its queries must come in that order too."""

    def __init__(self, facts: Ints, manifest: Manifest) -> None:
        self._manifest, self._time = manifest, facts[:, 3].astype(np.int64)
        self.objects, self._column = np.unique(facts[:, 2], return_inverse=True)
        self._by_subject = np.argsort(facts[:, 0], kind="stable")
        self._keys = key(facts[:, 0], self._time)[self._by_subject]
        self._anyone = {name: np.zeros(len(self.objects)) for name in _HALF_LIVES}  # decayed to `_step`
        self._step, self._counted = -manifest.time.steps - (manifest.horizon or 0), 0

    def _of_subjects(self, subject: Ints, first: Ints, last: Ints) -> tuple[Ints, Ints]:
        """Each query's subject's facts from step `first` to `last`, as the query's row and the fact's number."""
        low, high = np.searchsorted(self._keys, [key(subject, first), key(subject, np.maximum(first, last + 1))])
        return np.repeat(np.arange(len(subject)), high - low), self._by_subject[ranges(low, high - low)]

    def _advance(self, step: int) -> dict[str, Ints]:
        new = slice(self._counted, int(np.searchsorted(self._time, step, side="right")))
        for name, (_, life) in _HALF_LIVES.items():
            self._anyone[name] *= 0.5 ** ((step - self._step) / life)
            np.add.at(self._anyone[name], self._column[new], 0.5 ** ((step - self._time[new]) / life))
        self._step, self._counted = step, new.stop
        return {name: rounded(values) for name, values in self._anyone.items()}

    def ranks(self, queries: Ints, filter: Filter) -> Iterator[tuple[str, NDArray[np.float64]]]:
        subject, time, size = queries[:, 0], queries[:, 3].astype(np.int64), len(self.objects)
        last, answer = last_seen(time, self._manifest), np.searchsorted(self.objects, queries[:, 2])[:, None]
        steps, step_of = np.unique(last, return_inverse=True)
        anyone = [self._advance(step) for step in steps.tolist()]
        row, fact = self._of_subjects(subject, 0 * last, last)
        true_row, true_fact = self._of_subjects(subject, *filter.span(time))
        for name, (life, _) in _HALF_LIVES.items():
            weights = 0.5 ** ((last[row] - self._time[fact]) / life)
            first = rounded(np.bincount(row * size + self._column[fact], weights, len(queries) * size)).reshape(
                -1, size
            )
            second = np.stack([counts[name] for counts in anyone])[step_of]
            own_first, own_second = (np.take_along_axis(scores, answer, 1) for scores in (first, second))
            first[true_row, self._column[true_fact]] = -1
            np.put_along_axis(first, answer, -1, 1)
            level = first == own_first
            ahead = np.count_nonzero((first > own_first) | (level & (second > own_second)), axis=1)
            tied = np.count_nonzero(level & (second == own_second), axis=1)
            tied += (own_second[:, 0] == 0) * (own_first[:, 0] == 0) * (self._manifest.num_entities - size)
            yield name, 1 + ahead + tied / 2
