"""The list of likely facts at any cut of a history.

A fact's chance depends on the fact and the cut alone. So what is learned at a cut is learned from shortlists that no
question has narrowed, and a question only chooses which facts are given a chance.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stoke_apps.forecasting.counts.occurrence import Inputs, Outcomes, Rates, chances_by_horizon
from stoke_apps.forecasting.counts.smoothing import HALF_LIVES, Smoothing, Tally
from stoke_apps.forecasting.lists.baselines import CountingLists
from stoke_apps.forecasting.lists.chances import BuiltInChances, Examples
from stoke_apps.forecasting.lists.event_features import Snapshot
from stoke_apps.forecasting.lists.proposals import ListFilter, Proposer, best_rows, distinct
from stoke_apps.forecasting.lists.ranked import RankedFacts
from stoke_apps.forecasting.lists.tuning import PERIODS, Lessons, tuned
from stoke_common.arrays import Bools, Doubles, Floats, slices
from stoke_common.facts import Triples
from stoke_train.counting.history import ROLES, History, key_of

if TYPE_CHECKING:
    from stoke_apps.prediction.context import Context

_PROPOSED, _PROPOSED_FOR_EACH = 1500, 3  # from each source: at least so many, or so many more than are listed
# A shortlist has the likeliest facts, the most often repeated and the likeliest new ones.
_LIKELIEST, _REPEATED, _NEW = 700, 300, 200
_RANKED, _RANKED_NEW = 250, 50  # a run is asked about so many of the first kind and of the last
_OTHERS = 200  # and so many of each of three kinds of unlikely fact, to learn their chances too
_FACTS_AT_ONCE = 20_000
_CORRELATION = 0.1  # one subject's facts come true together, so n of them count as n / (1 + 0.1 (n - 1))
_NETWORK_SHARE = 0.7  # of the log of a fact's rate. The rest is the regression's.


class EventList(NamedTuple):
    facts: Triples  # likeliest first; with `each`, within the name
    chances: Doubles  # [facts, horizons]
    expected_rows: Doubles
    is_new: Bools


class _Shortlist(NamedTuple):
    ranked: RankedFacts | None
    for_network: Lessons
    for_regression: Outcomes


def came_true(history: History, facts: Triples, cut: int, ahead: int) -> Bools:
    return np.isin(key_of(facts), key_of(history.facts[history.places_after(cut, ahead)]))


def _spread_over(facts: Triples, count: int) -> Triples:
    return facts[:: 1 + len(facts) // count]


class EventLister:
    """Nothing that it lists for a cut depends on a fact after that cut."""

    def __init__(self, tally: Tally, run: "Context | None") -> None:
        """`run` has the user's own forecaster. The built-in one is not asked, since it made the lists no better."""
        self.tally, self._run = tally, run
        self._built_in = BuiltInChances()
        self._shortlists: dict[int, _Shortlist] = {}

    def cuts_to_prepare(self, cuts: list[int]) -> list[int]:
        """For lists at these `cuts`: they themselves, and those that they are tuned on."""
        return sorted({needed for cut in cuts for needed in (cut, *self.tally.cuts_before(cut, PERIODS))})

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
        lessons = Lessons(_examples(features, inputs), weight, wait <= self.tally.period, untuned)
        self._shortlists[cut] = _Shortlist(ranked, lessons, Outcomes(cut, inputs, wait, weight))

    def listing(self, cut: int, wanted: ListFilter, top: int) -> tuple[EventList, CountingLists]:
        at_cut, own = FactsAtCut(self.tally, cut, self._built_in), self._shortlists[cut]
        earlier = [self._shortlists[before] for before in self.tally.cuts_before(cut, PERIODS)]
        width = own.for_network.facts.direct.shape[1]
        network = tuned(self._built_in.network, [each.for_network for each in earlier], width)
        rates = Rates([each.for_regression for each in earlier], cut, self.tally.horizons, width)
        facts = at_cut.proposed(wanted, top)
        chances = np.empty((len(facts), len(self.tally.horizons)))
        for part in slices(len(facts), _FACTS_AT_ONCE):
            features, inputs = at_cut.inputs(facts[part], own.ranked)
            log_rates, by_network = rates.log_rates(inputs), network.log_rates(_examples(features, inputs))
            log_rates[:, 0] += _NETWORK_SHARE * (by_network - log_rates[:, 0])
            chances[part] = chances_by_horizon(log_rates)
        best = best_rows(chances[:, 0], top, wanted.owners(facts))
        expected = chances[best, 0] * at_cut.rows_if_any(facts[best])
        listed = EventList(facts[best], chances[best], expected, at_cut.past.is_new(facts[best]))
        return listed, CountingLists(at_cut.past, at_cut.counts, wanted, facts, top)


def _examples(features: Floats, inputs: Inputs) -> Examples:
    """Of the first period."""
    return Examples(features, inputs.of_window(0), np.full(len(features), inputs.activity[0], np.float32))


class FactsAtCut:
    """What is known of any whole fact at a cut, before anything is fitted."""

    def __init__(self, tally: Tally, cut: int, built_in: BuiltInChances) -> None:
        self.counts, self._built_in = Smoothing(tally, cut), built_in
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
        """The likely facts with some others; and those of them that a run is asked about."""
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
        """For the network, and for the regression. The first guess of that is the untuned network's."""
        features = self._built_in.whitened(self.past.features(facts))
        first_columns = [self._built_in.log_rates(features), *(ranked.inputs(facts) if ranked else [])]
        return features, Inputs.of(self.counts, self.counts.group_of(facts), first_columns)

    def rows_if_any(self, facts: Triples) -> Doubles:
        """In a period in which a fact occurs: as many as it has had in such periods, drawn towards those of all."""
        rows, periods = self.counts.sums("rows", 8), self.counts.sums("periods", 8)
        group = self.counts.group_of(facts)
        usual = rows.sum() / periods.sum()
        repeats = (rows[group] + usual) / (periods[group] + 1) - 1
        found: Doubles = 1 + np.maximum(repeats, 0) * self.counts.activity()
        return found
