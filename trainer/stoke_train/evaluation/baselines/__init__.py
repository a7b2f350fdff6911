"""Untrained baselines, which see what the model sees and rank the same queries among the same candidates.

Each scores a candidate by the subject's facts with it, and breaks ties by anyone's facts with it.
"""

from typing import Any

from stoke_common import room
from stoke_common.arrays import Doubles
from stoke_common.facts import Queries
from stoke_common.task import Task
from stoke_prep.shards import Catalog
from stoke_train.evaluation.baselines import completion
from stoke_train.evaluation.protocol import RankingProtocol

_BYTES_FOR_A_FACT = 350  # of a forecast, in one direction, at the peak; a little less than most graphs take


def check_room_for_baselines(catalog: Catalog, protocol: RankingProtocol, remedy: str = room.SMALLER_INPUT) -> None:
    """They are computed last, so call this first. Those of completion read a bounded number of facts at a time."""
    if catalog.manifest.task == Task.FORECAST:
        facts, directions = sum(map(len, catalog.fact_chunks())), 1 if protocol.objects_only else 2
        room.check_memory(f"The baselines of {facts:,} facts", facts * directions * _BYTES_FOR_A_FACT, remedy)


class Baselines:
    """`recency` and `frequency`, and in a forecast also `last_contact` and `tuned_recency`."""

    def __init__(self, catalog: Catalog, protocol: RankingProtocol) -> None:
        self._catalog, self._protocol = catalog, protocol
        self._of_forecast = None
        if catalog.manifest.task == Task.FORECAST:
            from stoke_train.evaluation.baselines.forecast import ForecastBaselines  # completion does without it

            self._of_forecast = ForecastBaselines(catalog, protocol)

    def ranks(self, queries: Queries) -> dict[str, Doubles]:
        if self._of_forecast:
            return self._of_forecast.ranks(queries)
        return completion.ranks(self._catalog, queries, self._protocol.filter)

    def settings(self, name: str) -> dict[str, Any]:
        """What was chosen for a baseline on valid."""
        return self._of_forecast.settings.get(name, {}) if self._of_forecast else {}
