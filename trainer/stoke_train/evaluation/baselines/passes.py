"""The baselines read the table of facts in several passes, each for some subjects or relations, to bound memory."""

import numpy as np

from stoke_common.arrays import Ints

_FACTS_AT_ONCE = 1 << 21


def ids_of_each_pass(ids: Ints, facts_of_each: Ints) -> list[Ints]:
    """Runs of `ids`, in order. A run can pass the bound by the facts of its first id."""
    pass_of_id = np.cumsum(facts_of_each) // _FACTS_AT_ONCE
    return np.split(ids, np.flatnonzero(np.diff(pass_of_id)) + 1)
