"""The best weights, and the checkpoint that a run resumes from."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import nn

from stoke_common.console import log
from stoke_prep.shards import StokeError
from stoke_train.config.values import filled
from stoke_train.runs.folder import BEST, CHECKPOINT, Run, Trained
from stoke_train.runs.tensors import Metadata, Tensors, Writer, read_tensors
from stoke_train.runtime.memory import out_of_memory

_SIGNATURE = "signature"
_COPY_AGAIN = "Copy it again."


@dataclass
class Progress:
    """Resuming needs this, the weights and the optimizer. Data order and dropout follow from `step`."""

    step: int = 0
    validated_step: int = 0
    best: dict[str, float] | None = None  # the valid metrics of the best weights
    stale_epochs: int = 0
    seconds: float = 0.0

    def has_lost_patience(self, patience: int) -> bool:
        return 0 < patience <= self.stale_epochs


@contextmanager
def _fitting(path: Path) -> Iterator[None]:
    """Blame the file for content that does not fit. Only a file without a checksum can get here and still be wrong."""
    try:
        yield
    except (RuntimeError, KeyError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:200]
        raise StokeError(f"{path} is damaged or belongs to another run ({reason}). {_COPY_AGAIN}") from error


class Weights(NamedTuple):
    """What belongs to some weights is in their file, so that no crash can pair it with others."""

    tensors: Tensors
    valid: dict[str, float] | None  # their metrics, if those are known
    signature: str | None  # what the model computed from them. Earlier releases stored none.

    @property
    def metadata(self) -> Metadata:
        metadata = {"valid": json.dumps(self.valid)}
        if self.signature:
            metadata[_SIGNATURE] = self.signature
        return metadata


def _buffers(model: nn.Module) -> list[str]:
    """Return the names of what is stored and not learned. Such a tensor may hold -inf, as a mask does."""
    return [name for name, _ in model.named_buffers(remove_duplicate=False)]


def save_weights(writer: Writer, run: Run, model: nn.Module, valid: dict[str, float] | None, signature: str) -> None:
    weights = Weights(model.state_dict(), valid, signature)
    writer.write(run.folder / BEST, weights.tensors, weights.metadata, unchecked=_buffers(model))


def read_weights(run: Trained) -> Weights:
    """Read the best weights."""
    remedy = _COPY_AGAIN
    if run.has(CHECKPOINT):
        remedy += f" Or remove it, to use the weights in {CHECKPOINT}."
    tensors, metadata = read_tensors(run.folder / BEST, run.id, remedy)
    with _fitting(run.folder / BEST):
        return Weights(tensors, json.loads(metadata["valid"]), metadata.get(_SIGNATURE))


def load_weights(run: Trained, model: nn.Module) -> Weights:
    """Load the best weights or, where they have been lost, the checkpoint's."""
    name = BEST if run.has(BEST) else CHECKPOINT
    if name == BEST:
        weights = read_weights(run)
    else:
        progress = Progress()
        if run.has(CHECKPOINT):
            weights, _, progress = _read_checkpoint(run)
        if not progress.validated_step:
            so_far = f", or rank its weights so far by adding --max-steps {progress.step}" if progress.step else ""
            raise StokeError(f"{run.folder} has no {BEST} yet. Finish an epoch with `stoke-train --resume`{so_far}.")
        log.warning(
            "%s has lost its %s, so the weights of its checkpoint (step %d) are used. They are the latest, which need "
            "not be the best. `stoke-train --resume` writes the file again.",
            run.folder,
            BEST,
            progress.step,
        )
    _load(run.folder / name, model, weights.tensors)
    return weights


def _load(path: Path, model: nn.Module, weights: Tensors) -> None:
    with _fitting(path), out_of_memory("The model does not fit on the device: give --device cpu."):
        model.load_state_dict(weights)


def save_checkpoint(
    writer: Writer, run: Run, model: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress, signature: str
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        tensors |= {f"{key}/{name}": value for key, value in optimizer.state.get(parameter, {}).items()}
    metadata = {"progress": json.dumps(asdict(progress)), _SIGNATURE: signature}
    writer.write(run.folder / CHECKPOINT, tensors, metadata, unchecked=[f"model/{name}" for name in _buffers(model)])


def _read_checkpoint(run: Trained) -> tuple[Weights, Tensors, Progress]:
    """Return the weights, the optimizer's state, and the progress."""
    tensors, metadata = read_tensors(run.folder / CHECKPOINT, run.id, _COPY_AGAIN)
    weights = {name.removeprefix("model/"): tensors.pop(name) for name in list(tensors) if name.startswith("model/")}
    with _fitting(run.folder / CHECKPOINT):
        progress = filled(Progress, json.loads(metadata["progress"]))
    return Weights(weights, None, metadata.get(_SIGNATURE)), tensors, progress


def read_progress(run: Run) -> Progress:
    """Read the progress from the checkpoint's header alone, without checking the tensors."""
    with safe_open(run.folder / CHECKPOINT, "pt") as file:
        return filled(Progress, json.loads(file.metadata()["progress"]))


def load_checkpoint(run: Run, model: nn.Module, optimizer: torch.optim.Optimizer) -> tuple[Progress, str | None]:
    """Load the weights and the optimizer's state. Return the progress, and the signature of those weights."""
    weights, state, progress = _read_checkpoint(run)
    _load(run.folder / CHECKPOINT, model, weights.tensors)
    parameters = dict(model.named_parameters())
    remedy = "The checkpoint is sound, but does not fit. Free the device's memory, or give --device cpu."
    with _fitting(run.folder / CHECKPOINT), out_of_memory(remedy):
        for entry, value in state.items():
            key, name = entry.split("/")
            optimizer.state[parameters[name]][key] = value.to(parameters[name].device, copy=True)
    return progress, weights.signature
