"""An invented graph for each seed. No real data goes into any."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pretraining.conversations import conversations
from pretraining.draws import Draws, Fact
from pretraining.events import events
from pretraining.sessions import sessions
from pretraining.states import growing_states, lasting_states, states
from pretraining.visits import visits
from stoke_common import limits
from stoke_common.arrays import Ints
from stoke_common.facts import Facts
from stoke_common.packed_ids import distinct_rows
from stoke_common.time_axis import TimeAxis
from stoke_read.graph import Graph

KINDS = (events, sessions, events, states, events, sessions, events)
STREAM_KINDS = (conversations, visits, conversations)
_FIRST_STREAM_SEED = 1_000_000
_FIRST_GROWING_SEED = 2_000_000
_FIRST_LASTING_SEED = 3_000_000


def invented(seed: int, most: int) -> Graph:
    """Invent a graph of each kind in turn, with up to about `most` facts, all in train."""
    draw = Draws(seed)
    kind = KINDS[seed % len(KINDS)]
    drawn = Facts.from_array(np.array(kind(draw, int(draw.scale(most / 8, most)))))
    time = drawn.time
    pace = draw.random()  # users choose their own unit of time
    if pace < 0.08 and time.max() > 200:
        time = time // draw.choice([3, 7])
    elif pace > 0.92 and kind is not states:
        finer = draw.choice([4, 24, 1440])
        time = time * finer + draw.arrays.integers(0, finer, len(time))
    return _without_repeats(_as_graph(drawn, time))


def invented_growth(seed: int, most: int) -> Graph:
    """Do as `invented`, for states whose number grows quickly."""
    return _of_states(growing_states, Draws(_FIRST_GROWING_SEED + seed), most)


def invented_lasting(seed: int, most: int) -> Graph:
    """Do as `invented`, for states that hold for long."""
    return _of_states(lasting_states, Draws(_FIRST_LASTING_SEED + seed), most)


def _of_states(kind: Callable[[Draws, int], list[Fact]], draw: Draws, most: int) -> Graph:
    drawn = Facts.from_array(np.array(kind(draw, int(draw.scale(most / 5, most)))))
    return _without_repeats(_as_graph(drawn, drawn.time))


def invented_stream(seed: int, most: int) -> Graph:
    """Do as `invented`, with exact times and with repeats."""
    draw = Draws(_FIRST_STREAM_SEED + seed)
    drawn = Facts.from_array(np.array(STREAM_KINDS[seed % len(STREAM_KINDS)](draw, int(draw.scale(most / 5, most)))))
    time = drawn.time
    unit = draw.random()  # users choose their own unit of time
    if unit < 0.2:
        time = time // draw.choice([60, 3600, 86_400, 86_400])
    elif unit > 0.8:
        finer = min(int(draw.scale(3, 1000)), limits.TIME_STEPS // (int(time.max()) + 1))
        time = time * finer + draw.arrays.integers(0, finer, len(time))[np.searchsorted(time, time)]
    return _as_graph(drawn, time)


def _as_graph(drawn: Facts, time: Ints) -> Graph:
    entities, (subject, target) = np.unique(np.stack([drawn.subject, drawn.object]), return_inverse=True)
    relations, relation = np.unique(drawn.relation, return_inverse=True)
    facts = Facts(*(column.astype(np.int32) for column in (subject, relation, target, time - time.min())))
    splits = {"train": facts, "valid": facts[:0], "test": facts[:0]}
    axis = TimeAxis(0, "step", int(facts.time.max()) + 1)
    return Graph(list(map(str, entities)), list(map(str, relations)), splits, axis)


def _without_repeats(graph: Graph) -> Graph:
    return replace(graph, facts=graph.facts | {"train": Facts(*distinct_rows(graph.facts["train"].columns()))})
