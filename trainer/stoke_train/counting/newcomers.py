"""Which entities a query has not seen yet."""

from collections.abc import Iterable

import numpy as np

from stoke_common.arrays import Bools, Ints
from stoke_common.facts import Facts


class Newcomers:
    def __init__(self, facts: Iterable[Facts], num_entities: int) -> None:
        self._first_step = np.full(num_entities, np.iinfo(np.int32).max)
        for chunk in facts:
            np.minimum.at(self._first_step, chunk.subject, chunk.time)
            np.minimum.at(self._first_step, chunk.object, chunk.time)

    def after(self, cut: Ints) -> Bools:
        """Return [queries, entities]: whether the entity has no fact up to the query's cut."""
        return self._first_step > cut[:, None]
