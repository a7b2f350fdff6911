"""What the features of pace need beyond the timelines. Whatever it holds for a step comes from that step and before.

An *event* is a row of the input, so a fact that is repeated within its step is several. An entity is on a *side* of
each of its facts: it is the subject, or the object.
"""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Bools, Doubles, Floats, Ints, changes, owners
from stoke_common.facts import Facts
from stoke_common.packed_ids import layer_time, pack_cell, pack_group_time, pair_object, pair_relation, row_keys
from stoke_prep.candidates.features import EVENT_HALF_LIVES, Record
from stoke_prep.indexing.compiling import entry_kernel, kernel
from stoke_prep.indexing.timeline import GraphIndex, Timeline

SIDES = SUBJECT_SIDE, OBJECT_SIDE = 0, 1
NEVER = -1

# Of all entities' facts on one side, up to a step.
SIDE_TOTALS = np.dtype(
    [
        ("entities", np.float32),  # that have been on the side
        ("facts", np.float32),
        ("layers", np.float32),  # that have a fact on the side
        ("repeats", np.float32),  # facts whose two had met before, on the same sides
        ("stays", np.float32),  # on the same sides, in the entity's previous layer
        ("replies", np.float32),  # facts whose two had last met on the other sides alone
        ("quick_replies", np.float32),  # and in the entity's previous layer
    ]
)


class StreamIndex(NamedTuple):
    """Its facts and layers are those of the timeline by time."""

    events: Floats  # [facts]: how many each is
    layer_of_object: Ints  # [facts]: its object's layer at that step
    events_so_far: Ints  # [layers]: of the whole stream, up to the layer's step
    events_on_side: Floats  # [layers, side, half-life]: the entity's, decayed by the stream's events up to the layer
    latest_on_side: Ints  # [layers, side]: the step of the entity's last fact there up to the layer, or NEVER
    steps: Ints  # [steps]: those that have an event
    # These have a first row for the time before any event, and then one for each of `steps`.
    events_by_step: Ints
    totals: Record  # [1 + steps, side], as SIDE_TOTALS


@kernel
def side_of(relation: int, num_relations: int) -> int:
    """The side that an entity is on in its fact, or query, with `relation`."""
    return SUBJECT_SIDE if relation < num_relations else OBJECT_SIDE


def stream_index(events: Facts, graph: GraphIndex) -> StreamIndex:
    """`graph` is the index of `events`."""
    timeline = graph.by_time
    both = Facts.concatenate([events, events.inverted(graph.num_relations)])
    _, repeats = np.unique(row_keys([both.subject, both.time, both.relation, both.object]), return_counts=True)
    del both
    steps, events_at_step = np.unique(events.time, return_counts=True)
    events_by_step = np.append(0, events_at_step.cumsum())

    entity_of_layer, time_of_layer = owners(np.diff(timeline.first_layer)), layer_time(timeline.key)
    layer_of_fact = owners(np.diff(timeline.first_pair)).astype(np.int32)
    row_of_layer = np.asarray(1 + np.searchsorted(steps, time_of_layer))
    layer_keys = pack_group_time(entity_of_layer, time_of_layer)
    layer_of_object = np.asarray(
        np.searchsorted(layer_keys, pack_group_time(pair_object(timeline.pair), time_of_layer[layer_of_fact]))
    )
    index = StreamIndex(
        events=repeats.astype(np.float32),
        layer_of_object=layer_of_object.astype(np.int32),
        events_so_far=events_by_step[row_of_layer].astype(np.int32),
        events_on_side=np.zeros((len(timeline.key), len(SIDES), len(EVENT_HALF_LIVES)), np.float32),
        latest_on_side=np.full((len(timeline.key), len(SIDES)), NEVER, np.int32),
        steps=steps.astype(np.int64),
        events_by_step=events_by_step,
        totals=np.zeros((1 + len(steps), len(SIDES)), SIDE_TOTALS),
    )
    _fill_sides(timeline, graph.num_relations, index)
    _fill_totals(index.totals, graph, entity_of_layer, layer_of_fact, row_of_layer)
    return index


