"""What the features of pace need beyond the timelines. Whatever it holds for a step comes from that step and before.

An *event* is a row of the input, so a fact that is repeated within its step is several. An entity is on a *side* of
each of its facts: it is the subject, or the object.
"""

from typing import NamedTuple

import numpy as np

from stoke_common.arrays import Doubles, Floats, Ints, changes
from stoke_common.facts import Facts
from stoke_common.packed_ids import (
    layer_time,
    pack_step_place,
    pair_object,
    pair_relation,
    place_of_packed,
    row_keys,
    step_of_packed,
)
from stoke_prep.candidates.features import EVENT_HALF_LIVES, Record
from stoke_prep.indexing.compiling import entry_kernel, kernel, prefetch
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
    """This indexes the facts as a stream. Its facts and layers are those of the timeline by time."""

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
    """Return the side that an entity is on in its fact, or query, with `relation`."""
    return SUBJECT_SIDE if relation < num_relations else OBJECT_SIDE


def stream_index(events: Facts, graph: GraphIndex) -> StreamIndex:
    """Index the events as a stream. `graph` is the index of `events`."""
    timeline = graph.by_time
    layers = len(graph.by_time.key)
    steps, events_at_step = np.unique(events.time, return_counts=True)
    index = StreamIndex(
        events=_events_of_each_fact(events, graph.num_relations),
        layer_of_object=_layers_of_objects(timeline, graph.num_entities),
        events_so_far=np.empty(layers, np.int32),
        events_on_side=np.zeros((layers, len(SIDES), len(EVENT_HALF_LIVES)), np.float32),
        latest_on_side=np.full((layers, len(SIDES)), NEVER, np.int32),
        steps=steps.astype(np.int64),
        events_by_step=np.append(0, events_at_step.cumsum()),
        totals=np.zeros((1 + len(steps), len(SIDES)), SIDE_TOTALS),
    )
    at_step = np.zeros(index.totals.shape, [(name, np.int32) for name in SIDE_TOTALS.names or ()])
    _fill_sides(timeline, graph.num_relations, index)
    last_met = np.full((graph.num_entities, len(SIDES)), NEVER, np.int32)
    _count_at_each_step(timeline, graph.num_relations, index, last_met, at_step)
    for name in SIDE_TOTALS.names or ():
        index.totals[name] = at_step[name].cumsum(axis=0)
    return index


def _events_of_each_fact(events: Facts, num_relations: int) -> Floats:
    both = Facts.concatenate([events, events.inverted(num_relations)])
    keys = row_keys([both.subject, both.time, both.relation, both.object])
    del both
    keys.sort()
    is_first = np.append(changes([keys]), True)
    del keys
    return np.diff(np.flatnonzero(is_first)).astype(np.float32)


def _layers_of_objects(timeline: Timeline, num_entities: int) -> Ints:
    by_time = pack_step_place(layer_time(timeline.key), np.arange(len(timeline.key), dtype=np.int32))
    by_time.sort()
    entity = np.repeat(np.arange(num_entities, dtype=np.int32), np.diff(timeline.first_layer))
    layers = np.empty(len(timeline.pair), np.int32)
    _sweep_steps(timeline, by_time, entity, np.empty(num_entities, np.int32), layers)
    return layers


@entry_kernel
def _sweep_steps(timeline: Timeline, by_time: Ints, entity: Ints, layer_now: Ints, layer_of_object: Ints) -> None:
    """Go through the layers in order of time.

    `by_time` has each layer's step and number, packed and ascending. `entity` is each layer's.
    """
    end = 0
    while end < len(by_time):
        first = end
        step = step_of_packed(by_time[end])
        while end < len(by_time) and step_of_packed(by_time[end]) == step:
            layer = place_of_packed(by_time[end])
            layer_now[entity[layer]] = layer
            end += 1
            prefetch(timeline.pair, timeline.first_pair[layer])
        for packed in by_time[first:end]:
            layer = place_of_packed(packed)
            for fact in range(timeline.first_pair[layer], timeline.first_pair[layer + 1]):
                layer_of_object[fact] = layer_now[pair_object(timeline.pair[fact])]


@entry_kernel
def _fill_sides(timeline: Timeline, num_relations: int, index: StreamIndex) -> None:
    sums = index.events_on_side
    for entity in range(len(timeline.first_layer) - 1):
        for layer in range(timeline.first_layer[entity], timeline.first_layer[entity + 1]):
            index.events_so_far[layer] = index.events_by_step[row_as_of(index, layer_time(timeline.key[layer]))]
            if layer > timeline.first_layer[entity]:
                events_between = index.events_so_far[layer] - index.events_so_far[layer - 1]
                for life, half_life in enumerate(EVENT_HALF_LIVES):
                    decay = 0.5 ** (events_between / half_life)
                    for side in SIDES:
                        sums[layer, side, life] = sums[layer - 1, side, life] * decay
                for side in SIDES:
                    index.latest_on_side[layer, side] = index.latest_on_side[layer - 1, side]
            for fact in range(timeline.first_pair[layer], timeline.first_pair[layer + 1]):
                side = side_of(pair_relation(timeline.pair[fact]), num_relations)
                index.latest_on_side[layer, side] = layer_time(timeline.key[layer])
                for life in range(len(EVENT_HALF_LIVES)):
                    sums[layer, side, life] += index.events[fact]


@entry_kernel
def _count_at_each_step(
    timeline: Timeline, num_relations: int, index: StreamIndex, last_met: Ints, counts: Record
) -> None:
    """Fill `counts` with what each step adds to the totals.

    `last_met` is [entities, side]: the last layer with a fact on that side that leads to the entity, or NEVER.
    """
    for entity in range(len(timeline.first_layer) - 1):
        first = timeline.first_layer[entity]
        for layer in range(first, timeline.first_layer[entity + 1]):
            time = layer_time(timeline.key[layer])
            facts = timeline.pair[timeline.first_pair[layer] : timeline.first_pair[layer + 1]]
            of_step = counts[row_as_of(index, time)]
            for side in SIDES:
                if index.latest_on_side[layer, side] == time:
                    of_step[side]["layers"] += 1
                    of_step[side]["entities"] += layer == first or index.latest_on_side[layer - 1, side] == NEVER
            for pair in facts:
                side = side_of(pair_relation(pair), num_relations)
                on_side = last_met[pair_object(pair), side]
                on_other = last_met[pair_object(pair), 1 - side]
                is_repeat = on_side >= first
                is_reply = on_other >= first and on_other > on_side
                of_side = of_step[side]
                of_side["facts"] += 1
                of_side["repeats"] += is_repeat
                of_side["stays"] += is_repeat and on_side == layer - 1
                of_side["replies"] += is_reply
                of_side["quick_replies"] += is_reply and on_other == layer - 1
            for pair in facts:
                last_met[pair_object(pair), side_of(pair_relation(pair), num_relations)] = layer


@kernel
def row_as_of(index: StreamIndex, cut: int) -> int:
    """Return the row of `events_by_step` and `totals` that holds at a cut."""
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
    """Return how many times the age of `step` goes into the pace. It is 0 for NEVER."""
    return 0.0 if step == NEVER else clock.pace / (clock.time - step)


@kernel
def events_on_side(index: StreamIndex, clock: Clock, layer: int, side: int, out: Doubles) -> None:
    """Fill `out` with the events of the entity whose last layer is `layer`, decayed by each half-life."""
    since = clock.events - index.events_so_far[layer]
    for life, half_life in enumerate(EVENT_HALF_LIVES):
        out[life] = index.events_on_side[layer, side, life] * np.exp2(-since / half_life)
