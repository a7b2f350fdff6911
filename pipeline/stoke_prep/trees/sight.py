"""What a query may see. Every row of a shard follows from this; the trainer's `features.sight` says the same.

In completion, where `horizon` is None, it sees the train facts, and a train query does without its own. In a forecast
it sees every fact of any split that is at least `horizon` steps before it.
"""

from collections.abc import Mapping

import numpy as np

from stoke_common.arrays import Ints
from stoke_prep.inputs import limits


def known_facts(facts: Mapping[str, Ints], horizon: int | None) -> Ints:
    return facts["train"] if horizon is None else np.concatenate(list(facts.values()))


def sees_ahead(horizon: int | None) -> int:
    """How many steps after a query's own the latest fact that it sees may be."""
    return 2 * limits.TIME_STEPS if horizon is None else -horizon


def left_out(split: str, queries: Ints, horizon: int | None) -> Ints | None:
    return queries if split == "train" and horizon is None else None
