"""The facts that predictions are made from, and the trees and scores they give."""

import numpy as np
from torch import Tensor

from stoke_prep import limits
from stoke_prep.index import OBJECT_BITS, distinct_rows
from stoke_prep.shards import Batch
from stoke_prep.shards.batch import Ints
from stoke_prep.trees import TreeBuilder
from stoke_train.hardware import Hardware
from stoke_train.run import Run
from stoke_train.scoring import Scorer


class Context:
    """Queries are [B, 4]: subject, relation, an unread answer, and time on the run's axis."""

    def __init__(self, run: Run, facts: Ints, hardware: Hardware) -> None:
        manifest = run.manifest
        # Added facts may come before the run's origin, and indexes count from 0. Models read differences alone.
        self._shift = np.array([0, 0, 0, -min(0, int(facts[:, 3].min()))], np.int32)
        self.span = int(facts[:, 3].min()), int(facts[:, 3].max())
        limits.check("time steps", self.span[1] - self.span[0] + 1, limits.TIME_STEPS, "Check the added facts' times.")
        facts = np.stack(distinct_rows(list((facts + self._shift).T)), axis=1)
        self._builder = TreeBuilder(facts, manifest.num_entities, manifest.num_relations, manifest.tree)
        self.scorer = Scorer(run.best_model(), run.settings, manifest, [facts], hardware)

    def trees(self, queries: Ints, without: Ints | None = None) -> Batch:
        return self._builder.build(queries + self._shift, None if without is None else without + self._shift)

    def logits(self, queries: Ints, without: Ints | None = None) -> Tensor:
        """[B, E]. `without` is as in `TreeBuilder.build`."""
        return self.scorer.logits(
            self.trees(queries, without), None if without is None else without + self._shift
        ).cpu()

    def known_answers(self, query: Ints) -> Ints:
        subject, relation, _, time = map(int, query + self._shift)
        index, key = self._builder.by_relation, (relation << 32) + time
        first, last = index.first_layer[subject : subject + 2]
        low, high = first + np.searchsorted(index.key[first:last], [key, key + 1])
        return index.pair[index.first_pair[low] : index.first_pair[high]] & ((1 << OBJECT_BITS) - 1)
