"""The device and its precision."""

import os
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TypeVar, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from stoke_common.console import log
from stoke_prep.shards import StokeError

_Tensors = TypeVar("_Tensors")


def _has_kernels(index: int) -> bool:
    """Whether this build of torch runs on the card. Recent ones have dropped Volta and Pascal."""
    major, minor = torch.cuda.get_device_capability(index)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code serves its own generation, and PTX every later one too. A build for AMD's cards lists neither.
    return not built or any(
        (int(big), int(small)) <= (major, minor) and (kind == "compute" or int(big) == major)
        for kind, big, small in built
    )


def _device(wanted: str) -> torch.device:
    if wanted == "cpu" or (wanted == "mps" and torch.backends.mps.is_available()):
        return torch.device(wanted)
    if wanted == "cuda" and not torch.cuda.is_available():
        raise StokeError("--device cuda was asked for, but torch sees no GPU. Use --device cpu.")
    index = int(os.environ.get("LOCAL_RANK", "0"))
    if (numbered := re.fullmatch(r"cuda:([0-9]+)", str(wanted))) and int(numbered[1]) < torch.cuda.device_count():
        index = int(numbered[1])
    elif wanted not in ("auto", "cuda"):
        log.warning("torch sees no device %r, so it is taken as auto.", wanted)
        wanted = "auto"
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if _has_kernels(index):
        return torch.device("cuda", index)
    cause = f"This build of torch has no kernels for the {torch.cuda.get_device_name(index)}"
    if wanted != "auto":
        raise StokeError(f"{cause}. Install one for an older CUDA, or use --device cpu.")
    log.warning("%s, so the CPU is used. A build for an older CUDA may have them.", cause)
    return torch.device("cpu")


def _quickest(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device.index)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001
    return torch.bfloat16 if native else torch.float32


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: torch.dtype = torch.float32  # of an encoder's layers
    cores: int = field(default_factory=torch.get_num_threads)

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        chosen = _device(device)
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
            torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and ours change
        return cls(chosen, _quickest(chosen) if precision == "auto" else getattr(torch, precision))

    @property
    def on_host(self) -> bool:
        return self.device.type == "cpu"

    @property
    def cuda(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> AbstractContextManager[object]:
        return nullcontext() if self.precision == torch.float32 else torch.autocast(self.device.type, self.precision)

    def pin(self, tensors: _Tensors) -> _Tensors:
        """Page-lock host tensors, so that `move` need not wait for the copy."""
        if not self.cuda:
            return tensors
        with torch.cuda.device(self.device):  # a new thread would otherwise open a context on GPU 0
            return cast(_Tensors, tree_map_only(Tensor, Tensor.pin_memory, tensors))

    def move(self, tensors: _Tensors) -> _Tensors:
        if self.on_host:
            return tensors
        return cast(_Tensors, tree_map_only(Tensor, lambda x: x.to(self.device, non_blocking=self.cuda), tensors))

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.cuda else self.device.type.upper()
        return f"{name}, {str(self.precision).removeprefix('torch.')}"
