"""Two untrained baselines, which see what the model sees and rank the same queries over all entities.

Each scores a candidate by the subject's facts with it, and breaks ties by the facts `(anyone, r, candidate)`.
"""

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints
from stoke_prep.shards import Catalog
from stoke_train.evaluation.baselines import completion, forecast
from stoke_train.evaluation.filters import Filter


def baseline_ranks(catalog: Catalog, queries: Ints, filter: Filter) -> dict[str, NDArray[np.float64]]:
    """Of `recency` and `frequency`. `queries` is [B, 4]: subject, relation, answer and time."""
    ranks = completion.ranks if catalog.manifest.horizon is None else forecast.ranks
    return ranks(catalog, queries, filter)
