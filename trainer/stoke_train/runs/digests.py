"""Digests of a dataset's names, facts and rows, which tell whether two results are on the same data."""

import hashlib
import json
from dataclasses import replace

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.facts import Facts
from stoke_common.intervals import interval_hashes
from stoke_common.packed_ids import fact_hashes
from stoke_prep.shards import Catalog, Shards

_MOST_ROWS_READ = 2_000_000  # of a split. Runs store the digests, so this never changes.


def ordered_digest(catalog: Catalog) -> str:
    """Return a digest that follows the order of the names and of the facts.

    Files of ranks hold it, so it never changes.
    """
    digest = hashlib.sha256(json.dumps([catalog.entities, catalog.relations]).encode())
    for split in catalog.manifest.shards:
        digest.update(split.encode())
        for chunk in catalog.fact_chunks(split):
            digest.update(chunk.tobytes())
        if catalog.manifest.has_intervals:
            digest.update(catalog.intervals(split).to_array().tobytes())
    return digest.hexdigest()


def unordered_digest(catalog: Catalog) -> str:
    """Return a digest that is the same for the same named facts in each split, whatever their order and their ids."""
    digest = hashlib.sha256(json.dumps([sorted(catalog.entities), sorted(catalog.relations)]).encode())
    entity = _places_in_order(catalog.entities)
    relation = _places_in_order(catalog.relations)
    for split in catalog.manifest.shards:
        total = 0  # a sum of the facts' hashes has no order, and needs no more memory than a chunk
        for facts in map(Facts.from_array, catalog.fact_chunks(split)):
            by_name = Facts(entity[facts.subject], relation[facts.relation], entity[facts.object], facts.time)
            total += int(fact_hashes(by_name).view(np.uint64).sum())
        if catalog.manifest.has_intervals:
            whole = catalog.intervals(split)
            whole = replace(
                whole, subject=entity[whole.subject], relation=relation[whole.relation], object=entity[whole.object]
            )
            total += int(interval_hashes(whole).view(np.uint64).sum())
        digest.update(f"{split} {total % 2**64}".encode())
    return digest.hexdigest()


def row_digest(shards: Shards, split: str) -> str:
    return shards.digest(split, _MOST_ROWS_READ)


def row_digests(shards: Shards) -> dict[str, str]:
    """Return what a run keeps, to know its rows again. Only a user's own trees do not follow from the facts."""
    splits = shards.manifest.shards if shards.manifest.tree.own_strategy else ["train"]
    return {split: row_digest(shards, split) for split in splits}


def _places_in_order(names: list[str]) -> Ints:
    return np.argsort(sorted(range(len(names)), key=names.__getitem__))
