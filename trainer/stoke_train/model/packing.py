"""Which tokens each encoder layer computes, worked out on the host.

Matrix products run on the real tokens of a batch, end to end. Only attention pads, and it pads groups of trees of like
length. Under the structural mask the head reads `[MASK]`, which sees the query's three tokens, which see the trunk
and the query's layer, which see everything: so the last three layers compute those three sets alone.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stoke_prep.shards.batch import Batch, Ints, offsets_of


class Stage(NamedTuple):
    """One layer's work: it reads K tokens and computes Q of them. A group has G trees."""

    keep: Tensor | None  # [Q]: the tokens computed, among those read; None for all
    queries: Tensor  # the groups' padded queries, end to end, as indices into Q
    keys: Tensor  # the same for keys, into K
    unpad: Tensor  # [Q]: where each computed token is among the padded queries
    query_tokens: list[Tensor]  # per group [G, longest]: indices into the batch's tokens
    key_tokens: list[Tensor]  # the same for keys, with -1 for padding


class Packed(NamedTuple):
    """The first three are of the tokens that the first layer reads, and the next two of all tokens."""

    tokens: Tensor
    position: Tensor  # the row of the position table
    displacement: Tensor
    temporal_index: Tensor
    branch_id: Tensor
    stages: list[Stage]  # for the last layers; all before them use the first


def pack(batch: Batch, layers: int, groups: int, *, full_attention: bool, absolute_positions: bool) -> Packed:
    lengths = batch.lengths
    tree = np.repeat(np.arange(len(batch)), lengths)
    position = np.arange(len(tree)) - batch.offsets[tree]
    layer = (batch.temporal_index + 2) // 3
    mask_at = batch.offsets[:-1] + batch.mask_position
    sets = [mask_at]
    if not full_attention:
        trunk, query_layer = batch.branch_id == 0, layer == layer[mask_at][tree]
        sets.append(np.flatnonzero(query_layer & (trunk | (batch.branch_id == batch.branch_id[mask_at][tree]))))
        sets.append(np.flatnonzero(query_layer | trunk))
    sets += [np.arange(len(tree))] * 2
    by_length = np.array_split(np.argsort(lengths, kind="stable"), min(groups, len(batch)))
    stages = [_stage(computed, read, tree, by_length) for computed, read in pairwise(sets[: layers + 1])]
    embedded = sets[len(stages)]
    return Packed(
        tokens=torch.from_numpy(batch.tokens[embedded]),
        position=torch.from_numpy((position if absolute_positions else batch.temporal_index)[embedded]),
        displacement=torch.from_numpy(batch.displacement[embedded]),
        temporal_index=torch.tensor(batch.temporal_index),
        branch_id=torch.tensor(batch.branch_id),
        stages=stages[::-1],
    )


def _stage(computed: Ints, read: Ints, tree: Ints, groups: list[Ints]) -> Stage:
    queries, keys = _pad(tree[computed], groups), _pad(tree[read], groups)
    flat_queries, flat_keys = (np.concatenate([index.ravel() for index in side]) for side in (queries, keys))
    real = np.flatnonzero(flat_queries >= 0)
    unpad = np.empty(len(computed), np.int64)
    unpad[flat_queries[real]] = real
    return Stage(
        keep=None if len(computed) == len(read) else torch.from_numpy(np.searchsorted(read, computed)),
        queries=torch.from_numpy(flat_queries.clip(0)),
        keys=torch.from_numpy(flat_keys.clip(0)),
        unpad=torch.from_numpy(unpad),
        # A padded query takes the mask of its tree's first, so that it has something to see. Its output is dropped.
        query_tokens=[torch.from_numpy(computed[np.where(index < 0, index[:, :1], index)]) for index in queries],
        key_tokens=[torch.from_numpy(np.where(index < 0, -1, read[index])) for index in keys],
    )


def _pad(tree: Ints, groups: list[Ints]) -> list[Ints]:
    """For each group [G, longest]: the places in `tree` that belong to each of its trees, then -1."""
    lengths = np.bincount(tree)
    starts = offsets_of(lengths)
    steps = [np.arange(lengths[group].max()) for group in groups]
    return [
        np.where(step < lengths[group, None], starts[group, None] + step, -1)
        for group, step in zip(groups, steps, strict=True)
    ]
