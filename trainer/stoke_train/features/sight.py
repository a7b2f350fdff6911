"""What a query may see. Trees, counts and paths all follow from this; the pipeline's `trees.sight` says the same."""

from collections.abc import Iterator

import numpy as np

from stoke_common.arrays import Ints
from stoke_prep.shards import Batch, Catalog

CONTEXTS = ("all", "train")


def known_facts(catalog: Catalog, context: str = "train") -> Iterator[Ints]:
    """A query sees the train facts, in chunks of [F, 4]. Only prediction may ask for the context "all"."""
    return catalog.fact_chunks(None if context == "all" else "train")


def left_out(split: str, batch: Batch) -> Ints | None:
    """[B, 4]: a train query does without its own fact."""
    return np.stack([batch.subject, batch.relation, batch.answer, batch.time], axis=1) if split == "train" else None
