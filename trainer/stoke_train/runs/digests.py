"""Digests of a dataset's names and facts, which tell whether two results are on the same data."""

import hashlib
import json

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints
from stoke_common.facts import Facts
from stoke_common.packed_ids import pack_triple
from stoke_prep.shards import Catalog


def ordered_digest(catalog: Catalog) -> str:
    """It follows the order of the names and of the facts. Files of ranks hold it, so it never changes."""
    digest = hashlib.sha256(json.dumps([catalog.entities, catalog.relations]).encode())
    for split in catalog.manifest.shards:
        digest.update(split.encode())
        for chunk in catalog.fact_chunks(split):
            digest.update(chunk.tobytes())
    return digest.hexdigest()


def unordered_digest(catalog: Catalog) -> str:
    """The same for the same named facts in each split, whatever their order and their ids."""
    digest = hashlib.sha256(json.dumps([sorted(catalog.entities), sorted(catalog.relations)]).encode())
    entity, relation = _places_in_order(catalog.entities), _places_in_order(catalog.relations)
    for split in catalog.manifest.shards:
        total = 0  # a sum of the facts' hashes has no order, and needs no more memory than a chunk
        for facts in map(Facts.from_array, catalog.fact_chunks(split)):
            triples = pack_triple(entity[facts.subject], relation[facts.relation], entity[facts.object])
            total += int(_scrambled(_scrambled(triples.astype(np.uint64)) + facts.time.astype(np.uint64)).sum())
        digest.update(f"{split} {total % 2**64}".encode())
    return digest.hexdigest()


def _places_in_order(names: list[str]) -> Ints:
    return np.argsort(sorted(range(len(names)), key=names.__getitem__))


def _scrambled(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """By the SplitMix64 hash."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
