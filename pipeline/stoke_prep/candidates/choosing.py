"""The kernels that choose a query's candidates: they fill the pool from several sources, and keep the best of it.

`size` is how many entities the pool holds. docs/forecast-format.md explains the terms.
"""

import math

import numpy as np

from stoke_common.facts import inverse_of
from stoke_common.packed_ids import cell_column, cell_row, pack_cell, pack_pair, pair_object, pair_relation
from stoke_prep.candidates.definition import CandidateRules
from stoke_prep.candidates.features import HALF_LIFE_1, HALF_LIFE_4, NO_DECAY
from stoke_prep.candidates.index import OLDEST, CandidateIndex
from stoke_prep.candidates.layers import (
    NO_LAYER,
    age_of,
    count_facts,
    count_facts_with,
    facts_in,
    fade,
    find_latest_layers,
    layers_back_from,
    prefetch_recent,
    prefetch_sums,
    recent_layers,
)
from stoke_prep.candidates.leads import add_active, add_from_leads
from stoke_prep.candidates.pool import add_to_pool, choose_scored, clear, keep_best
from stoke_prep.candidates.stream_index import Clock, row_as_of
from stoke_prep.candidates.workspace import NOWHERE, Workspace
from stoke_prep.indexing.compiling import kernel, properties_in_kernels
from stoke_prep.indexing.queries import Query, is_left_out
from stoke_prep.indexing.timeline import ANY_RELATION

properties_in_kernels(CandidateRules)


@kernel
def _read_affinity(index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query) -> float:
    """Fill the lifts, `work.prompt` and the relation's own features. Return its share of all facts."""
    affinity = index.affinity
    lift = work.lift
    prompt = work.prompt
    snapshot = np.searchsorted(affinity.last_step, query.cut, side="right")
    totals = affinity.of_relation[snapshot]
    of_all = affinity.of_all_relations[snapshot]
    of_asked = totals[query.relation]
    # Each is (0.5 + seen) / (0.5 + expected): first as if nothing had been seen, and then corrected where it has.
    following = of_asked["following"] / (of_all["following"] + 1)
    following_soon = of_asked["following_soon"] / (of_all["facts"] + 1)
    for earlier in range(len(lift)):
        lift[earlier] = 0.5 / (0.5 + following * totals[earlier]["followed"])
        prompt[earlier] = 0.5 / (0.5 + following_soon * totals[earlier]["facts"])
    first = np.searchsorted(affinity.key, pack_cell(snapshot, pack_pair(query.relation, 0)))
    end = np.searchsorted(affinity.key, pack_cell(snapshot, pack_pair(query.relation + 1, 0)))
    for at in range(first, end):
        earlier = pair_object(cell_column(affinity.key[at]))
        lift[earlier] = min(rules.most_lift, lift[earlier] * (1 + 2 * affinity.followed[at]))
        prompt[earlier] = min(rules.most_lift, prompt[earlier] * (1 + 2 * affinity.followed_soon[at]))
    for relation in range(index.num_relations):
        inverse = relation + index.num_relations
        work.lift_of_inverse[relation] = lift[inverse]
        work.lift_of_inverse[inverse] = lift[relation]

    share = (of_asked["facts"] + 1) / (of_all["facts"] + 2)
    features = work.query_features[0]
    features["relation_share"] = 100 * share
    features["relation_lift"] = lift[query.relation]
    features["relation_met_before"] = (of_asked["met_before"] + 1) / (of_asked["facts"] - of_asked["met_before"] + 1)
    features["relation_continued"] = (of_asked["continued"] + 0.1) / (of_asked["facts"] - of_asked["continued"] + 1)
    return float(share)


@kernel
def _add_partners(index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query) -> int:
    """Start the pool with the objects of the subject's facts."""
    timeline = index.by_time
    size = 0
    latest, stop = recent_layers(timeline, query.subject, ANY_RELATION, query.cut, rules.of_subject)
    for layer in range(latest, stop, -1):
        age = age_of(timeline, layer, query.cut)
        faded = fade(age)
        recent = index.decay[min(age, OLDEST), HALF_LIFE_4]
        work.subject_weight_at_age[min(age, OLDEST)] += fade(latest - layer)
        first, end = facts_in(timeline, layer, rules.of_subject, rules)
        met_since = size
        for fact in range(first, end):
            pair = timeline.pair[fact]
            if is_left_out(query, query.subject, pair, query.cut - age):
                continue
            place, size = add_to_pool(work, pair_object(pair), size)
            notes = work.notes[place]
            if notes["last_fact"] == 0:
                notes["last_fact"] = 1 + fact
                notes["nearness"] = 1 / (1 + met_since)
            notes["closeness"] += fade(latest - layer)
            notes["direct"] += faded * (0.3 + work.lift[pair_relation(pair)])
            notes["bond"] += faded
            notes["bond_recent"] += recent
    work.query_features[0]["partners"] = size
    return size


