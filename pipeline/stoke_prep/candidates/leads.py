"""The kernels that follow a query's *leads*, which are its subject's latest partners, to what came next for others.

They count in turns and paces alone. `size` is how many entities the pool holds. docs/forecast-format.md has the terms.
"""

from stoke_common.facts import inverse_of
from stoke_common.packed_ids import cell_column, layer_time, pair_object, pair_relation
from stoke_prep.candidates.index import CandidateIndex
from stoke_prep.candidates.layers import (
    facts_unless_over,
    fade,
    find_latest_layers,
    layers_back_from,
    prefetch_recent,
    recent_layers,
)
from stoke_prep.candidates.pool import add_to_pool, choose_scored, keep_best
from stoke_prep.candidates.stream_index import Clock, freshness, side_of
from stoke_prep.candidates.workspace import (
    LEADS,
    MOST_IN_COMPANY,
    MOST_IN_LEADS_LAYER,
    MOST_IN_NEXT_LAYER,
    NEXT_LAYERS,
    OF_LEAD,
    Workspace,
)
from stoke_prep.indexing.compiling import kernel, prefetch
from stoke_prep.indexing.queries import Query
from stoke_prep.indexing.timeline import ANY_RELATION

_FRESH = 30  # a lead's fact is fresh while its age goes into the pace more than so many times


@kernel
def _add_sequels(
    index: CandidateIndex, work: Workspace, query: Query, clock: Clock, lead: int, fact: int, weight: float, size: int
) -> int:
    """Add what followed one of a lead's facts.

    In the lead's `fact`, another entity was on the query's side. Add whom else that one chose then, and next.
    """
    timeline = index.by_time
    other = pair_object(index.by_time.pair[fact])
    then = index.stream.layer_of_object[fact]
    for layer in range(then, min(then + 1 + NEXT_LAYERS, timeline.first_layer[other + 1])):
        if layer_time(timeline.key[layer]) > query.cut:
            break
        first, end = facts_unless_over(timeline, layer, MOST_IN_COMPANY if layer == then else MOST_IN_NEXT_LAYER)
        for pair in timeline.pair[first:end]:
            if pair_object(pair) != lead and side_of(pair_relation(pair), index.num_relations) == clock.side:
                place, size = add_to_pool(work, pair_object(pair), size)
                if layer == then:
                    work.notes[place]["company"] += weight / (end - first)
                else:
                    work.notes[place]["next"] += weight / ((end - first) * (layer - then))
    return size


@kernel
def _prefetch_sequels(index: CandidateIndex, work: Workspace, clock: Clock, leads: int) -> None:
    """Have the processor fetch the sequels.

    Sequels lie all over the index, so those of all leads are fetched together: their layers, then their facts.
    """
    timeline = index.by_time
    count = 0
    for latest in work.latest[:leads]:
        prefetch_recent(timeline, latest, OF_LEAD)
        prefetch(index.stream.layer_of_object, timeline.first_pair[latest])
    for number in range(leads):
        first = timeline.first_pair[timeline.first_layer[work.entity[work.chosen[number]]]]
        end = timeline.first_pair[work.latest[number] + 1]
        for fact in range(max(first, end - OF_LEAD), end):
            work.sequel_layers[count] = index.stream.layer_of_object[fact]
            count += side_of(pair_relation(timeline.pair[fact]), index.num_relations) != clock.side
    for then in work.sequel_layers[:count]:
        for layer in (then, then + NEXT_LAYERS):
            prefetch(timeline.key, layer)
            prefetch(timeline.first_pair, layer + 1)
    for then in work.sequel_layers[:count]:
        prefetch(timeline.pair, timeline.first_pair[then])
        prefetch(timeline.pair, timeline.first_pair[then + 1] + NEXT_LAYERS)


@kernel
def _follow_lead(
    index: CandidateIndex, work: Workspace, query: Query, clock: Clock, number: int, weight: float, size: int
) -> int:
    """Add the partners of the lead `work.chosen[number]`, and their sequels. The leads' `weight` sums to 1."""
    timeline = index.by_time
    lead = work.entity[work.chosen[number]]
    has_met = False
    latest, stop = layers_back_from(timeline, lead, ANY_RELATION, work.latest[number], OF_LEAD)
    mass = 1.0
    for layer in range(latest, stop, -1):
        first, end = facts_unless_over(timeline, layer, MOST_IN_LEADS_LAYER)
        mass += (end - first) * fade(latest - layer)
    for layer in range(latest, stop, -1):
        share = 16 * weight * fade(latest - layer) / mass
        fresh = 16 * weight / (1 + _FRESH / freshness(clock, layer_time(timeline.key[layer]))) ** 2
        first, end = facts_unless_over(timeline, layer, MOST_IN_LEADS_LAYER)
        together = 0.0
        if not has_met:
            for fact in range(first, end):
                if pair_object(timeline.pair[fact]) == query.subject:
                    has_met = True
                    together = 16 * weight / (end - first)
        for fact in range(first, end):
            pair = timeline.pair[fact]
            if pair_object(pair) == query.subject:
                continue
            place, size = add_to_pool(work, pair_object(pair), size)
            work.notes[place]["hops_fresh"] += fresh
            work.notes[place]["hops_together"] += together
            if side_of(pair_relation(pair), index.num_relations) == clock.side:
                work.notes[place]["hops_out"] += share
            else:
                work.notes[place]["hops_back"] += share
                size = _add_sequels(index, work, query, clock, lead, fact, share, size)
    return size


@kernel
def add_from_leads(index: CandidateIndex, work: Workspace, query: Query, clock: Clock, partners: int, size: int) -> int:
    """Add the candidates that leads bring. The first `partners` places of the pool hold the subject's own partners."""
    total = 0.0
    for place in range(partners):
        notes = work.notes[place]
        work.scores[place] = 0 if work.entity[place] == query.subject else notes["nearness"] + notes["closeness"] / 1000
    keep_best(work, partners, LEADS)
    leads = choose_scored(work, partners)
    find_latest_layers(index.by_time, work, leads, ANY_RELATION, query.cut, work.latest)
    _prefetch_sequels(index, work, clock, leads)
    for place in work.chosen[:leads]:
        total += work.notes[place]["nearness"]
    for number in range(leads):
        weight = work.notes[work.chosen[number]]["nearness"] / total
        size = _follow_lead(index, work, query, clock, number, weight, size)
    return size


@kernel
def add_active(index: CandidateIndex, work: Workspace, query: Query, size: int) -> int:
    """Add the relation's latest subjects: where anyone may be on either side, they are the ones who are about."""
    timeline = index.objects_of_relation
    inverse = inverse_of(query.relation, index.num_relations)
    latest, stop = recent_layers(timeline, inverse, ANY_RELATION, query.cut, OF_LEAD)
    for layer in range(latest, stop, -1):
        first, end = facts_unless_over(timeline, layer, MOST_IN_NEXT_LAYER)
        for counted in timeline.pair[first:end]:
            place, size = add_to_pool(work, cell_column(counted), size)
            work.notes[place]["about"] += fade(latest - layer) / (end - first)
    return size
