"""The device and its precision."""

import os
from dataclasses import dataclass, field
from typing import TypeVar, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from stoke_common.console import log
from stoke_prep.shards import StokeError

_Tensors = TypeVar("_Tensors")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool
    cores: int = field(default_factory=torch.get_num_threads)

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        if device not in ("auto", "cpu", "cuda"):
            log.warning("--device is auto, cpu or cuda, so %r is taken as auto.", device)
        if device == "cuda" and not torch.cuda.is_available():
            raise StokeError("--device cuda was asked for, but torch sees no GPU. Use --device cpu.")
        if device == "cpu" or not torch.cuda.is_available():
            chosen, native = torch.device("cpu"), torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001
        else:
            chosen = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
            torch.cuda.set_device(chosen)
            torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and ours change
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        return cls(chosen, precision == "bfloat16" or (precision == "auto" and native))

    @property
    def cuda(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def pin(self, tensors: _Tensors) -> _Tensors:
        """Page-lock host tensors, so that `move` need not wait for the copy."""
        if not self.cuda:
            return tensors
        with torch.cuda.device(self.device):  # a new thread would otherwise open a context on GPU 0
            return cast(_Tensors, tree_map_only(Tensor, Tensor.pin_memory, tensors))

    def move(self, tensors: _Tensors) -> _Tensors:
        if not self.cuda:
            return tensors
        return cast(_Tensors, tree_map_only(Tensor, lambda x: x.to(self.device, non_blocking=True), tensors))

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.cuda else "CPU"
        return f"{name}, {'bfloat16' if self.bfloat16 else 'float32'}"