@entry_kernel
def _fill_sides(timeline: Timeline, num_relations: int, index: StreamIndex) -> None:
    sums = index.events_on_side
    for entity in range(len(timeline.first_layer) - 1):
        for layer in range(timeline.first_layer[entity], timeline.first_layer[entity + 1]):
            if layer > timeline.first_layer[entity]:
                events_between = index.events_so_far[layer] - index.events_so_far[layer - 1]
                for side in SIDES:
                    index.latest_on_side[layer, side] = index.latest_on_side[layer - 1, side]
                    for life, half_life in enumerate(EVENT_HALF_LIVES):
                        sums[layer, side, life] = sums[layer - 1, side, life] * 0.5 ** (events_between / half_life)
            for fact in range(timeline.first_pair[layer], timeline.first_pair[layer + 1]):
                side = side_of(pair_relation(timeline.pair[fact]), num_relations)
                index.latest_on_side[layer, side] = layer_time(timeline.key[layer])
                for life in range(len(EVENT_HALF_LIVES)):
                    sums[layer, side, life] += index.events[fact]


def _fill_totals(totals: Record, graph: GraphIndex, entity_of_layer: Ints, layer: Ints, row_of_layer: Ints) -> None:
    """`layer` is each fact's, and `row_of_layer` the row of `totals` that a layer is first counted in."""
    pairs = pack_cell(entity_of_layer[layer], pair_object(graph.by_time.pair))
    is_object = pair_relation(graph.by_time.pair) >= graph.num_relations
    by_pair = np.argsort(pairs, kind="stable")
    pairs, layer_by_pair = pairs[by_pair], layer[by_pair]
    last_meeting = _previous_layer(pairs, layer_by_pair)

    def count(name: str, side: int, layers: Ints) -> None:
        totals[name][:, side] = np.bincount(row_of_layer[layers], minlength=len(totals)).cumsum()

    for side, is_on_side in zip(SIDES, (~is_object, is_object), strict=True):
        layers = layer[is_on_side]
        count("facts", side, layers)
        count("layers", side, layers[changes([layers])])
        count("entities", side, layers[changes([entity_of_layer[layers]])])

        own: Bools = is_on_side[by_pair]
        layers, met = layer_by_pair[own], last_meeting[own]
        met_on_side = _previous_layer(pairs[own], layers)
        count("repeats", side, layers[met_on_side != NEVER])
        count("stays", side, layers[(met_on_side != NEVER) & (met_on_side == layers - 1)])
        count("replies", side, layers[met > met_on_side])
        count("quick_replies", side, layers[(met > met_on_side) & (met == layers - 1)])


def _previous_layer(pairs: Ints, layers: Ints) -> Ints:
    """For facts in order of their pair of entities and then of their layer: the pair's layer before, or NEVER."""
    starts_layer = changes([pairs, layers])
    distinct = layers[starts_layer]
    previous = np.where(changes([pairs[starts_layer]]), NEVER, np.roll(distinct, 1))
    of_each_fact: Ints = previous[starts_layer.cumsum() - 1]
    return of_each_fact


@kernel
def row_as_of(index: StreamIndex, cut: int) -> int:
    """Of `events_by_step` and `totals`."""
    return int(np.searchsorted(index.steps, cut, side="right"))


class Clock(NamedTuple):
    """How a query tells the age of a fact, whatever the unit of time."""

    time: int  # the query's
    pace: float  # the mean gap in steps between one entity's events on the query's side
    events: int  # of the whole stream, up to the cut
    side: int  # the query's


@kernel
def clock_of(index: StreamIndex, time: int, cut: int, side: int) -> Clock:
    row = row_as_of(index, cut)
    events = index.events_by_step[row]
    pace = 1.0 if row == 0 else (time - index.steps[0]) * float(index.totals[row, side]["entities"]) / events
    return Clock(time, pace, events, side)


@kernel
def freshness(clock: Clock, step: int) -> float:
    """How many times the age of `step` goes into the pace. It is 0 for NEVER."""
    return 0.0 if step == NEVER else clock.pace / (clock.time - step)


@kernel
def events_on_side(index: StreamIndex, clock: Clock, layer: int, side: int, out: Doubles) -> None:
    """Fill `out` with the events of the entity whose last layer is `layer`, decayed by each half-life."""
    since = clock.events - index.events_so_far[layer]
    for life, half_life in enumerate(EVENT_HALF_LIVES):
        out[life] = index.events_on_side[layer, side, life] * np.exp2(-since / half_life)
