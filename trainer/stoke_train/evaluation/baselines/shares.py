"""The baselines read the table of facts once for each share of their subjects or relations, to bound their memory."""

import numpy as np

from stoke_common.arrays import Ints

_FACTS_AT_ONCE = 1 << 21


def in_shares(ids: Ints, facts_of_each: Ints) -> list[Ints]:
    """Runs of `ids`, in order. A run can pass the bound by the facts of its first id."""
    shares = np.cumsum(facts_of_each) // _FACTS_AT_ONCE
    return np.split(ids, np.flatnonzero(np.diff(shares)) + 1)
