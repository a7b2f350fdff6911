"""The processes of a run: one, or those that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from stoke_prep.shards import StokeError
from stoke_train.runtime.hardware import Hardware

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Team:
    """Its own messages go over gloo, between hosts, so they never make a process wait for its GPU."""

    rank: int = 0
    size: int = 1
    group: "dist.ProcessGroup | None" = None

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes."""
        return self.rank == 0

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values, group=self.group)
        return values

    def meet(self) -> None:
        self.sum(torch.zeros(1))

    def from_leader(self, value: _Value) -> _Value:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, group=self.group)
        return box[0]


def is_leader() -> bool:
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def assemble(hardware: Hardware) -> Iterator[Team]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Team()
        return
    dist.init_process_group("nccl" if hardware.cuda else "gloo")
    try:
        yield Team(dist.get_rank(), dist.get_world_size(), cast(dist.ProcessGroup, dist.new_group(backend="gloo")))
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise StokeError(f"Lost another process of this run ({error}). Go on with --resume.") from error
        raise
    finally:
        dist.destroy_process_group()
