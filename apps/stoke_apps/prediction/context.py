"""A model with the facts that it predicts from, and the rows and scores that they give."""

import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from stoke_common import limits
from stoke_common.arrays import Bools, Floats, Ints
from stoke_common.facts import NO_FACT, Fact, Facts, Queries
from stoke_common.intervals import Holding, Intervals, distinct, last_steps
from stoke_prep.rows import RowBuilder
from stoke_prep.shards import Batch, Candidates, Catalog
from stoke_prep.trees.own import Strategy
from stoke_train.counting.history import NEVER, History
from stoke_train.interface import Model, Scores
from stoke_train.runtime.hardware import Hardware


class Context:
    """Times are on the catalog's axis. Wherever a method takes `left_out`, it is as in `RowBuilder.build`.

    The `facts` that it is given keep their repeats, which a forecast's features count. `choose` is the strategy, if it
    is a user's own.
    """

    def __init__(
        self, catalog: Catalog, model: Model, facts: Facts, hardware: Hardware, choose: Strategy | None = None
    ) -> None:
        self._choose = choose
        self.catalog = catalog
        self.visibility = catalog.manifest.visibility
        self.first_step = int(facts.time.min())
        self.last_step = int(last_steps(facts).max())
        limits.check(
            "time steps", self.last_step - self.first_step + 1, limits.TIME_STEPS, "Check the added facts' times."
        )
        # Added facts may come before the run's origin, and indexes count from 0. Models read differences alone.
        self._shift = max(0, -self.first_step)
        indexed = distinct(facts.shifted(self._shift))
        self.facts = indexed.shifted(-self._shift)  # each once
        self._builder = RowBuilder.like(catalog, facts.shifted(self._shift), choose)
        self.model = model.place(hardware, [indexed.at_start])
        self._holding = None
        if isinstance(self.facts, Intervals):
            self._holding = Holding(self.facts.in_both_directions(catalog.manifest.num_relations))

    def placed(self, other: Model) -> Model:
        """Return another model, ready to score this context's rows."""
        return other.place(self.model.hardware, [self.facts.at_start.shifted(self._shift)])

    def without(self, fact: Fact) -> "Context":
        """Return a context of completion in which this one fact had never been.

        All is indexed again, which `left_out` does not need.
        """
        others = self.facts[(self.facts.at_start.to_array() != np.array(fact)).any(axis=1)]
        shared = (self.model.catalog, *self.model.parameters())
        model = copy.deepcopy(self.model, {id(part): part for part in shared})
        return Context(self.catalog, model, others, self.model.hardware, self._choose)

    def _shifted(self, left_out: Facts | None) -> Facts | None:
        return None if left_out is None else left_out.shifted(self._shift)

    def rows(self, queries: Queries, left_out: Facts | None = None) -> Batch:
        return self._builder.build(queries.shifted(self._shift), self._shifted(left_out))

    def scores(self, queries: Queries, left_out: Facts | None = None) -> Scores:
        """Return the model's scores, on the host."""
        scores = self.model.scores(self.rows(queries, left_out), self._shifted(left_out), self.model.temperature)
        someone_else = None if scores.someone_else is None else scores.someone_else.cpu()
        return Scores(scores.logits.cpu(), scores.choices.cpu(), someone_else)

    def judge(self, queries: Queries, left_out: Facts | None) -> tuple[Floats, Candidates | None]:
        """Return `Model.judge` of each query's answer, and the candidates if the model chooses among those alone."""
        batch = self.rows(queries, left_out)
        log_probabilities = self.model.judge(batch, self._shifted(left_out)).cpu().numpy()
        return log_probabilities, batch.candidates if self.model.has_someone_else else None

    def known_answers(self, queries: Queries) -> list[Ints]:
        if self._holding is None:
            return self._builder.known_answers(queries.shifted(self._shift))
        row, holding = self._holding.at(queries.as_facts())
        return list(map(np.unique, np.split(holding.object, np.searchsorted(row, np.arange(1, len(queries))))))

    def as_recorded(self, facts: Facts) -> Facts:
        """Return the facts, with each that is one step of a recorded interval replaced by the whole of that."""
        if self._holding is None or isinstance(facts, Intervals):
            return facts
        row, holding = self._holding.at(facts)
        is_same_fact = holding.object == facts.object[row]
        whole = Intervals.of(facts)[np.arange(len(facts))]
        for column, recorded in zip(whole.columns(), holding.columns(), strict=True):
            column[row[is_same_fact]] = recorded[is_same_fact]
        return whole

    def are_known(self, facts: Facts) -> Bools:
        objects = self.known_answers(facts.as_queries())
        return np.array([target in known for target, known in zip(facts.object, objects, strict=True)], bool)

    def own_facts(self, facts: Facts, is_known: Bools) -> Facts | None:
        """Return the known facts as `left_out`. A forecast sees nothing of a fact's step, so it leaves none out."""
        if not (self.visibility.hides_own_fact and is_known.any()):
            return None
        return replace(self.as_recorded(facts).at_start, relation=np.where(is_known, facts.relation, NO_FACT))

    @cached_property
    def history(self) -> History:
        """Return the history of the facts in both directions."""
        return History(self.facts.in_both_directions(self.catalog.manifest.num_relations))

    def facts_seen_of(self, entity: int, time: int) -> Facts:
        """Return the entity's facts, in both directions, that a query at `time` sees."""
        as_subject = Facts.from_rows([(entity, 0, 0, time)])
        _, places = self.history.groups("subject").members(as_subject, NEVER, self.visibility.cut(time))
        return self.history.facts[places]
