"""The kernels that work out the features of a query and of its chosen candidates. Each feature starts at 0.

docs/forecast-format.md explains them. A few of the query's own are filled in while its candidates are chosen.
"""

import numpy as np

from stoke_common.facts import inverse_of
from stoke_common.packed_ids import pair_object, pair_relation
from stoke_prep.candidates.definition import CandidateRules
from stoke_prep.candidates.features import (
    EVENT_HALF_LIVES,
    HALF_LIFE_16,
    HALF_LIFE_128,
    HALF_LIVES,
    NO_DECAY,
    TURN_HALF_LIVES,
    TWO_TURNS,
    Record,
)
from stoke_prep.candidates.index import OLDEST, CandidateIndex
from stoke_prep.candidates.layers import (
    age_of,
    count_facts,
    count_facts_with,
    facts_in,
    fade,
    find_latest_layers,
    latest_layer,
    layers_back_from,
    prefetch_recent,
    prefetch_sums,
    recent_layers,
)
from stoke_prep.candidates.stream_index import SIDES
from stoke_prep.candidates.workspace import NOWHERE, Workspace
from stoke_prep.indexing.compiling import kernel, prefetch
from stoke_prep.indexing.queries import Query, is_left_out
from stoke_prep.indexing.timeline import ANY_RELATION

_OLDEST_TURN = 255
_TURN_DECAY = 0.5 ** (np.arange(_OLDEST_TURN + 1)[:, None] / np.array(TURN_HALF_LIVES))  # [turn, half-life]


@kernel
def describe_query(index: CandidateIndex, query: Query, candidates: int, features: Record) -> None:
    features["candidates"] = candidates
    latest = latest_layer(index.by_relation, query.subject, query.relation, query.cut)
    features["asked_idle"] = count_facts_with(index, query.subject, latest, query.cut, features["asked"])
    latest = latest_layer(index.by_time, query.subject, ANY_RELATION, query.cut)
    features["subject_idle"] = count_facts(index, query.subject, latest, query.cut, features["subject"])
    if features["subject_idle"] > 0:
        features["subject_age"] = 1 + age_of(index.by_time, index.by_time.first_layer[query.subject], query.cut)


@kernel
def locate_candidates(index: CandidateIndex, work: Workspace, query: Query, count: int) -> None:
    """Fill `work.latest_as_asker`, and start to fetch what the candidates' features are read from."""
    find_latest_layers(index.by_relation, work, count, query.relation, query.cut, work.latest_as_asker)
    for candidate in range(count):
        latest = work.latest[candidate]
        prefetch_sums(index.sums_by_relation, work.latest_as_asker[candidate])
        prefetch(index.stream.events_so_far, latest)
        prefetch(index.stream.latest_on_side, latest * len(SIDES))
        prefetch(index.stream.events_on_side, latest * len(SIDES) * len(EVENT_HALF_LIVES))
        prefetch(index.by_time.key, index.by_time.first_layer[work.entity[work.chosen[candidate]]])


@kernel
def describe_candidate(
    index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query, candidate: int
) -> None:
    """Fill in the features that come from the candidate's own facts, and from its notes in the pool."""
    place = work.chosen[candidate]
    features = work.features[candidate]
    entity = work.entity[place]
    notes = work.notes[place]
    cut = query.cut
    prefetch_recent(index.by_time, work.latest[candidate], rules.of_candidate)
    features["role_idle"] = count_facts_with(index, entity, work.latest_as_answer[candidate], cut, features["role"])
    count_facts_with(index, entity, work.latest_as_asker[candidate], cut, work.counts)
    features["inverse_role_16"] = work.counts[HALF_LIFE_16]
    features["inverse_role_all"] = work.counts[NO_DECAY]
    features["active_idle"] = count_facts(index, entity, work.latest[candidate], cut, features["active"])
    features["active_age"] = 1 + age_of(index.by_time, index.by_time.first_layer[entity], cut)
    if entity == query.subject:
        features["is_subject"] = 4

    features["paths"] = notes["paths"]
    features["paths_recent"] = notes["paths_recent"]
    features["paths_affine"] = notes["paths_affine"]
    features["paths_same"] = notes["paths_same"]
    features["paths_from_answers"] = notes["paths_from_answers"]
    features["paths_vias"] = notes["paths_vias"]
    features["paths_together"] = notes["paths_together"]
    features["popular"] = notes["popular"]
    _describe_partners(index, rules, work, query, candidate)


