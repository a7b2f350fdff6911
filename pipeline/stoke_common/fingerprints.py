"""Facts as 64-bit numbers that follow from their names and their time, and so are the same under any ids.

Splits are drawn from them, and runs and model folders store them. So none of these functions ever changes.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints, slices
from stoke_common.facts import Facts
from stoke_common.intervals import Intervals
from stoke_common.packed_ids import split_mix
from stoke_common.time_axis import TimeAxis

Hashes = NDArray[np.uint64]

DRAWS = 1_000_000  # a fact's draw is a whole number below this
_FACTS_AT_ONCE = 1 << 18


def _hash_of(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


class _NameHashes:
    """The hash of each name, which is worked out when it is first needed. An id map may skip millions of ids."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._hashes = np.zeros(len(names), np.uint64)

    def of(self, ids: Ints) -> Hashes:
        new = np.unique(ids[self._hashes[ids] == 0])
        self._hashes[new] = np.array([_hash_of(self._names[i]) for i in new.tolist()], np.uint64)
        return self._hashes[ids]


class Fingerprints:
    """The fingerprints of facts that have ids among these names, and steps on this axis."""

    def __init__(self, entities: Sequence[str], relations: Sequence[str], axis: TimeAxis) -> None:
        self._entities = _NameHashes(entities)
        self._relations = _NameHashes(relations)
        self._axis = axis

    def of(self, facts: Facts, dated: bool = True) -> Hashes:
        """Return each fact's fingerprint. Unless they are `dated`, facts that differ in time alone have the same."""
        fingerprints = np.empty(len(facts), np.uint64)
        for rows in slices(len(facts), _FACTS_AT_ONCE):
            part = facts[rows]
            mixed = split_mix(self._entities.of(part.subject))
            mixed = split_mix(mixed + self._relations.of(part.relation))
            mixed = split_mix(mixed + self._entities.of(part.object))
            if dated:
                mixed = split_mix(mixed + self._axis.moments(part.time).view(np.uint64))
            fingerprints[rows] = mixed
        return fingerprints

    def draws(self, facts: Facts, seed: int, dated: bool = True) -> Ints:
        """Return a number below DRAWS for each fact, which is as good as random. The lowest go to train."""
        of_seed = np.uint64(_hash_of(str(seed)))
        draws = np.empty(len(facts), np.int32)
        for rows in slices(len(facts), _FACTS_AT_ONCE):
            draws[rows] = split_mix(self.of(facts[rows], dated) + of_seed) % np.uint64(DRAWS)
        return draws

    def digest(self, chunks: Iterable[Facts]) -> str:
        """Return a digest of some distinct facts, whatever their order."""
        total = sum(int(self._with_ends(facts).sum()) for facts in chunks)
        return f"{total % 2**64:016x}"

    def _with_ends(self, facts: Facts) -> Hashes:
        fingerprints = self.of(facts)
        if isinstance(facts, Intervals):
            fingerprints = split_mix(fingerprints + self._axis.moments(facts.end).view(np.uint64))
            fingerprints = split_mix(fingerprints + facts.bounds.astype(np.uint64))
        return fingerprints
