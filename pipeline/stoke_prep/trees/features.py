"""The names of a forecast's features, in the order of their bytes. docs/forecast-format.md defines each."""

import math

from stoke_prep.trees.past import HALF_LIVES

TURNS = (0.5, 2, 8)  # half-lives that count the steps at which something happened, in place of all steps


def _decayed(*names: str) -> list[str]:
    return [f"{name}_{'all' if life == math.inf else life}" for name in names for life in HALF_LIVES]


def _by_turn(*names: str) -> list[str]:
    return [f"{name}_turns_{life}" for name in names for life in TURNS]


FEATURES = (
    *_decayed("pair", "same", "inverse", "affine", "prompt", "active", "role"),
    *_by_turn("pair", "same"),
    "pair_steps_16", "pair_steps_all", "pair_idle", "pair_idle_before", "pair_age", "pair_weekly", "pair_outward",
    "best_lift", "affine_turns", "same_idle", "same_age",
    "active_idle", "active_age", "role_idle", "inverse_role_16", "inverse_role_all",
    "paths", "paths_recent", "paths_affine", "paths_same", "paths_from_answers", "paths_vias",
    "paths_together", "popular",
    "friends", "friends_recent", "friends_answered", "friends_of_friends", "friends_together", "suits",
    "in_step_subject", "in_step_vias", "is_subject",
)  # fmt: skip
QUERY_FEATURES = (
    *_decayed("subject", "asked"),
    "subject_idle", "subject_age", "asked_idle", "partners", "answers", "last_answers", "candidates",
    "relation_share", "relation_met_before", "relation_continued", "relation_lift", "relation_spread", "relation_idle",
)  # fmt: skip
