"""The features of a forecast's candidates and queries. docs/forecast-format.md explains each.

Features are only ever added, at the end of their list. Stored runs read them by name, so a name keeps its formula.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

HALF_LIVES = (1, 4, 16, 128, math.inf)  # in steps
TURN_HALF_LIVES = (0.5, 2, 8)  # in turns: only the steps at which something happened count
LONG_TURN_HALF_LIVES = (1, 16)
EVENT_HALF_LIVES = (100, 3000)  # in events of the whole stream
PACES = (0.003, 0.1, 3.0)  # the ages, against the pace of the stream, by which an event counts for a quarter

# Where each is in HALF_LIVES, or in TURN_HALF_LIVES.
HALF_LIFE_1, HALF_LIFE_4, HALF_LIFE_16, HALF_LIFE_128, NO_DECAY = range(len(HALF_LIVES))
TWO_TURNS = TURN_HALF_LIVES.index(2)

# A NumPy record of named floats, or an array of them. A kernel writes `features["pair_idle"]`, or for `pair_4`,
# `features["pair"][HALF_LIFE_4]`.
Record = Any


class FeatureSet:
    """Some features, as the fields of a record of floats."""

    def __init__(self, fields: Mapping[str, Sequence[float] | None]) -> None:
        """Name the features of some fields. A field is one feature or, if it has half-lives, one for each of those."""
        shapes = {name: () if lives is None else (len(lives),) for name, lives in fields.items()}
        self.dtype = np.dtype([(name, np.float64, shape) for name, shape in shapes.items()])
        self.names: list[str] = []
        for name, lives in fields.items():
            if lives is None:
                self.names.append(name)
            else:
                self.names += [f"{name}_{'all' if life == math.inf else format(life, 'g')}" for life in lives]


def _single(*names: str) -> dict[str, None]:
    return dict.fromkeys(names)


OF_CANDIDATE = FeatureSet(
    {
        **dict.fromkeys(("pair", "same", "inverse", "affine", "prompt", "active", "role"), HALF_LIVES),
        **dict.fromkeys(("pair_turns", "same_turns"), TURN_HALF_LIVES),
        **_single("pair_steps_16", "pair_steps_all", "pair_idle", "pair_idle_before", "pair_age", "pair_weekly"),
        **_single("pair_outward", "best_lift", "affine_turns", "same_idle", "same_age"),
        **_single("active_idle", "active_age", "role_idle", "inverse_role_16", "inverse_role_all"),
        **_single("paths", "paths_recent", "paths_affine", "paths_same", "paths_from_answers", "paths_vias"),
        **_single("paths_together", "popular"),
        **_single("friends", "friends_recent", "friends_answered", "friends_of_friends", "friends_together", "suits"),
        **_single("in_step_subject", "in_step_vias", "is_subject"),
        **dict.fromkeys(("out_paces", "back_paces"), PACES),
        **dict.fromkeys(("out_turns", "back_turns", "their_turns"), LONG_TURN_HALF_LIVES),
        **dict.fromkeys(("answer_events", "asker_events"), EVENT_HALF_LIVES),
        **_single("out_fresh", "back_fresh", "answer_fresh", "asker_fresh", "out_nearness", "back_nearness"),
        **_single("next", "company", "own_next", "hops_out", "hops_back", "hops_together"),
    }
)
OF_QUERY = FeatureSet(
    {
        **dict.fromkeys(("subject", "asked"), HALF_LIVES),
        **_single("subject_idle", "subject_age", "asked_idle", "partners", "answers", "last_answers", "candidates"),
        **_single("relation_share", "relation_met_before", "relation_continued", "relation_lift"),
        **_single("relation_spread", "relation_idle"),
        **_single("asks_for_object", "subject_out_fresh", "subject_back_fresh"),
        **_single("subject_repeats", "subject_stays", "subject_replies"),
        **_single("stream_events_per_step", "stream_copies", "stream_together", "stream_new_answers"),
        **_single("stream_repeats", "stream_stays", "stream_replies", "stream_quick_replies"),
    }
)
