"""The list of likely facts at any cut of a history.

A fact's chance depends on the fact and the cut alone. So what is learned at a cut is learned from shortlists that no
question has narrowed, and a question only chooses which facts are given a chance.
"""

import math
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from stoke_apps.forecasting.counts.occurrence import Inputs, Outcomes, Rates, chances_by_horizon
from stoke_apps.forecasting.counts.smoothing import HALF_LIVES, Smoothing, Tally
from stoke_apps.forecasting.lists.baselines import CountingLists
from stoke_apps.forecasting.lists.chances import BuiltInChances, Examples
from stoke_apps.forecasting.lists.event_features import Snapshot
from stoke_apps.forecasting.lists.proposals import ListFilter, Proposer, best_rows, distinct
from stoke_apps.forecasting.lists.tuning import PERIODS, TrainingExamples, tuned
from stoke_common.arrays import Bools, Doubles, Floats, Ints, find_sorted, slices
from stoke_common.facts import Queries, Triples
from stoke_train.counting.history import ROLES, History, key_of

if TYPE_CHECKING:
    from stoke_apps.prediction.context import Context

_QUERIES_AT_ONCE = 256
_UNLIKELY = -9.0  # the least log-probability that is read
_TYPICAL = -2.0  # about the mean of the log-probabilities
# Each source proposes at least so many, or so many more than are listed.
_PROPOSED = 1500
_PROPOSED_FOR_EACH = 3
# A shortlist has the likeliest facts, the most often repeated and the likeliest new ones.
_LIKELIEST = 700
_REPEATED = 300
_NEW = 200
# A run is asked about so many of the first kind, and of the last.
_RANKED = 250
_RANKED_NEW = 50
_OTHERS = 200  # and so many of each of three kinds of unlikely fact, to learn their chances too
_FACTS_AT_ONCE = 20_000
_CORRELATION = 0.1  # one subject's facts come true together, so n of them count as n / (1 + 0.1 (n - 1))
_NETWORK_SHARE = 0.7  # of the log of a fact's rate. The rest is the regression's.


class RankedFacts(NamedTuple):
    keys: Ints  # ascending
    log_probability: Floats  # of each fact's object, if its subject acts with its relation

    @classmethod
    def by(cls, run: "Context", facts: Triples, cut: int) -> Self:
        facts = facts[np.argsort(key_of(facts))]
        log_probabilities = np.empty(len(facts), np.float32)
        _, first, query_of_fact = np.unique(
            key_of(facts, ("subject", "relation")), return_index=True, return_inverse=True
        )
        time = np.full(len(first), cut + run.model.manifest.visibility.horizon)
        queries = Queries.unanswered(facts.subject[first], facts.relation[first], time)
        for part in slices(len(queries), min(_QUERIES_AT_ONCE, run.model.most_queries)):
            scores = run.scores(queries[part])
            of_part = np.flatnonzero((query_of_fact >= part.start) & (query_of_fact < part.stop))
            row = query_of_fact[of_part] - part.start
            logits = scores.logits[row, facts.object[of_part]]
            # What an entity outside the candidates gets depends on how many there are, those yet to come included.
            is_outside = logits < scores.choices.nan_to_num(neginf=0).amin(1)[row]
            of_objects = logits - scores.choices.logsumexp(1)[row]
            log_probabilities[of_part] = of_objects.masked_fill(is_outside, _UNLIKELY).numpy()
        return cls(key_of(facts), log_probabilities.clip(min=_UNLIKELY))

    def inputs(self, facts: Triples) -> list[Floats]:
        place, is_ranked = find_sorted(self.keys, key_of(facts))
        return [np.where(is_ranked, self.log_probability[place] - _TYPICAL, 0), is_ranked.astype(np.float32)]


class EventList(NamedTuple):
    facts: Triples  # likeliest first; with `each`, within the name
    chances: Doubles  # [facts, horizons]
    expected_rows: Doubles
    is_new: Bools


class _Shortlist(NamedTuple):
    ranked: RankedFacts | None
    for_network: TrainingExamples
    for_regression: Outcomes


def came_true(history: History, facts: Triples, cut: int, ahead: int) -> Bools:
    return np.isin(key_of(facts), key_of(history.facts[history.places_after(cut, ahead)]))