@kernel
def _describe_partners(
    index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query, candidate: int
) -> None:
    """Describe with whom the candidate has lately had facts, and when."""
    timeline = index.by_time
    entity = work.entity[work.chosen[candidate]]
    features = work.features[candidate]
    mass = 0.5
    latest, stop = layers_back_from(timeline, entity, ANY_RELATION, work.latest[candidate], rules.of_candidate)
    for layer in range(latest, stop, -1):
        age = age_of(timeline, layer, query.cut)
        faded = fade(age)
        if age < OLDEST:
            features["in_step_subject"] += 4 * work.subject_weight_at_age[age] / (latest - stop)
            features["in_step_vias"] += work.via_weight_at_age[age] / (latest - stop)
        first, end = facts_in(timeline, layer, rules.of_candidate, rules)
        for pair in timeline.pair[first:end]:
            if pair_object(pair) == query.subject:
                continue
            mass += faded
            features["suits"] += faded * work.lift_of_inverse[pair_relation(pair)]
            place = work.place_in_pool[pair_object(pair)]
            if place != NOWHERE:
                friend = work.notes[place]
                features["friends"] += faded * friend["bond"]
                features["friends_recent"] += faded * friend["bond_recent"]
                features["friends_answered"] += faded * friend["answered"]
                features["friends_of_friends"] += faded * friend["paths"]
                features["friends_together"] += faded * friend["paths_together"]
    to_four_times_the_mean = 4 / mass
    features["suits"] *= to_four_times_the_mean
    features["friends"] *= to_four_times_the_mean
    features["friends_recent"] *= to_four_times_the_mean
    features["friends_answered"] *= to_four_times_the_mean
    features["friends_of_friends"] *= to_four_times_the_mean
    features["friends_together"] *= to_four_times_the_mean


@kernel
def _candidate_of(work: Workspace, query: Query, pair: int, time: int) -> int:
    """Return which candidate is the object of one of the subject's facts.

    The result is NOWHERE if none is, or if the fact is left out.
    """
    if is_left_out(query, query.subject, pair, time):
        return NOWHERE
    return int(work.place_in_candidates[work.place_in_pool[pair_object(pair)]])


@kernel
def describe_pairs(index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query) -> None:
    """Fill in the features that come from the subject's facts with each candidate, whatever their relation."""
    timeline = index.by_time
    inverse = inverse_of(query.relation, index.num_relations)
    asks_for_object = query.relation < index.num_relations
    latest, stop = recent_layers(timeline, query.subject, ANY_RELATION, query.cut, rules.of_subject)
    for layer in range(latest, stop, -1):
        age = age_of(timeline, layer, query.cut)
        time = query.cut - age
        decay = index.decay[min(age, OLDEST)]
        turn_decay = _TURN_DECAY[min(latest - layer, _OLDEST_TURN)]
        first, end = facts_in(timeline, layer, rules.of_subject, rules)
        for pair in timeline.pair[first:end]:
            candidate = _candidate_of(work, query, pair, time)
            if candidate == NOWHERE:
                continue
            features = work.features[candidate]
            relation = pair_relation(pair)
            lift = work.lift[relation]
            prompt = work.prompt[relation]
            for life in range(len(HALF_LIVES)):
                features["pair"][life] += decay[life]
                features["affine"][life] += decay[life] * lift
                features["prompt"][life] += decay[life] * prompt
                if relation == inverse:
                    features["inverse"][life] += decay[life]
            for life in range(len(TURN_HALF_LIVES)):
                features["pair_turns"][life] += turn_decay[life]
            features["affine_turns"] += turn_decay[TWO_TURNS] * lift
            features["best_lift"] = max(features["best_lift"], lift * fade(age))
            if (relation < index.num_relations) == asks_for_object:
                features["pair_outward"] += decay[HALF_LIFE_128]

            if features["pair_age"] == 1 + age:
                continue  # the rest counts steps, and the pair has had a fact in this one already
            features["pair_age"] = 1 + age
            if features["pair_steps_all"] == 0:
                features["pair_idle"] = 1 + age
            elif features["pair_steps_all"] == 1:
                features["pair_idle_before"] = 1 + age
            features["pair_steps_all"] += 1
            features["pair_steps_16"] += decay[HALF_LIFE_16]
            if index.week and (query.time - time) % index.week == 0:
                features["pair_weekly"] += decay[HALF_LIFE_16]


@kernel
def describe_earlier_answers(index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query) -> None:
    """Fill in the features that come from the subject's facts with each candidate under the query's relation."""
    timeline = index.by_relation
    latest, stop = recent_layers(timeline, query.subject, query.relation, query.cut, rules.of_asked)
    for layer in range(latest, stop, -1):
        age = age_of(timeline, layer, query.cut)
        decay = index.decay[min(age, OLDEST)]
        turn_decay = _TURN_DECAY[min(latest - layer, _OLDEST_TURN)]
        first, end = facts_in(timeline, layer, rules.of_asked, rules)
        for pair in timeline.pair[first:end]:
            candidate = _candidate_of(work, query, pair, query.cut - age)
            if candidate == NOWHERE:
                continue
            features = work.features[candidate]
            if features["same_idle"] == 0:
                features["same_idle"] = 1 + age
            features["same_age"] = 1 + age
            for life in range(len(HALF_LIVES)):
                features["same"][life] += decay[life]
            for life in range(len(TURN_HALF_LIVES)):
                features["same_turns"][life] += turn_decay[life]
