"""An invented graph for each seed. No real data goes into any."""

import numpy as np

from pretraining.draws import Draws
from pretraining.events import events
from pretraining.sessions import sessions
from pretraining.states import states
from stoke_common.facts import Facts
from stoke_common.packed_ids import distinct_rows
from stoke_prep.inputs.graph import Graph
from stoke_prep.shards.time_axis import TimeAxis

KINDS = (events, sessions, events, states, events, sessions, events)


def invented(seed: int, most: int) -> Graph:
    """Of each kind in turn, with up to about `most` facts, all in train."""
    draw = Draws(seed)
    kind = KINDS[seed % len(KINDS)]
    drawn = Facts.from_array(np.array(kind(draw, int(draw.scale(most / 8, most)))))
    time, pace = drawn.time, draw.random()  # users choose their own unit of time
    if pace < 0.08 and time.max() > 200:
        time = time // draw.choice([3, 7])
    elif pace > 0.92 and kind is not states:
        finer = draw.choice([4, 24, 1440])
        time = time * finer + draw.arrays.integers(0, finer, len(time))
    entities, (subject, target) = np.unique(np.stack([drawn.subject, drawn.object]), return_inverse=True)
    relations, relation = np.unique(drawn.relation, return_inverse=True)
    facts = Facts(*distinct_rows([subject, relation, target, time - time.min()]))
    splits = {"train": facts, "valid": facts[:0], "test": facts[:0]}
    axis = TimeAxis(0, "step", int(facts.time.max()) + 1)
    return Graph(list(map(str, entities)), list(map(str, relations)), splits, axis)
