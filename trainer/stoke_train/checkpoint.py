"""Weights and checkpoints: each is one safetensors file, replaced atomically."""

import json
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from stoke_prep.shards import StokeError
from stoke_prep.shards.storage import replacing


@dataclass
class Progress:
    """With the weights and the optimizer, all that resuming needs: data order and dropout follow from `step`."""

    step: int = 0
    validated_step: int = 0
    best: dict[str, float] | None = None  # the valid metrics of the best weights
    stale_epochs: int = 0
    seconds: float = 0.0


def _save(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise diverged("A weight is not finite")
    with replacing(path) as partial:
        try:
            save_file(tensors, partial, metadata)
        except SafetensorError as error:
            raise StokeError(f"Cannot write {path}: {error}. Make room, then go on with --resume.") from error
        partial.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes files for their owner alone


class Writer:
    """Writes files in the order given. Those from a GPU are written in the background, so that it need not wait."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._pending: dict[Path, Future[None]] = {}

    def write(self, path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
        if not any(tensor.is_cuda for tensor in tensors.values()):
            return _save(path, {name: tensor.contiguous() for name, tensor in tensors.items()}, metadata)
        if path in self._pending:
            self.wait()
        copies = {name: tensor.contiguous().to("cpu", non_blocking=True, copy=True) for name, tensor in tensors.items()}
        torch.cuda.synchronize()
        earlier = list(self._pending.values())

        def save() -> None:
            for write in earlier:
                write.result()  # no file follows one that failed
            _save(path, copies, metadata)

        self._pending[path] = self._thread.submit(save)

    def wait(self) -> None:
        """Return once all files are on disk, or raise what kept one from it."""
        pending, self._pending = self._pending, {}
        for write in pending.values():
            write.result()


def diverged(what: str) -> StokeError:
    return StokeError(
        f"{what}, so training stops. The last good checkpoint is kept. "
        "Start a new run with a lower --learning-rate (--head-learning-rate for the copy head), or with --clip-norm 1."
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, RuntimeError, KeyError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:200]
        raise StokeError(f"{path} is damaged or belongs to another run ({reason}). Copy it again.") from error


def save_weights(writer: Writer, path: Path, model: nn.Module, valid: dict[str, float] | None) -> None:
    """The valid metrics go in the same file, so that no crash can pair them with other weights."""
    writer.write(path, model.state_dict(), {"valid": json.dumps(valid)})


def valid_metrics(path: Path) -> dict[str, float] | None:
    with _reading(path), safe_open(path, "pt") as file:
        valid: dict[str, float] | None = json.loads(file.metadata()["valid"])
        return valid


def load_weights(path: Path, model: nn.Module) -> None:
    with _reading(path):
        model.load_state_dict(load_file(path))


def save_checkpoint(
    writer: Writer, path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        tensors |= {f"{key}/{name}": value for key, value in optimizer.state.get(parameter, {}).items()}
    writer.write(path, tensors, {"progress": json.dumps(asdict(progress))})


def load_checkpoint(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
    parameters = dict(model.named_parameters())
    with _reading(path), safe_open(path, "pt") as file:
        weights = {}
        for entry in file.keys():  # noqa: SIM118 (it is no dict)
            key, name = entry.split("/")
            if key == "model":
                weights[name] = file.get_tensor(entry)
            else:
                optimizer.state[parameters[name]][key] = file.get_tensor(entry).to(parameters[name].device, copy=True)
        model.load_state_dict(weights)
        return Progress(**json.loads(file.metadata()["progress"]))
