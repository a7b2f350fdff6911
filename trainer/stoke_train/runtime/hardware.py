"""The device and its precision."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TypeVar, cast

import torch
from torch import Tensor

from stoke_common.console import counted, log
from stoke_common.forking import is_forked
from stoke_prep.shards import StokeError
from stoke_train.runtime import cards
from stoke_train.runtime.nested import map_tensors

_Tensors = TypeVar("_Tensors")


def choose_device(wanted: str) -> torch.device:
    if wanted == "cpu" or (wanted == "mps" and torch.backends.mps.is_available()):
        return torch.device(wanted)
    if wanted == "cuda" and not torch.cuda.is_available():
        raise StokeError(cards.unseen_card() or "--device cuda was asked for, but torch sees no GPU. Use --device cpu.")
    if (numbered := re.fullmatch(r"cuda:([0-9]+)", str(wanted))) and int(numbered[1]) < torch.cuda.device_count():
        index = int(numbered[1])
    else:
        if wanted not in ("auto", "cuda"):
            log.warning("torch sees no device %r, so it is taken as auto.", wanted)
            wanted = "auto"
        if not torch.cuda.is_available():
            return torch.device("cpu")
        index = _card_of_this_process()
    if cards.has_kernels(index):
        return torch.device("cuda", index)
    cause = f"This build of torch has no kernels for the {torch.cuda.get_device_name(index)}"
    remedy = f"To use the card:\n{cards.install_line(torch.cuda.get_device_capability(index)[0])}"
    if wanted != "auto":
        raise StokeError(f"{cause}. {remedy}")
    log.warning("%s, so the CPU is used. %s", cause, remedy)
    return torch.device("cpu")


def _card_of_this_process() -> int:
    """Under torchrun, each process of a machine has a card of its own. If there are too few, all of them say so."""
    index, count = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    processes = max(index + 1, int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    if processes > count:
        raise StokeError(
            f"{processes} processes were started on this machine, and torch sees {counted(count, 'GPU')}. "
            f"Give torchrun --nproc-per-node {count}, or add --device cpu."
        )
    return index


def keep_to_one_thread_if_forked() -> None:
    """In a fork, OpenMP would wait for ever for the threads that only the parent has."""
    if is_forked() and torch.get_num_threads() > 1:
        torch.set_num_threads(1)


def _quickest(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device.index)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if native else torch.float32


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: torch.dtype = torch.float32  # of an encoder's layers
    cores: int = field(default_factory=torch.get_num_threads)

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        return cls.on(choose_device(device), precision)

    @classmethod
    def on(cls, device: torch.device, precision: str) -> "Hardware":
        if device.type == "cuda":
            torch.cuda.set_device(device)
            torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and ours change
        return cls(device, _quickest(device) if precision == "auto" else getattr(torch, precision))

    @property
    def on_host(self) -> bool:
        return self.device.type == "cpu"

    @property
    def cuda(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self, enabled: bool = True) -> AbstractContextManager[object]:
        if enabled and self.precision != torch.float32:
            return torch.autocast(self.device.type, self.precision)
        return nullcontext()

    @contextmanager
    def threads(self, count: int) -> Iterator[None]:
        """Meanwhile, each operation of torch on the host has so many."""
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def pin(self, tensors: _Tensors) -> _Tensors:
        """Page-lock host tensors, so that `move` need not wait for the copy."""
        if not self.cuda:
            return tensors
        with torch.cuda.device(self.device):  # a new thread would otherwise open a context on GPU 0
            return cast(_Tensors, map_tensors(Tensor.pin_memory, tensors))

    def move(self, tensors: _Tensors) -> _Tensors:
        if self.on_host:
            return tensors
        return cast(_Tensors, map_tensors(lambda x: x.to(self.device, non_blocking=self.cuda), tensors))

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.cuda else self.device.type.upper()
        return f"{name}, {str(self.precision).removeprefix('torch.')}"
