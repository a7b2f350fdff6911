"""The shards as a torch dataset, for other people's models."""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from stoke_common.arrays import slices
from stoke_prep.shards import Batch, Shards, structural_mask

_QUERY_COLUMNS = ("subject", "relation", "time", "answer", "mask_position")


class TreeDataset(IterableDataset[dict[str, Tensor]]):
    """Yields whole batches, so give a `DataLoader` `batch_size=None`. Its workers keep the order.

    A batch has `subject`, `relation`, `time`, `answer` and `mask_position`, [B]; `tokens`, `temporal_index`,
    `displacement` and `branch_id`, padded to [B, L]; and with `mask`, the boolean `structural_mask`, [B, L, L].

    An encoder of `transformers` needs that mask in additive form, with an axis for its heads:
    `torch.where(structural_mask, 0.0, torch.finfo(torch.float32).min)[:, None]`. It refuses [B, L, L], and under
    `eager` attention a boolean mask hides nothing.

    Args:
        shards: A shard folder, or its `Shards`.
        split: "train", "valid" or "test".
        batch_size: Rows in a batch.
        seed: None for row order, or else the seed of a shuffle, which `set_epoch` changes.
        mask: Add the structural mask.
        rows: The numbers of the rows to give, in their order, or a boolean for each row. By default all.
    """

    def __init__(
        self,
        shards: Shards | str | os.PathLike[str],
        split: str,
        batch_size: int = 128,
        *,
        seed: int | None = None,
        mask: bool = False,
        rows: Iterable[int] | None = None,
    ) -> None:
        self.shards = shards if isinstance(shards, Shards) else Shards(shards)
        self._split = split
        self._batch_size = batch_size
        self._seed = seed
        self._mask = mask
        self._rows = None if rows is None else self.shards.row_numbers(split, rows)
        # In shared memory, since persistent workers keep their own copy of everything else.
        self._epoch = torch.zeros((), dtype=torch.long).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle of an `epoch`. With a seed, each has its own."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        rows = self.shards.manifest.rows(self._split) if self._rows is None else len(self._rows)
        return math.ceil(rows / self._batch_size)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        batches = self._batches()
        if worker := get_worker_info():
            batches = islice(batches, worker.id, None, worker.num_workers)
        return (as_tensors(batch, self._mask) for batch in batches)

    def _batches(self) -> Iterator[Batch]:
        if self._rows is None:
            return self.shards.batches(self._split, self._batch_size, seed=self._seed, epoch=int(self._epoch))
        taken = self.shards.take(self._split, self._rows)
        order = np.arange(len(self._rows))
        if self._seed is not None:
            np.random.default_rng([self._seed, int(self._epoch)]).shuffle(order)
        return (taken.take(order[part]) for part in slices(len(order), self._batch_size))


def as_tensors(batch: Batch, mask: bool) -> dict[str, Tensor]:
    trees = batch.padded()
    arrays = {name: getattr(batch, name) for name in _QUERY_COLUMNS} | trees._asdict()
    tensors = {name: torch.tensor(array, dtype=torch.long) for name, array in arrays.items()}
    if mask:
        tensors["structural_mask"] = torch.from_numpy(structural_mask(trees))
    return tensors
