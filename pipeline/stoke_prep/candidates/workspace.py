"""One thread's memory for finding candidates. The *pool* holds every entity that a query meets on its way."""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Doubles, Floats, Ints
from stoke_prep.candidates.definition import CandidateRules
from stoke_prep.candidates.features import HALF_LIVES, OF_CANDIDATE, OF_QUERY, Record
from stoke_prep.candidates.index import MOST_OBJECTS, OLDEST

NOWHERE = -1
TIES_MAY_ADD = 0.5  # to the number of the best that are kept, as a fraction of it
LEADS = 8  # how many of the subject's latest partners are followed
OF_LEAD = 48  # how many facts of each are read
NEXT_LAYERS = 4  # how many of another entity's layers are read after it met a lead
# A layer with more facts than these is passed over.
MOST_IN_LEADS_LAYER = 64
MOST_IN_COMPANY = 16
MOST_IN_NEXT_LAYER = 4

# What is noted of an entity in the pool. It starts at 0. docs/forecast-format.md explains the terms.
_NOTES = np.dtype(
    [
        ("direct", np.float64),  # the rough score that the subject's own facts give it
        ("bond", np.float64),
        ("bond_recent", np.float64),
        ("answered", np.float64),
        ("in_last_answers", np.float64),  # 1 if it is in the subject's last layer with the query's relation
        ("last_fact", np.float64),  # 1 + the place of the subject's last fact with it, in the timeline by time
        ("nearness", np.float64),  # 1 / (1 + the partners that the subject has met since it)
        ("closeness", np.float64),
        ("about", np.float64),
        ("hops_fresh", np.float64),
        ("met_out", np.float64),  # 1 once a fact of the subject with it has been read that is out, or back
        ("met_back", np.float64),
        ("last_out", np.float64),  # the number of the subject's last layer so far with such a fact
        ("last_back", np.float64),
        ("last_via", np.float64),  # 1 + the place of the last via that led to it
        # These become the features of the same names.
        ("paths", np.float64),
        ("paths_recent", np.float64),
        ("paths_affine", np.float64),
        ("paths_same", np.float64),
        ("paths_from_answers", np.float64),
        ("paths_vias", np.float64),
        ("paths_together", np.float64),
        ("popular", np.float64),
        ("next", np.float64),
        ("company", np.float64),
        ("hops_out", np.float64),
        ("hops_back", np.float64),
        ("hops_together", np.float64),
    ]
)
NOTES_PER_ENTITY = len(_NOTES.names or ())


class Workspace(NamedTuple):
    """Each array of records comes with a view of it as plain numbers, through which a kernel can loop."""

    place_in_pool: Ints  # [entities]; all NOWHERE between queries
    entity: Ints  # [pool]
    notes: Record  # [pool]; all 0 between queries
    note_values: Doubles
    scores: Floats  # [pool]. Rounding to float32 removes the trace of the order in which a sum was taken.
    place_in_candidates: Ints  # [pool]: NOWHERE for one that was not chosen
    # These five are of the vias, the leads, the shortlist and the candidates in turn.
    chosen: Ints  # each one's place in the pool
    latest: Ints  # its last layer by time,
    latest_as_answer: Ints  # with the inverse of the query's relation,
    latest_as_asker: Ints  # and with that relation itself
    layers_left: Ints  # of a search for one of those
    sequel_layers: Ints  # those in which other entities met the leads
    heap: Floats
    counts: Doubles  # [half-life]
    lift: Doubles  # [relations]: how much likelier each relation makes the query's
    lift_of_inverse: Doubles  # [relations]: the lift of each one's inverse
    prompt: Doubles  # [relations]: the same, for following soon
    subject_weight_at_age: Doubles  # [OLDEST + 1]: of the subject's layer of each age
    via_weight_at_age: Doubles  # [OLDEST + 1]: of its vias' layers
    features: Record  # [candidates]
    feature_values: Doubles
    query_features: Record  # [1]
    query_feature_values: Doubles


def with_ties(count: int) -> int:
    return int(count * (1 + TIES_MAY_ADD))


def most_candidates(rules: CandidateRules) -> int:
    """Return the most candidates of a query: those that score best, and the subject's last answers."""
    return with_ties(rules.candidates) + rules.crowd


def new_workspace(num_entities: int, num_relations: int, rules: CandidateRules) -> Workspace:
    # Reading stops after the layer that brings enough facts. A via's layer in which it met the subject is read too.
    of_subject = rules.of_subject + rules.of_asked + 2 * rules.crowd
    of_vias = with_ties(rules.vias) * (rules.of_via + 2 * rules.crowd)
    of_leads_fact = 1 + MOST_IN_COMPANY + NEXT_LAYERS * MOST_IN_NEXT_LAYER
    of_leads = with_ties(LEADS) * (OF_LEAD + MOST_IN_LEADS_LAYER) * of_leads_fact
    of_relation = rules.of_relation + MOST_OBJECTS + OF_LEAD + MOST_IN_NEXT_LAYER
    pool_size = min(num_entities, of_subject + of_vias + of_leads + of_relation)
    most_kept = max(rules.shortlist, rules.candidates, rules.vias, LEADS)
    notes = np.zeros(pool_size, _NOTES)
    most_chosen = with_ties(most_kept) + rules.crowd
    features = np.empty(min(num_entities, most_candidates(rules)), OF_CANDIDATE.dtype)
    query_features = np.empty(1, OF_QUERY.dtype)
    return Workspace(
        place_in_pool=np.full(num_entities, NOWHERE, np.int32),
        entity=np.empty(pool_size + 1, np.int64),
        notes=notes,
        note_values=_as_numbers(notes).ravel(),
        scores=np.empty(pool_size, np.float32),
        place_in_candidates=np.empty(pool_size, np.int32),
        chosen=np.empty(most_chosen, np.int64),
        latest=np.empty(most_chosen, np.int64),
        latest_as_answer=np.empty(most_chosen, np.int64),
        latest_as_asker=np.empty(most_chosen, np.int64),
        layers_left=np.empty(most_chosen, np.int64),
        sequel_layers=np.empty(with_ties(LEADS) * OF_LEAD, np.int64),
        heap=np.empty(most_kept, np.float32),
        counts=np.empty(len(HALF_LIVES)),
        lift=np.empty(2 * num_relations),
        lift_of_inverse=np.empty(2 * num_relations),
        prompt=np.empty(2 * num_relations),
        subject_weight_at_age=np.zeros(OLDEST + 1),
        via_weight_at_age=np.zeros(OLDEST + 1),
        features=features,
        feature_values=_as_numbers(features),
        query_features=query_features,
        query_feature_values=_as_numbers(query_features),
    )


def _as_numbers(records: Record) -> Doubles:
    numbers: Doubles = records.view(np.float64).reshape(len(records), -1)
    return numbers
