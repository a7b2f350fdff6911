"""What the kernels of all tree strategies share: choosing the best few, and laying a tree out as tokens."""

from typing import NamedTuple

from stoke_common.arrays import Ints
from stoke_common.packed_ids import pair_object, pair_relation
from stoke_prep.indexing.compiling import entry_kernel, kernel
from stoke_prep.indexing.queries import Query, QueryColumns, query_at
from stoke_prep.shards import CLS, FIRST_ENTITY, MASK, SEP

LARGEST = (1 << 63) - 1


class TreeBuffers(NamedTuple):
    """The trees of a chunk of queries, in Arrow's list layout."""

    offsets: Ints
    mask_position: Ints
    tokens: Ints
    temporal_index: Ints
    displacement: Ints
    branch_id: Ints


class ChosenBranches(NamedTuple):
    """The facts that a strategy has chosen for one tree, in order of displacement."""

    displacement: Ints
    pair: Ints


@kernel
def insert_sorted(smallest: Ints, size: int, limit: int, value: int) -> int:
    """Put `value` among the first `size` values of `smallest`, which ascend, and keep `limit`. Returns the new size."""
    if size == limit:
        if value >= smallest[size - 1]:
            return size
        size -= 1
    at = size
    while at > 0 and smallest[at - 1] > value:
        smallest[at] = smallest[at - 1]
        at -= 1
    smallest[at] = value
    return size + 1


@kernel
def _write_token(trees: TreeBuffers, at: int, token: int, temporal_index: int, displacement: int, branch: int) -> None:
    trees.tokens[at] = token
    trees.temporal_index[at] = temporal_index
    trees.displacement[at] = displacement
    trees.branch_id[at] = branch


@kernel
def lay_out(trees: TreeBuffers, row: int, query: Query, chosen: ChosenBranches, size: int, num_entities: int) -> None:
    """Write one tree from its `size` branches. The query's own branch comes first in its layer."""
    first_relation = FIRST_ENTITY + num_entities
    start = int(trees.offsets[row])
    at = start
    _write_token(trees, at, CLS, 0, 0, 0)
    at += 1
    trunk_index = -2
    previous_displacement = LARGEST
    written = 0
    query_written = False
    for branch in range(1, size + 2):
        is_query = not query_written and (written == size or chosen.displacement[written] >= 0)
        if is_query:
            displacement = 0
            relation = query.relation
            object_token = MASK
            query_written = True
        else:
            displacement = chosen.displacement[written]
            relation = pair_relation(chosen.pair[written])
            object_token = FIRST_ENTITY + pair_object(chosen.pair[written])
            written += 1
        if displacement != previous_displacement:  # a new layer, which starts with the subject
            trunk_index += 3
            previous_displacement = displacement
            _write_token(trees, at, FIRST_ENTITY + query.subject, trunk_index, displacement, 0)
            at += 1
        _write_token(trees, at, first_relation + relation, trunk_index + 1, displacement, branch)
        _write_token(trees, at + 1, object_token, trunk_index + 2, displacement, branch)
        if is_query:
            trees.mask_position[row] = at + 1 - start
        at += 2
    _write_token(trees, at, SEP, trunk_index + 3, 0, 0)
    trees.offsets[row + 1] = at + 1


@entry_kernel
def lay_out_each(
    queries: QueryColumns, starts: Ints, ends: Ints, branches: ChosenBranches, num_entities: int, trees: TreeBuffers
) -> None:
    """Lay out each query's tree.

    `branches` has those of many trees. Each query's are from its start up to its end.
    """
    for row in range(len(queries.subject)):
        first = starts[row]
        end = ends[row]
        of_row = ChosenBranches(branches.displacement[first:end], branches.pair[first:end])
        lay_out(trees, row, query_at(queries, row), of_row, end - first, num_entities)
