"""The processes of a run: one, or those that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from stoke_prep.shards import StokeError
from stoke_train.runtime.hardware import Hardware

_Value = TypeVar("_Value")
_RUNS = count()


@dataclass(frozen=True)
class ProcessGroup:
    """The processes of one run. Their messages go over gloo, so they never make a process wait for its GPU."""

    rank: int = 0
    size: int = 1
    gloo: "dist.ProcessGroup | None" = None

    @property
    def is_leader(self) -> bool:
        """Return whether this is the one process that writes."""
        return self.rank == 0

    def sum(self, values: Tensor) -> Tensor:
        """Sum the values over all processes, in place."""
        if self.size > 1:
            dist.all_reduce(values, group=self.gloo)
        return values

    def meet(self) -> None:
        self.sum(torch.zeros(1))

    def from_leader(self, value: _Value) -> _Value:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, group=self.gloo)
        return box[0]


def is_leader() -> bool:
    return os.environ.get("RANK", "0") == "0"


@cache
def _rendezvous() -> Any:
    """Return the store, this process's rank, and the number of processes."""
    return next(dist.rendezvous("env://"))  # type: ignore[attr-defined]


@contextmanager
def process_group(hardware: Hardware) -> Iterator[ProcessGroup]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ProcessGroup()
        return
    # The store outlives a run. The next one, such as another seed, must not find this one's addresses in it.
    store, rank, size = _rendezvous()
    store_of_run = dist.PrefixStore(f"run-{next(_RUNS)}", store)  # type: ignore[attr-defined]
    dist.init_process_group("nccl" if hardware.cuda else "gloo", store=store_of_run, rank=rank, world_size=size)
    try:
        yield ProcessGroup(rank, size, cast(dist.ProcessGroup, dist.new_group(backend="gloo")))
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise StokeError(f"Lost another process of this run ({error}). Go on with --resume.") from error
        raise
    finally:
        dist.destroy_process_group()
