"""The device and its precision, and moving a model's nested inputs to it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from stoke_common.console import counted, log
from stoke_common.forking import is_forked
from stoke_prep.shards import StokeError
from stoke_train.runtime import cards

_Tensors = TypeVar("_Tensors")


def choose_device(wanted: str) -> torch.device:
    if wanted == "cpu" or (wanted == "mps" and torch.backends.mps.is_available()):
        return torch.device(wanted)
    if wanted == "cuda" and not torch.cuda.is_available():
        raise StokeError(cards.unseen_card() or "--device cuda was asked for, but torch sees no GPU. Use --device cpu.")
    numbered = re.fullmatch(r"cuda:([0-9]+)", str(wanted))
    if numbered and int(numbered[1]) < torch.cuda.device_count():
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
    """Return the number of this process's card.

    Under torchrun, each process of a machine has a card of its own. If there are too few, all of them say so.
    """
    index = int(os.environ.get("LOCAL_RANK", "0"))
    count = torch.cuda.device_count()
    processes = max(index + 1, int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    if processes > count:
        raise StokeError(
            f"{processes} processes were started on this machine, and torch sees {counted(count, 'GPU')}. "
            f"Give torchrun --nproc-per-node {count}, or add --device cpu."
        )
    return index


def keep_to_one_thread_if_forked() -> None:
    """Give torch one thread in a fork.

    In a fork, OpenMP would wait for ever for the threads that only the parent has.
    """
    if is_forked() and torch.get_num_threads() > 1:
        torch.set_num_threads(1)


def _quickest(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device.index)
        if major >= 8:
            return torch.bfloat16
        return torch.float16 if major == 7 else torch.float32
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
        """Give each operation of torch on the host so many threads meanwhile."""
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


def leaves(nested: Any) -> Iterator[Any]:
    """Yield all that is no container, in order."""
    if isinstance(nested, tuple | list | dict):
        for item in nested.values() if isinstance(nested, dict) else nested:
            yield from leaves(item)
    else:
        yield nested


def map_tensors(change: Callable[[Tensor], Tensor], nested: Any) -> Any:
    """Return the same nesting, with each tensor changed."""
    if isinstance(nested, dict):
        return {key: map_tensors(change, item) for key, item in nested.items()}
    if isinstance(nested, tuple | list):
        items = [map_tensors(change, item) for item in nested]
        return type(nested)(*items) if hasattr(nested, "_fields") else type(nested)(items)
    return change(nested) if isinstance(nested, Tensor) else nested
