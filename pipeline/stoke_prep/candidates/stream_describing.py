"""The kernels that work out the features of pace. None of them depends on the unit of time. Each starts at 0.

A fact is *out* if its entity is on the query's side of it, and *back* if on the other. docs/forecast-format.md explains
the features.
"""

import numpy as np

from stoke_common.arrays import Doubles
from stoke_common.packed_ids import layer_time, pair_object, pair_relation
from stoke_prep.candidates.definition import CandidateRules
from stoke_prep.candidates.features import LONG_TURN_HALF_LIVES, PACES, Record
from stoke_prep.candidates.index import CandidateIndex
from stoke_prep.candidates.layers import NO_LAYER, facts_in, fade, latest_layer, recent_layers
from stoke_prep.candidates.stream_index import SUBJECT_SIDE, Clock, events_on_side, freshness, row_as_of, side_of
from stoke_prep.candidates.workspace import NOWHERE, Workspace
from stoke_prep.indexing.compiling import kernel
from stoke_prep.indexing.queries import Query, is_left_out
from stoke_prep.indexing.timeline import ANY_RELATION

_CONTACTS = 512  # how many of the subject's facts are read
_TURNS_PER_FADE = 4  # habits fade so many times slower than ties
_OLDEST_TURN = 511
_TURN_DECAY = 0.5 ** (np.arange(_OLDEST_TURN + 1)[:, None] / np.array(LONG_TURN_HALF_LIVES))  # [turn, half-life]


@kernel
def _odds(part: float, whole: float) -> float:
    return (part + 0.1) / (whole - part + 1)


@kernel
def describe_stream(index: CandidateIndex, query: Query, clock: Clock, features: Record) -> None:
    """Fill in the query's features that come from the whole stream, and from its subject's last events."""
    stream = index.stream
    row = row_as_of(stream, query.cut)
    of_side = stream.totals[row, clock.side]
    other = stream.totals[row, 1 - clock.side]
    if clock.side == SUBJECT_SIDE:
        features["asks_for_object"] = 4
    features["stream_events_per_step"] = clock.events / max(row, 1)
    features["stream_copies"] = _odds(clock.events - of_side["facts"], clock.events)
    features["stream_together"] = _odds(of_side["facts"] - of_side["layers"], of_side["facts"])
    features["stream_new_answers"] = _odds(other["entities"], of_side["facts"])
    features["stream_repeats"] = _odds(of_side["repeats"], of_side["facts"])
    features["stream_stays"] = _odds(of_side["stays"], of_side["facts"])
    features["stream_replies"] = _odds(of_side["replies"], of_side["facts"])
    features["stream_quick_replies"] = _odds(of_side["quick_replies"], of_side["facts"])
    latest = latest_layer(index.by_time, query.subject, ANY_RELATION, query.cut)
    if latest != NO_LAYER:
        features["subject_out_fresh"] = freshness(clock, stream.latest_on_side[latest, clock.side])
        features["subject_back_fresh"] = freshness(clock, stream.latest_on_side[latest, 1 - clock.side])


@kernel
def describe_activity(index: CandidateIndex, work: Workspace, query: Query, clock: Clock, candidate: int) -> None:
    """Fill in the features that come from the candidate's own events, and from its notes in the pool."""
    stream = index.stream
    notes = work.notes[work.chosen[candidate]]
    features = work.features[candidate]
    latest = work.latest[candidate]
    events_on_side(stream, clock, latest, 1 - clock.side, features["answer_events"])
    events_on_side(stream, clock, latest, clock.side, features["asker_events"])
    features["answer_fresh"] = freshness(clock, stream.latest_on_side[latest, 1 - clock.side])
    features["asker_fresh"] = freshness(clock, stream.latest_on_side[latest, clock.side])
    features["next"] = 4 * notes["next"]
    features["company"] = 4 * notes["company"]
    features["hops_out"] = notes["hops_out"]
    features["hops_back"] = notes["hops_back"]
    features["hops_together"] = notes["hops_together"]


@kernel
def _contact_layers(index: CandidateIndex, rules: CandidateRules, query: Query) -> tuple[int, int]:
    """Return the subject's layers that are read, as `recent_layers` does. All their entities are in the pool."""
    return recent_layers(index.by_time, query.subject, ANY_RELATION, query.cut, min(_CONTACTS, rules.of_subject))


@kernel
def _partner(index: CandidateIndex, work: Workspace, query: Query, layer: int, fact: int) -> int:
    """Return the place in the pool of a fact's other entity, or NOWHERE if the fact is left out."""
    pair = index.by_time.pair[fact]
    if is_left_out(query, query.subject, pair, layer_time(index.by_time.key[layer])):
        return NOWHERE
    return int(work.place_in_pool[pair_object(pair)])


