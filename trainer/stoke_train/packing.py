"""Which tokens each encoder layer computes, worked out on the host.

Under the structural mask the head reads `[MASK]`, which sees the query's three tokens, which see the trunk and the
query's layer, which see everything: so the last three layers compute those three sets alone. That is *pruning*.
Without it, as under another mask, only the last layer computes less than every token.

There are two layouts. `in_groups` does the least arithmetic, which suits a CPU. `in_rows` takes few operations and few
distinct shapes, which suits a GPU. B trees.
"""

import heapq
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stoke_common.arrays import Ints, offsets_of, ranges
from stoke_prep.shards import PAD, Batch
from stoke_train.model import Tokens

_FEW_QUERIES = 3  # for each tree: the last two layers compute no more


class Grouping(NamedTuple):
    """How `in_groups` pads. It changes no state, but dropout draws its masks by the shapes."""

    groups: int
    groups_for_few_queries: int
    queries_rounded_to: int
    keys_rounded_to: int
    rounds_tokens: bool  # to a whole number of them for each tree


# A CPU compiles a matrix product for each new shape, in bfloat16 for a third of `mini`'s step. Rounded lengths recur.
ROUNDED = Grouping(groups=5, groups_for_few_queries=1, queries_rounded_to=4, keys_rounded_to=8, rounds_tokens=True)
# A run with dropout resumes exactly only under the shapes that it began with, so these must never change.
EXACT = Grouping(groups=6, groups_for_few_queries=6, queries_rounded_to=1, keys_rounded_to=1, rounds_tokens=False)


class Stage(NamedTuple):
    """One layer's work: it reads K tokens and computes Q of them. An index is None where it would change nothing."""

    keep: Tensor | None  # [Q]: the tokens computed, among those read
    queries: Tensor | None  # the groups' padded queries, end to end, as indices into Q
    keys: Tensor | None  # the same for keys, into K
    unpad: Tensor | None  # [Q]: where each computed token is among the padded queries
    # These index the batch's tokens:
    computed_tokens: Tensor  # [Q]
    read_tokens: Tensor  # [K]
    query_tokens: list[Tensor]  # for each group, [sequences, longest]
    key_tokens: list[Tensor]  # the same for keys, with -1 for padding


class Packed(NamedTuple):
    tokens: Tensor  # a row for each field of `Tokens`: the batch's tokens, and then at least one `[PAD]`
    tree: Tensor | None  # each token's tree, where trees share a sequence
    stages: list[Stage]  # for the last layers; all before them use the first

    def tokens_at(self, places: Tensor) -> Tokens:
        return Tokens(*self.tokens[:, places])


def in_groups(batch: Batch, tokens: Tokens, layers: int, is_pruned: bool, grouping: Grouping = ROUNDED) -> Packed:
    """Lay the trees out for a CPU.

    Matrix products run on the real tokens, end to end. Only attention pads, in groups of trees of like length.
    """
    tree = np.repeat(np.arange(len(batch)), batch.lengths)
    sets = _needed(batch, tokens, tree, layers, is_pruned)
    by_length = np.argsort(batch.lengths, kind="stable")
    stages = [_grouped_stage(computed, read, tree, by_length, grouping) for computed, read in pairwise(sets)]
    return Packed(_padded(tokens, len(tree) + 1), None, stages[::-1])


def in_rows(batch: Batch, tokens: Tokens, layers: int, is_pruned: bool) -> Packed:
    """Lay the trees out for a GPU.

    Whole trees share rows of one width, which attention reads as they lie. The smaller sets get a row per tree.
    """
    tree = np.repeat(np.arange(len(batch)), batch.lengths)
    shared = _shared_rows(batch)

    def row_per_tree(chosen: Ints) -> Ints:
        (places,) = _pad(tree[chosen], [np.arange(len(batch))])
        spare = -places.shape[1] % 16 if places.shape[1] > 3 else 0
        return np.pad(np.where(places < 0, -1, chosen[places]), [(0, 0), (0, spare)], constant_values=-1)

    def find(wanted: Ints, layout: Ints) -> Tensor:
        place = np.empty(len(tree) + 1, np.int64)
        place[layout.ravel()] = np.arange(layout.size)
        return torch.from_numpy(place[_filled(wanted).ravel()])

    sets = _needed(batch, tokens, tree, layers, is_pruned)
    layouts = [shared if len(chosen) == len(tree) else row_per_tree(chosen) for chosen in sets]
    stages = []
    for computed, read in pairwise(layouts):
        keys = row_per_tree(sets[-1]) if read is shared and computed is not shared else read
        stage = Stage(
            keep=None if computed is read else find(computed, read),
            queries=None,
            keys=None if keys is read else find(keys, read),
            unpad=None,
            computed_tokens=torch.from_numpy(_filled(computed).ravel()),
            read_tokens=torch.from_numpy(_filled(read).ravel()),
            query_tokens=[torch.from_numpy(_filled(computed))],
            key_tokens=[torch.from_numpy(keys)],
        )
        stages.append(stage)
    length = shared.size + 1  # it follows from the rows' shape, and not from how full they are
    return Packed(_padded(tokens, length), _padded([tree], length)[0], stages[::-1])