@kernel
def _add_earlier_answers(index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query, size: int) -> int:
    """Add the objects of the subject's facts with the query's relation, which may lie further back."""
    timeline = index.by_relation
    features = work.query_features[0]
    latest, stop = recent_layers(timeline, query.subject, query.relation, query.cut, rules.of_asked)
    for layer in range(latest, stop, -1):
        time = query.cut - age_of(timeline, layer, query.cut)
        first, end = facts_in(timeline, layer, rules.of_asked, rules)
        for pair in timeline.pair[first:end]:
            if is_left_out(query, query.subject, pair, time):
                continue
            place, size = add_to_pool(work, pair_object(pair), size)
            notes = work.notes[place]
            if notes["answered"] == 0:
                features["answers"] += 1
            notes["answered"] += fade(latest - layer)
            if layer == latest:
                notes["in_last_answers"] = 1
                features["last_answers"] += 1
    return size


@kernel
def _add_paths_through(
    index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query, number: int, share: float, size: int
) -> int:
    """Add the partners of the via `work.chosen[number]`. `share` is its part of the 16 that all vias have."""
    timeline = index.by_time
    via = work.chosen[number]
    entity = work.entity[via]
    of_via = work.notes[via]
    if of_via["last_fact"] > 0:
        last_meeting = index.stream.layer_of_object[int(of_via["last_fact"]) - 1]
        first, end = facts_in(timeline, last_meeting, rules.of_via, rules)
        for pair in timeline.pair[first:end]:
            if pair_object(pair) != query.subject:
                place, size = add_to_pool(work, pair_object(pair), size)
                work.notes[place]["paths_together"] += share / (end - first)

    latest, stop = layers_back_from(timeline, entity, ANY_RELATION, work.latest[number], rules.of_via)
    mass = 0.0
    for layer in range(latest, stop, -1):
        first, end = facts_in(timeline, layer, rules.of_via, rules)
        mass += (end - first) * fade(age_of(timeline, layer, query.cut))
    weight = share / (1 + mass)
    recent_weight = math.sqrt(of_via["bond_recent"] / (1 + mass))
    answered_weight = of_via["answered"] / (1 + mass)
    for layer in range(latest, stop, -1):
        age = age_of(timeline, layer, query.cut)
        faded = fade(age)
        recent = index.decay[min(age, OLDEST), HALF_LIFE_1]
        work.via_weight_at_age[min(age, OLDEST)] += share / math.sqrt(latest - stop)
        first, end = facts_in(timeline, layer, rules.of_via, rules)
        for pair in timeline.pair[first:end]:
            if pair_object(pair) == query.subject:
                continue
            place, size = add_to_pool(work, pair_object(pair), size)
            notes = work.notes[place]
            notes["paths"] += weight * faded
            notes["paths_recent"] += recent_weight * recent
            notes["paths_affine"] += weight * faded * work.lift[pair_relation(pair)]
            notes["paths_from_answers"] += 8 * answered_weight * faded
            if pair_relation(pair) == query.relation:
                notes["paths_same"] += 8 * weight * faded
            if notes["last_via"] != 1 + via:
                notes["last_via"] = 1 + via
                notes["paths_vias"] += 1
    return size


@kernel
def _add_paths(index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query, size: int) -> int:
    """Add the partners of the subject's closest partners, which are its *vias*."""
    partners = size
    total = 0.0
    for place in range(partners):
        notes = work.notes[place]
        work.scores[place] = 0 if work.entity[place] == query.subject else notes["bond"] + notes["answered"] / 2
    keep_best(work, partners, rules.vias)
    vias = choose_scored(work, partners)
    find_latest_layers(index.by_time, work, vias, ANY_RELATION, query.cut, work.latest)
    for number in range(vias):
        total += math.sqrt(work.scores[work.chosen[number]])
        prefetch_recent(index.by_time, work.latest[number], rules.of_via)
    for number in range(vias):
        share = 16 * math.sqrt(work.scores[work.chosen[number]]) / total
        size = _add_paths_through(index, rules, work, query, number, share, size)
    return size


@kernel
def _add_popular(index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query, size: int) -> int:
    """Add the relation's latest objects, each with its share of them in per cent."""
    timeline = index.objects_of_relation
    features = work.query_features[0]
    total = 1.0
    latest, stop = recent_layers(timeline, query.relation, ANY_RELATION, query.cut, rules.of_relation)
    for layer in range(latest, stop, -1):
        faded = fade(latest - layer)
        for counted in timeline.pair[timeline.first_pair[layer] : timeline.first_pair[layer + 1]]:
            count = cell_row(counted)
            entity = cell_column(counted)
            place, size = add_to_pool(work, entity, size)
            if work.notes[place]["popular"] == 0:
                features["relation_spread"] += 1
            work.notes[place]["popular"] += faded * count
            total += faded * count
    for place in range(size):
        work.notes[place]["popular"] *= 100 / total
    if latest != NO_LAYER:
        features["relation_idle"] = 1 + age_of(timeline, latest, query.cut)
    return size


