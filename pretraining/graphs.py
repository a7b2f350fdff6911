"""An invented graph for each seed. No real data goes into any."""

import numpy as np

from pretraining.draws import Draws
from pretraining.events import events
from pretraining.sessions import sessions
from pretraining.states import states
from stoke_prep.inputs.graph import Graph
from stoke_prep.shards.time_axis import TimeAxis

KINDS = (events, sessions, events, states, events, sessions, events)


def invented(seed: int, most: int) -> Graph:
    """Of each kind in turn, with up to about `most` facts, all in train."""
    draw = Draws(seed)
    facts = np.array(KINDS[seed % len(KINDS)](draw, int(draw.scale(most / 8, most))))
    pace = draw.random()  # users choose their own unit of time
    if pace < 0.08 and facts[:, 3].max() > 200:
        facts[:, 3] //= draw.choice([3, 7])
    elif pace > 0.92 and KINDS[seed % len(KINDS)] is not states:
        finer = draw.choice([4, 24, 1440])
        facts[:, 3] = facts[:, 3] * finer + draw.arrays.integers(0, finer, len(facts))
    entities, ends = np.unique(facts[:, [0, 2]], return_inverse=True)
    relations, facts[:, 1] = np.unique(facts[:, 1], return_inverse=True)
    facts[:, [0, 2]], facts[:, 3] = ends, facts[:, 3] - facts[:, 3].min()
    facts = np.unique(facts, axis=0).astype(np.int32)
    names = [[str(name) for name in kind] for kind in (entities, relations)]
    splits = {"train": facts, "valid": facts[:0], "test": facts[:0]}
    return Graph(names[0], names[1], splits, TimeAxis(0, "step", int(facts[:, 3].max()) + 1))