def _needed(batch: Batch, tokens: Tokens, tree: Ints, layers: int, is_pruned: bool) -> list[Ints]:
    """Return the tokens that the head reads, and then those that each layer reads, from the last down."""
    layer = tokens.layer.numpy()
    mask_at = batch.offsets[:-1] + batch.mask_position
    sets = [mask_at]
    if is_pruned:
        trunk = batch.branch_id == 0
        query_layer = layer == layer[mask_at][tree]
        sets.append(np.flatnonzero(query_layer & (trunk | (batch.branch_id == batch.branch_id[mask_at][tree]))))
        sets.append(np.flatnonzero(query_layer | trunk))
    return [*sets, *[np.arange(len(tree))] * 2][: layers + 1]


def _padded(of_tokens: Tokens | list[Ints], length: int) -> Tensor:
    """Stack some arrays that have a number for each token, and pad them to `length`.

    NumPy does it. In this thread torch would start threads of its own, and those make every step a quarter slower.
    """
    stacked = np.stack(of_tokens)
    return torch.from_numpy(np.pad(stacked, [(0, 0), (0, length - stacked.shape[1])], constant_values=PAD))


def _filled(index: Ints) -> Ints:
    """Fill the padding of an index.

    Padding repeats its sequence's first token, so that it has something to see. Nothing reads its output.
    """
    return np.where(index < 0, index[:, :1], index)


def _shared_rows(batch: Batch) -> Ints:
    """Return [rows, width]: the batch's tokens, with -1 for padding.

    Each tree, longest first, joins the emptiest row.
    """
    lengths = batch.lengths
    order = np.argsort(-batch.lengths, kind="stable").tolist()
    width = 64 * math.ceil(int(lengths.max()) / 64)
    if (2 * lengths > width).sum() * width > len(batch.tokens):  # too many trees would need a row to themselves
        width *= 2
    count = 2 * math.ceil(len(batch.tokens) / (2 * width))
    starts = np.empty(len(batch), np.int64)
    while True:
        rows = [(0, row) for row in range(min(count, len(batch)))]
        for i in order:
            used, row = rows[0]
            starts[i] = row * width + used
            heapq.heapreplace(rows, (used + int(lengths[i]), row))
        if max(rows)[0] <= width:
            break
        count += 2
    layout = np.full(len(rows) * width, -1)
    layout[ranges(starts, lengths)] = np.arange(len(batch.tokens))
    return layout.reshape(-1, width)


def _grouped_stage(computed: Ints, read: Ints, tree: Ints, by_length: Ints, grouping: Grouping) -> Stage:
    has_few_queries = len(computed) <= _FEW_QUERIES * len(by_length)
    count = grouping.groups_for_few_queries if has_few_queries else grouping.groups
    multiple = len(by_length) if grouping.rounds_tokens else 1
    groups = np.array_split(by_length, min(count, len(by_length)))
    queries = _pad(tree[computed], groups, grouping.queries_rounded_to)
    keys = _pad(tree[read], groups, grouping.keys_rounded_to)
    flat_queries = np.concatenate([index.ravel() for index in queries])
    flat_keys = np.concatenate([index.ravel() for index in keys])
    real = np.flatnonzero(flat_queries >= 0)
    unpad = np.empty(len(computed), np.int64)
    unpad[flat_queries[real]] = real
    return Stage(
        keep=None if len(computed) == len(read) else _rounded_up(np.searchsorted(read, computed), multiple),
        queries=torch.from_numpy(flat_queries.clip(0)),
        keys=torch.from_numpy(flat_keys.clip(0)),
        unpad=_rounded_up(unpad, multiple),
        computed_tokens=_rounded_up(computed, multiple),
        read_tokens=_rounded_up(read, multiple),
        query_tokens=[torch.from_numpy(computed[_filled(index)]) for index in queries],
        key_tokens=[torch.from_numpy(np.where(index < 0, -1, read[index])) for index in keys],
    )


def _rounded_up(index: Ints, multiple: int) -> Tensor:
    """Repeat the last of some tokens until their number is a multiple of this one. Nothing reads the repeats."""
    return torch.from_numpy(np.pad(index, (0, -len(index) % multiple), "edge"))


def _pad(tree: Ints, groups: list[Ints], multiple: int = 1) -> list[Ints]:
    """Return, for each group [G, longest], the places in `tree` that belong to each of its trees, then -1."""
    lengths = np.bincount(tree)
    starts = offsets_of(lengths)
    longest = [int(lengths[group].max()) for group in groups]
    rounded = [length if length <= _FEW_QUERIES else length + -length % multiple for length in longest]
    steps = [np.arange(length) for length in rounded]
    return [
        np.where(step < lengths[group, None], starts[group, None] + step, -1)
        for group, step in zip(groups, steps, strict=True)
    ]