def _spread_over(facts: Triples, count: int) -> Triples:
    return facts[:: 1 + len(facts) // count]


class EventLister:
    """Nothing that it lists for a cut depends on a fact after that cut."""

    def __init__(self, tally: Tally, run: "Context | None") -> None:
        """Prepare to list the tally's facts.

        `run` has the user's own forecaster. The built-in one is not asked, since it made the lists no better.
        """
        self.tally = tally
        self._run = run
        self._built_in = BuiltInChances()
        self._shortlists: dict[int, _Shortlist] = {}

    def cuts_to_prepare(self, cuts: list[int]) -> list[int]:
        """Return the `cuts` of some lists, and those that they are tuned on."""
        needed = set(cuts)
        for cut in cuts:
            needed.update(self.tally.cuts_before(cut, PERIODS))
        return sorted(needed)

    def prepare(self, cut: int) -> None:
        """Make the shortlist of a cut, with what then happened. Only later cuts learn from that."""
        at_cut = FactsAtCut(self.tally, cut, self._built_in)
        facts, head = at_cut.shortlist()
        ranked = RankedFacts.by(self._run, head, self.tally.calendar.clock.real(cut)) if self._run else None
        features, inputs = at_cut.inputs(facts, ranked)
        _, subject, facts_of_subject = np.unique(facts.subject, return_inverse=True, return_counts=True)
        # The head of a list matters most, so a likely fact weighs more.
        untuned = -np.expm1(-np.exp(inputs.common[:, 0]))
        emphasis = 0.1 + np.sqrt(untuned)
        weight = emphasis / emphasis.mean() / (1 + _CORRELATION * (facts_of_subject[subject] - 1))
        wait = self.tally.waits(cut)[self.tally.groups.find(facts)]
        examples = TrainingExamples(_examples(features, inputs), weight, wait <= self.tally.period, untuned)
        self._shortlists[cut] = _Shortlist(ranked, examples, Outcomes(cut, inputs, wait, weight))

    def listing(self, cut: int, wanted: ListFilter, top: int) -> tuple[EventList, CountingLists]:
        at_cut = FactsAtCut(self.tally, cut, self._built_in)
        shortlist = self._shortlists[cut]
        earlier = [self._shortlists[before] for before in self.tally.cuts_before(cut, PERIODS)]
        width = shortlist.for_network.facts.direct.shape[1]
        network = tuned(self._built_in.network, [period.for_network for period in earlier], width)
        rates = Rates([period.for_regression for period in earlier], cut, self.tally.horizons, width)
        facts = at_cut.proposed(wanted, top)
        chances = np.empty((len(facts), len(self.tally.horizons)))
        for part in slices(len(facts), _FACTS_AT_ONCE):
            features, inputs = at_cut.inputs(facts[part], shortlist.ranked)
            log_rates = rates.log_rates(inputs)
            by_network = network.log_rates(_examples(features, inputs))
            log_rates[:, 0] += _NETWORK_SHARE * (by_network - log_rates[:, 0])
            chances[part] = chances_by_horizon(log_rates)
        best = best_rows(chances[:, 0], top, wanted.owners(facts))
        expected = chances[best, 0] * at_cut.rows_if_any(facts[best])
        listed = EventList(facts[best], chances[best], expected, at_cut.past.is_new(facts[best]))
        return listed, CountingLists(at_cut.past, at_cut.counts, wanted, facts, top)


def _examples(features: Floats, inputs: Inputs) -> Examples:
    """Return the examples of the first period."""
    return Examples(features, inputs.of_window(0), np.full(len(features), inputs.activity[0], np.float32))


class FactsAtCut:
    """What is known of any whole fact at a cut, before anything is fitted."""

    def __init__(self, tally: Tally, cut: int, built_in: BuiltInChances) -> None:
        self.counts = Smoothing(tally, cut)
        self._built_in = built_in
        self.past = Snapshot(self.counts.decayed)

    def _most_repeated(self, wanted: ListFilter, count: int) -> Triples:
        facts = self.past.counts(ROLES, math.inf)[0]
        allowed = np.flatnonzero(wanted.allows(facts, ROLES))
        owner = wanted.owners(facts[allowed])
        return facts[allowed[best_rows(self.counts.sums("periods", 8)[allowed], count, owner)]]

    def proposed(self, wanted: ListFilter, top: int) -> Triples:
        count = top + _PROPOSED_FOR_EACH if wanted.each else max(_PROPOSED, 4 * top)
        proposer = Proposer(self.past, wanted)
        if wanted.new_only:  # with the lists of the baselines
            more = [proposer.pairs_with_other_relations(half_life, top) for half_life in HALF_LIVES]
        else:
            more = [self._most_repeated(wanted, count)]
        return distinct(proposer.propose(count), *more)

    def shortlist(self) -> tuple[Triples, Triples]:
        """Return the likely facts with some others; and those of them that a run is asked about."""
        proposed = self.proposed(ListFilter(), 1)
        untuned = self._built_in.log_rates(self._built_in.whitened(self.past.features(proposed)))
        proposed = proposed[np.argsort(-untuned, kind="stable")]
        new = proposed[self.past.is_new(proposed)]
        likely = distinct(proposed[:_LIKELIEST], self._most_repeated(ListFilter(), _REPEATED), new[:_NEW])
        occurred = self.past.counts(ROLES, math.inf)[0]
        subjects = _spread_over(self.past.counts(("subject",), math.inf)[0], _OTHERS).subject
        ways, counts = self.past.counts(("relation", "object"), 8)
        popular = ways[np.resize(best_rows(counts, 8), len(subjects))]
        with_the_popular = Triples(subjects, popular.relation, popular.object)
        others = [_spread_over(proposed[_LIKELIEST:], _OTHERS), _spread_over(occurred, _OTHERS), with_the_popular]
        return distinct(likely, *others), distinct(proposed[:_RANKED], new[:_RANKED_NEW])

    def inputs(self, facts: Triples, ranked: RankedFacts | None) -> tuple[Floats, Inputs]:
        """Return the inputs for the network, and for the regression.

        The regression's first guess is the untuned network's rate.
        """
        features = self._built_in.whitened(self.past.features(facts))
        first_columns = [self._built_in.log_rates(features), *(ranked.inputs(facts) if ranked else [])]
        return features, Inputs.of(self.counts, self.counts.group_of(facts), first_columns)

    def rows_if_any(self, facts: Triples) -> Doubles:
        """Return each fact's rows in a period in which it occurs: its own mean, drawn towards that of all."""
        rows = self.counts.sums("rows", 8)
        periods = self.counts.sums("periods", 8)
        group = self.counts.group_of(facts)
        usual = rows.sum() / periods.sum()
        repeats = (rows[group] + usual) / (periods[group] + 1) - 1
        mean_rows: Doubles = 1 + np.maximum(repeats, 0) * self.counts.activity()
        return mean_rows