@kernel
def _is_out(index: CandidateIndex, clock: Clock, fact: int) -> bool:
    return side_of(pair_relation(index.by_time.pair[fact]), index.num_relations) == clock.side


@kernel
def _add_by_turn(sums: Doubles, events: float, turn: int) -> None:
    for life in range(len(LONG_TURN_HALF_LIVES)):
        sums[life] += events * _TURN_DECAY[min(turn, _OLDEST_TURN), life]


@kernel
def _add_by_pace(sums: Doubles, events: float, fresh: float) -> None:
    for scale, paces in enumerate(PACES):
        sums[scale] += events * (paces * fresh / (1 + paces * fresh)) ** 2


@kernel
def describe_contacts(
    index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query, clock: Clock, out: bool
) -> None:
    """Fill in the features of the subject's events with each candidate: those that are `out`, or those back."""
    latest, stop = _contact_layers(index, rules, query)
    turn = 0
    partners = 0
    for layer in range(latest, stop, -1):
        fresh = freshness(clock, layer_time(index.by_time.key[layer]))
        nearness = 16 / (1 + partners)
        has_any = False
        first, end = facts_in(index.by_time, layer, rules.of_subject, rules)
        for fact in range(first, end):
            place = _partner(index, work, query, layer, fact)
            if place == NOWHERE or _is_out(index, clock, fact) != out:
                continue
            notes = work.notes[place]
            has_any = True
            is_their_last = (notes["met_out"] if out else notes["met_back"]) == 0
            if is_their_last:
                partners += 1
                if out:
                    notes["met_out"] = 1
                else:
                    notes["met_back"] = 1
            candidate = work.place_in_candidates[place]
            if candidate == NOWHERE:
                continue
            features = work.features[candidate]
            events = index.stream.events[fact]
            _add_by_pace(features["out_paces"] if out else features["back_paces"], events, fresh)
            _add_by_turn(features["out_turns"] if out else features["back_turns"], events, turn)
            _add_by_turn(features["their_turns"], 1.0, work.latest[candidate] - index.stream.layer_of_object[fact])
            if is_their_last and out:
                features["out_fresh"] = fresh
                features["out_nearness"] = nearness
            elif is_their_last:
                features["back_fresh"] = fresh
                features["back_nearness"] = nearness
        if has_any:
            turn += 1


@kernel
def _likeness(index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query, layer: int) -> float:
    """Return how like the present a layer is: the mean over its facts of the other's squared nearness."""
    first, end = facts_in(index.by_time, layer, rules.of_subject, rules)
    total = 0.0
    for fact in range(first, end):
        place = _partner(index, work, query, layer, fact)
        if place != NOWHERE:
            total += work.notes[place]["nearness"] ** 2 / (end - first)
    return total


@kernel
def describe_habits(index: CandidateIndex, rules: CandidateRules, work: Workspace, query: Query, clock: Clock) -> None:
    """Describe what the subject has tended to do next. Its layers are read from the earliest on."""
    latest, stop = _contact_layers(index, rules, query)
    total = 0.0
    repeats = 0.0
    stays = 0.0
    replies = 0.0
    cue = 0.0
    for layer in range(stop + 1, latest + 1):
        weight = fade((latest - layer) // _TURNS_PER_FADE)
        number = layer - stop + 1  # from 2, as 0 in a note is none
        first, end = facts_in(index.by_time, layer, rules.of_subject, rules)
        for fact in range(first, end):
            place = _partner(index, work, query, layer, fact)
            if place == NOWHERE or not _is_out(index, clock, fact):
                continue
            notes = work.notes[place]
            total += weight
            if notes["last_out"] > 0:
                repeats += weight
            if notes["last_out"] == number - 1:
                stays += weight
            if notes["last_back"] == number - 1:
                replies += weight
            if work.place_in_candidates[place] != NOWHERE:
                work.features[work.place_in_candidates[place]]["own_next"] += 4 * weight * cue
        for fact in range(first, end):
            place = _partner(index, work, query, layer, fact)
            if place != NOWHERE and _is_out(index, clock, fact):
                work.notes[place]["last_out"] = number
            elif place != NOWHERE:
                work.notes[place]["last_back"] = number
        cue = _likeness(index, rules, work, query, layer)
    features = work.query_features[0]
    features["subject_repeats"] = _odds(repeats, total)
    features["subject_stays"] = _odds(stays, total)
    features["subject_replies"] = _odds(replies, total)