@kernel
def _add_scores_of_pace(index: CandidateIndex, work: Workspace, query: Query, clock: Clock, size: int) -> None:
    """Add to the rough scores what counts in turns, and so still tells where a step is as short as a second."""
    totals = index.stream.totals[row_as_of(index.stream, query.cut), clock.side]
    # Where nobody ever replies, entities have two kinds, and a partner's partner is of the wrong one.
    one_sided = min(1.0, 20 * (totals["replies"] + 0.1) / (totals["facts"] + 1))
    total_closeness = 1.0
    for place in range(size):
        total_closeness += work.notes[place]["closeness"]
    for place in range(size):
        notes = work.notes[place]
        two_hops = notes["hops_out"] + notes["hops_back"] + notes["hops_together"] + notes["hops_fresh"] / 4
        from_leads = notes["next"] + notes["company"] + one_sided * (two_hops + notes["about"]) / 2
        work.scores[place] += 0.5 * notes["closeness"] / total_closeness + 0.1 * from_leads / 16


@kernel
def _score_pool(
    index: CandidateIndex,
    rules: CandidateRules,
    work: Workspace,
    query: Query,
    clock: Clock,
    size: int,
    relation_share: float,
) -> int:
    """Leave a score above 0 to the best by a rough measure, corrected for how well each suits the relation.

    Only a shortlist is corrected. It is left in `work.chosen`, and its length is returned.
    """
    total_direct = 1.0
    for place in range(size):
        notes = work.notes[place]
        notes["direct"] += 4 * notes["answered"]
        total_direct += notes["direct"]
    for place in range(size):
        notes = work.notes[place]
        paths = notes["paths"] + notes["paths_affine"] / 2 + notes["paths_same"] / 2 + notes["paths_together"] / 2
        work.scores[place] = notes["direct"] / total_direct + 0.2 * (paths / 16) + 0.001 * notes["popular"]
    if rules.scores_by_pace:
        _add_scores_of_pace(index, work, query, clock, size)
    keep_best(work, size, rules.shortlist)
    count = 0
    for place in range(size):
        work.place_in_candidates[place] = NOWHERE
        if _is_kept(work, place):
            work.chosen[count] = place
            count += 1
    inverse = inverse_of(query.relation, index.num_relations)
    find_latest_layers(index.by_time, work, count, ANY_RELATION, query.cut, work.latest)
    find_latest_layers(index.by_relation, work, count, inverse, query.cut, work.latest_as_answer)
    for i in range(count):
        prefetch_sums(index.sums_by_time, work.latest[i])
        prefetch_sums(index.sums_by_relation, work.latest_as_answer[i])
    for i in range(count):
        place = work.chosen[i]
        count_facts(index, work.entity[place], work.latest[i], query.cut, work.counts)
        expected_as_object = relation_share * work.counts[NO_DECAY]
        count_facts_with(index, work.entity[place], work.latest_as_answer[i], query.cut, work.counts)
        work.scores[place] *= math.sqrt((work.counts[NO_DECAY] + 0.5) / (expected_as_object + 0.5))
    keep_best(work, size, rules.candidates)
    return count


@kernel
def _is_kept(work: Workspace, place: int) -> bool:
    return bool(work.scores[place] > 0 or work.notes[place]["in_last_answers"] > 0)


@kernel
def choose_candidates(
    index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query, clock: Clock
) -> tuple[int, int]:
    """Fill the pool, and leave the candidates in `work.chosen`. Returns the pool's size, and their number."""
    ages = max(0, min(query.cut + 1, OLDEST))
    clear(work.subject_weight_at_age[:ages])
    clear(work.via_weight_at_age[:ages])
    clear(work.query_feature_values[0])
    relation_share = _read_affinity(index, rules, work, query)
    partners = _add_partners(index, rules, work, query)
    size = _add_earlier_answers(index, rules, work, query, partners)
    size = _add_paths(index, rules, work, query, size)
    size = _add_popular(index, rules, work, query, size)
    if rules.follows_leads:
        size = add_from_leads(index, work, query, clock, partners, size)
        size = add_active(index, work, query, size)
    shortlisted = _score_pool(index, rules, work, query, clock, size, relation_share)
    count = 0
    for i in range(shortlisted):
        if _is_kept(work, work.chosen[i]):
            work.place_in_candidates[work.chosen[i]] = count
            work.chosen[count] = work.chosen[i]
            work.latest[count] = work.latest[i]
            work.latest_as_answer[count] = work.latest_as_answer[i]
            count += 1
    return size, count
