"""Files of tensors that carry their own checksum and the identity of their run. Each is replaced atomically."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from stoke_common.files import replacing
from stoke_prep.shards import StokeError
from stoke_train.runs.upgrade import upgrade_weights

Tensors = dict[str, Tensor]
Metadata = dict[str, str]


class Diverged(StokeError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what}, so training stops. Start a new run with a lower --learning-rate (--head-learning-rate for the "
            "copy head), or with --clip-norm 1."
        )


def _checksum(tensors: Tensors, metadata: Metadata) -> str:
    shapes = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([shapes, metadata], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _save(path: Path, tensors: Tensors, metadata: Metadata, unchecked: Collection[str], remedy: str) -> None:
    if not all(tensor.isfinite().all() for name, tensor in tensors.items() if name not in unchecked):
        raise Diverged("A weight is not finite")
    uses = Counter(tensor.untyped_storage().data_ptr() for tensor in tensors.values())  # safetensors refuses tied ones
    shared = [name for name, tensor in tensors.items() if uses[tensor.untyped_storage().data_ptr()] > 1]
    tensors = {**tensors, **{name: tensors[name].clone() for name in shared}}
    with replacing(path) as partial:
        mode = partial.stat().st_mode
        try:
            save_file(tensors, partial, metadata | {"sha256": _checksum(tensors, metadata)})
        except SafetensorError as error:
            raise StokeError(f"Cannot write {path}: {error}. {remedy}") from error
        partial.chmod(mode)  # safetensors makes files for their owner alone


def read_tensors(path: Path, run_id: str, remedy: str) -> tuple[Tensors, Metadata]:
    try:
        with safe_open(path, "pt") as file:
            metadata = upgrade_weights(dict(file.metadata() or {}))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    except SafetensorError as error:
        raise StokeError(f"{path} is damaged ({error}). {remedy}") from error
    if metadata["run"] != run_id:
        raise StokeError(f"{path} is damaged or belongs to another run: it does not carry this run's id. {remedy}")
    recorded = metadata.pop("sha256", "")
    if (recorded or run_id) and recorded != _checksum(tensors, metadata):
        raise StokeError(f"{path} is damaged: its checksum does not match its content. {remedy}")
    return tensors, metadata


class Writer:
    """Writes files in the order given. In the `background`, it writes copies, so that a GPU need not wait."""

    def __init__(self, run_id: str, background: bool, remedy: str = "Make room, then go on with --resume.") -> None:
        self._remedy = remedy  # for a full disk
        self._run_id = run_id
        self._background = background
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._pending: dict[Path, Future[None]] = {}

    def write(self, path: Path, tensors: Tensors, metadata: Metadata, unchecked: Collection[str] = ()) -> None:
        """Write a file of tensors. Every tensor must be finite, but those that are named as `unchecked`."""
        metadata = metadata | {"run": self._run_id}
        if not self._background:
            on_host = {name: tensor.contiguous().cpu() for name, tensor in tensors.items()}
            _save(path, on_host, metadata, unchecked, self._remedy)
            return
        if path in self._pending:
            self.wait()
        copies = {name: tensor.contiguous().to("cpu", non_blocking=True, copy=True) for name, tensor in tensors.items()}
        if any(tensor.is_cuda for tensor in tensors.values()):
            torch.cuda.synchronize()
        earlier = list(self._pending.values())

        def save() -> None:
            for write in earlier:
                write.result()  # no file follows one that failed
            _save(path, copies, metadata, unchecked, self._remedy)

        self._pending[path] = self._thread.submit(save)

    def wait(self) -> None:
        """Return once all files are on disk, or raise what kept one from it."""
        pending = self._pending
        self._pending = {}
        for write in pending.values():
            write.result()
