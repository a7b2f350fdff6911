"""Digests of a dataset's names and facts, which tell whether two results are on the same data."""

import hashlib
import json

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.facts import Facts
from stoke_common.packed_ids import fact_hashes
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
            by_name = Facts(entity[facts.subject], relation[facts.relation], entity[facts.object], facts.time)
            total += int(fact_hashes(by_name).view(np.uint64).sum())
        digest.update(f"{split} {total % 2**64}".encode())
    return digest.hexdigest()


def _places_in_order(names: list[str]) -> Ints:
    return np.argsort(sorted(range(len(names)), key=names.__getitem__))
