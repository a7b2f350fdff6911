"""The facts that predictions are made from, and the trees and scores they give."""

import numpy as np
from torch import Tensor

from stoke_common.arrays import Ints
from stoke_prep.inputs import limits
from stoke_prep.shards import Batch
from stoke_prep.trees.builder import TreeBuilder
from stoke_prep.trees.index import distinct_rows, objects_at
from stoke_train.models.loading import best_model
from stoke_train.runs.folder import Run
from stoke_train.runtime.hardware import Hardware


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
        self.model = best_model(run).place(hardware, [facts])

    def trees(self, queries: Ints, without: Ints | None = None) -> Batch:
        return self._builder.build(queries + self._shift, None if without is None else without + self._shift)

    def logits(self, queries: Ints, without: Ints | None = None) -> Tensor:
        """[B, E]. `without` is as in `TreeBuilder.build`."""
        return self.model.logits(self.trees(queries, without), None if without is None else without + self._shift).cpu()

    def known_answers(self, query: Ints) -> Ints:
        subject, relation, _, time = map(int, query + self._shift)
        return objects_at(self._builder.by_relation, subject, relation, time)
