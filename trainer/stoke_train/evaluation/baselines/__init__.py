"""Untrained baselines, which see what the model sees and rank the same queries among the same candidates.

Each scores a candidate by the subject's facts with it, and breaks ties by anyone's facts with it.
"""

from typing import Any, Protocol

from stoke_common import resources
from stoke_common.arrays import Doubles
from stoke_common.facts import Queries
from stoke_prep.shards import Catalog
from stoke_train.evaluation.baselines.completion import CompletionBaselines
from stoke_train.evaluation.protocol import RankingProtocol

_BYTES_FOR_A_FACT = 80  # of a forecast, at the peak; a little less than most graphs take


def check_room_for_baselines(catalog: Catalog, remedy: str = resources.SMALLER_INPUT) -> None:
    """Refuse baselines that will not fit.

    They are computed last, so call this first. Those of completion read a bounded number of facts at a time.
    """
    if catalog.manifest.visibility.sees_only_the_past:
        facts = sum(map(len, catalog.fact_chunks()))
        resources.check_memory(f"The baselines of {facts:,} facts", facts * _BYTES_FOR_A_FACT, remedy)


class Baselines(Protocol):
    @property
    def settings(self) -> dict[str, dict[str, Any]]:
        """Return what was chosen on valid, for each baseline that has a choice."""

    def ranks(self, queries: Queries) -> dict[str, Doubles]:
        """Return the queries' ranks by each baseline."""


def baselines_of(catalog: Catalog, protocol: RankingProtocol) -> Baselines:
    """Return `recency` and `frequency`, and in a forecast also `last_contact` and `tuned_recency`."""
    if not catalog.manifest.visibility.sees_only_the_past:
        return CompletionBaselines(catalog, protocol)
    from stoke_train.evaluation.baselines.forecast import ForecastBaselines  # completion does without it

    return ForecastBaselines(catalog, protocol)
