"""Segment tags by a token's role in its tree. The paper gives all tokens one tag.

Under the structural mask, three layers are too few for another day's object to learn its branch's relation, compare it
with the query's, and still reach `[MASK]`. A tag tells it at the start.
"""

import numpy as np

from stoke_common.arrays import Ints, owners
from stoke_prep.shards import FIRST_ENTITY, MASK, Batch, Manifest

_QUERY, _SAME_RELATION, _INVERSE_RELATION, _OTHER_RELATION = _KINDS = range(4)
ROLES = 1 + 2 * len(_KINDS)  # the trunk, then the relation and the object of each kind of branch


def role_segments(batch: Batch, manifest: Manifest) -> Ints:
    """The tag of each of the batch's tokens."""
    first_relation = FIRST_ENTITY + manifest.num_entities
    at = np.flatnonzero(batch.tokens >= first_relation)  # each branch's relation, which its object follows
    relation, asked = batch.tokens[at] - first_relation, batch.relation[owners(batch.lengths)[at]]
    kind = np.select(
        [batch.tokens[at + 1] == MASK, relation == asked, abs(relation - asked) == manifest.num_relations],
        [_QUERY, _SAME_RELATION, _INVERSE_RELATION],
        _OTHER_RELATION,
    )
    segments = np.zeros(len(batch.tokens), np.int64)
    segments[at], segments[at + 1] = 1 + 2 * kind, 2 + 2 * kind
    return segments
