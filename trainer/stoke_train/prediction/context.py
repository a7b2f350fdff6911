"""The facts that predictions are made from, and the trees and scores they give."""

from functools import cached_property

import numpy as np

from stoke_common.arrays import Floats, Ints
from stoke_prep.inputs import limits
from stoke_prep.shards import Batch, Catalog, both_directions
from stoke_prep.trees.index import distinct_rows
from stoke_prep.trees.rows import RowBuilder
from stoke_train.features.sight import last_seen
from stoke_train.models.interface import Model, Scores
from stoke_train.runtime.hardware import Hardware


class Context:
    """Queries are [B, 4]: subject, relation, an unread answer, and time on the run's axis."""

    def __init__(self, catalog: Catalog, model: Model, facts: Ints, hardware: Hardware) -> None:
        manifest = catalog.manifest
        # Added facts may come before the run's origin, and indexes count from 0. Models read differences alone.
        self._shift = np.array([0, 0, 0, -min(0, int(facts[:, 3].min()))], np.int32)
        self.span = int(facts[:, 3].min()), int(facts[:, 3].max())
        limits.check("time steps", self.span[1] - self.span[0] + 1, limits.TIME_STEPS, "Check the added facts' times.")
        facts = np.stack(distinct_rows(list((facts + self._shift).T)), axis=1)
        self._facts, self._relations = facts, manifest.num_relations
        self._builder = RowBuilder(facts, catalog.entities, catalog.relations, manifest.tree, manifest.horizon)
        self.model = model.place(hardware, [facts])

    def trees(self, queries: Ints, without: Ints | None = None) -> Batch:
        return self._builder.build(queries + self._shift, None if without is None else without + self._shift)

    def scores(self, queries: Ints, without: Ints | None = None) -> Scores:
        """On the host. `without` is as in `TreeBuilder.build`."""
        batch, without = self.trees(queries, without), None if without is None else without + self._shift
        logits, choices, someone_else = self.model.scores(batch, without, self.model.temperature)
        return Scores(logits.cpu(), choices.cpu(), None if someone_else is None else someone_else.cpu())

    def judge(self, queries: Ints, without: Ints | None) -> Floats:
        """[B]: the log-probability of each query's answer, which is read here."""
        batch, without = self.trees(queries, without), None if without is None else without + self._shift
        return self.model.judge(batch, without).cpu().numpy()

    @property
    def facts(self) -> Ints:
        """[F, 4]: distinct, and in order."""
        facts: Ints = self._facts - self._shift
        return facts

    @cached_property
    def directed(self) -> Ints:
        """[2F, 4]: the facts in both directions, by subject and then by time."""
        facts = both_directions(self.facts, self._relations)
        return np.asfortranarray(facts[np.lexsort(facts.T[[3, 0]])])

    def seen_of(self, entity: int, time: int) -> Ints:
        """The entity's part of `directed` that a query at `time` sees."""
        first, last = np.searchsorted(self.directed[:, 0], np.array([entity, entity + 1], self.directed.dtype))
        return self.seen(self.directed[first:last], time)

    def seen(self, facts: Ints, time: int) -> Ints:
        manifest = self.model.manifest
        return facts if manifest.horizon is None else facts[facts[:, 3] <= last_seen(np.array(time), manifest)]

    def known_answers(self, query: Ints) -> Ints:
        return self._builder.known_answers(query + self._shift)
