"""Two untrained baselines, which see what the model sees and rank the same queries over all entities.

Each scores a candidate by the subject's facts with it, and breaks ties by the facts `(anyone, r, candidate)`.
"""

from stoke_common.arrays import Doubles
from stoke_common.facts import Queries
from stoke_common.task import Task
from stoke_prep.shards import Catalog
from stoke_train.evaluation.baselines import completion, forecast
from stoke_train.evaluation.filters import Filter


def baseline_ranks(catalog: Catalog, queries: Queries, filter: Filter) -> dict[str, Doubles]:
    """Of `recency` and `frequency`."""
    ranks = forecast.ranks if catalog.manifest.task == Task.FORECAST else completion.ranks
    return ranks(catalog, queries, filter)
