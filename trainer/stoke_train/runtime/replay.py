"""CUDA graphs: a step is about a thousand small kernels, and launching them one by one takes longer than they do."""

import gc
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stoke_train.runtime.hardware import leaves, map_tensors

_MOST_GRAPHS = 64


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class Replayer:
    """Calls some `work`, and from the second time that its inputs have the same shapes, replays its kernels instead.

    `work` takes nested tensors on the device and returns one. What it launches must follow from their shapes alone,
    and whatever it leaves behind must be written in place, to tensors that its first call made.

    It is given the same work with each call, and does not keep it. The work's owner keeps the replayer, and a cycle
    between the two would keep a finished run's graphs, model and optimizer on the device.
    """

    def __init__(self, device: torch.device) -> None:
        gc.collect()  # a failed run may have left graphs as garbage, and freeing one during a capture raises
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[tuple[Any, ...]] = set()
        self._recordings: dict[tuple[Any, ...], _Recording] = {}

    def __call__(self, work: Callable[[Any], Tensor], inputs: Any) -> Tensor:
        """Return the result of `work`, whose `inputs` are on the host."""
        shapes = tuple(getattr(leaf, "shape", leaf) for leaf in leaves(inputs))
        if shapes not in self._recordings:
            moved = map_tensors(lambda x: x.to(self._device, non_blocking=True), inputs)
            if shapes not in self._seen or len(self._recordings) == _MOST_GRAPHS:
                self._seen.add(shapes)
                return work(moved)
            graph = torch.cuda.CUDAGraph()
            # Other threads go on pinning batches meanwhile. One graph runs at a time, so all share their memory.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                output = work(moved)
            self._recordings[shapes] = _Recording(graph, _tensors(moved), output)
        recording = self._recordings[shapes]
        for slot, value in zip(recording.inputs, _tensors(inputs), strict=True):
            slot.copy_(value, non_blocking=True)
        recording.graph.replay()
        return recording.output.clone()


def _tensors(nested: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(nested) if isinstance(leaf, Tensor)]
