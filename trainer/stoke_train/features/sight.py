"""What a query may see. Counts, paths and baselines all follow from this; the pipeline's `trees.sight` says the same.

In completion it sees the train facts, and a train query does without its own. In a forecast it sees every fact of any
split up to its `last_seen` step. Only prediction may ask for another context.
"""

from collections.abc import Iterator

import numpy as np

from stoke_common.arrays import Ints
from stoke_prep.shards import Batch, Catalog, Manifest

CONTEXTS = ("all", "train")


def known_facts(catalog: Catalog, context: str | None = None) -> Iterator[Ints]:
    """In chunks of [F, 4]."""
    context = context or ("train" if catalog.manifest.horizon is None else "all")
    return catalog.fact_chunks(None if context == "all" else "train")


def last_seen(time: Ints, manifest: Manifest) -> Ints:
    assert manifest.horizon is not None
    return time.astype(np.int64) - manifest.horizon


def left_out(split: str, batch: Batch) -> Ints | None:
    """[B, 4], or None for no fact."""
    if split != "train" or batch.candidates:
        return None
    return np.stack([batch.subject, batch.relation, batch.answer, batch.time], axis=1)
