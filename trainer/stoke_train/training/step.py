"""One optimizer step, and the moving average of its weights. Nothing here makes the host wait for a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stoke_common.console import log
from stoke_prep.shards import Batch, StokeError
from stoke_train.interface import Model
from stoke_train.runtime.memory import OutOfMemory, out_of_memory, release_memory
from stoke_train.runtime.process_group import ProcessGroup
from stoke_train.runtime.replay import Replayer

_KEY = "average"


class Part(NamedTuple):
    """Some rows of a batch, and what each one's loss weighs."""

    inputs: Any
    weight: float


class Share(NamedTuple):
    """This process's share of a global batch. It keeps the batch, in case memory calls for smaller parts."""

    batch: Batch
    accumulate: int
    parts: list[Part]


def can_replay(model: Model, accumulate: int, processes: ProcessGroup) -> bool:
    is_one_fused_step = processes.size == 1 and accumulate == 1 and model.settings.optimiser.optimizer == "adamw"
    return model.replayable and model.hardware.cuda and is_one_fused_step and not _scales_loss(model)


def _optimizer(name: str, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    if name == "adamw":
        is_real = not any(weight.is_complex() for group in groups for weight in group["params"])
        return torch.optim.AdamW(groups, fused=is_real)
    return torch.optim.Adagrad(groups) if name == "adagrad" else torch.optim.SGD(groups)


def _scales_loss(model: Model) -> bool:
    """Return whether the loss must be scaled. Small gradients would round to 0 in float16."""
    return model.has_layers and model.hardware.precision == torch.float16


def _make_gradients_dense(model: Model) -> None:
    """Turn sparse gradients into dense ones, since neither AdamW nor clipping takes them."""
    for weight in model.parameters():
        if weight.grad is not None and weight.grad.is_sparse:
            weight.grad = weight.grad.to_dense()


def check_loss_scaling(model: Model) -> None:
    """Refuse float16 on `mps` up to torch 2.12, whose fused AdamW is not safe with a scaled loss."""
    if _scales_loss(model) and model.hardware.device.type == "mps" and torch.__version__ < "2.13":
        raise StokeError(
            f"Training in float16 on mps is unsafe with torch {torch.__version__}. Leave --precision out, or upgrade "
            "torch to 2.13 or later."
        )


class Stepper:
    def __init__(
        self, model: Model, total_steps: int, accumulate: int, processes: ProcessGroup, replay: bool = False
    ) -> None:
        self._model = model
        self._total_steps = total_steps
        self._accumulate = accumulate
        self._processes = processes
        self._settings = model.settings.optimiser
        self._seed = model.settings.run.seed
        self.peak, _ = model.rate_and_decay("", 0.0)  # of a weight with no rate of its own: the one that is logged
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in model.named_parameters():
            decay = self._settings.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault(model.rate_and_decay(name, decay), []).append(parameter)
        described: list[dict[str, Any]] = [
            {"params": parameters, "peak": rate, "weight_decay": decay} for (rate, decay), parameters in groups.items()
        ]
        self.optimizer = _optimizer(self._settings.optimizer, described)
        self._scaler = torch.GradScaler(model.hardware.device.type, enabled=_scales_loss(model))
        self._parallel = None
        if processes.size > 1:
            self._parallel = DistributedDataParallel(model, find_unused_parameters=model.may_skip_weights)
        self._replayer: Replayer | None = None
        self._changing_weights = False
        if replay and can_replay(model, accumulate, processes):
            self._replayer = Replayer(model.hardware.device)
            for group in self.optimizer.param_groups:
                group["lr"] = torch.zeros((), device=model.hardware.device)  # a number would be recorded for good

    def prepare(self, batch: Batch, step: int) -> Share:
        """Make a step's inputs. This runs on the host, ahead of the step."""
        processes = self._processes
        accumulate = self._accumulate
        mine = np.arange(len(batch))[processes.rank :: processes.size]
        if not len(mine):  # it must still join in the sum of gradients
            return Share(batch, accumulate, [Part(self._inputs(batch.take(np.array([0])), step), 0.0)])
        parts = np.array_split(mine, min(accumulate, len(mine)))
        batches = [batch] if len(parts[0]) == len(batch) else [batch.take(rows) for rows in parts]
        return Share(batch, accumulate, [Part(self._inputs(part, step), 1 / len(batch)) for part in batches])

    def _inputs(self, batch: Batch, step: int) -> Any:
        rng = np.random.default_rng([self._seed, step, 2])  # the same in every part and process
        left_out = self._model.manifest.visibility.left_out("train", batch.queries)
        return self._model.hardware.pin(self._model.training_inputs(batch, left_out, rng))

    def rate(self, step: int) -> float:
        """Return the share of the peak rate at `step`, counted from 0."""
        settings = self._settings
        warmup = int(settings.warmup * self._total_steps)
        if step < warmup:
            return (step + 1) / warmup
        if settings.schedule == "constant":
            return 1.0
        return (self._total_steps - step) / (self._total_steps - warmup)

    def _backward(self, parts: list[Part]) -> Tensor:
        """Leave the global batch's gradients in the model. Returns this process's share of the mean loss."""
        hardware = self._model.hardware
        processes = self._processes
        parallel = self._parallel
        model = (parallel or self._model).train()
        total = torch.zeros((), device=hardware.device)
        for part in parts:
            with parallel.no_sync() if parallel and part is not parts[-1] else nullcontext():
                loss = model(hardware.move(part.inputs)).sum() * part.weight
                self._scaler.scale(loss * processes.size).backward()  # DDP divides by the number of processes
            total += loss.detach()
        return total

    def _update(self, parts: list[Part]) -> Tensor:
        loss = self._backward(parts)
        if self._model.may_skip_weights:
            _make_gradients_dense(self._model)
        if clip := self._settings.clip_norm:
            self._scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self._model.parameters(), clip)
        recording = self._replayer is not None and torch.cuda.is_current_stream_capturing()
        for group in self.optimizer.param_groups:
            group["capturable"] = recording
        self._changing_weights = not recording  # a recording computes nothing
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad()
        return loss

    def __call__(self, share: Share, step: int) -> Tensor:
        """Take a step, and return its loss.

        Out of memory, it takes the same step again in a way that needs less, and keeps to that way.
        """
        while True:
            if share.accumulate != self._accumulate:
                share = self.prepare(share.batch, step)
            try:
                with out_of_memory(self._remedy()):
                    return self._attempt(share.parts, step)
            except OutOfMemory:
                # Other processes would wait for this one's gradients, and half an update cannot be taken back.
                if self._processes.size > 1 or self._changing_weights:
                    raise
                if not (self.stop_replaying() or self._halve_parts(len(share.batch))):
                    raise
            self.optimizer.zero_grad()
            release_memory()

    def _attempt(self, parts: list[Part], step: int) -> Tensor:
        self._changing_weights = False
        seeds = np.random.SeedSequence([self._seed, step, self._processes.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        for group in self.optimizer.param_groups:
            if self._replayer:
                group["lr"].fill_(group["peak"] * self.rate(step))
            else:
                group["lr"] = group["peak"] * self.rate(step)
        return self._replayer(self._update, parts) if self._replayer else self._update(parts)

    def _remedy(self) -> str:
        if self._processes.size > 1:
            return f"--accumulate {2 * self._accumulate} keeps the batch size and needs less."
        return "The model itself does not fit. Free the device's memory, or train a smaller one, such as --preset mini."

    def stop_replaying(self) -> bool:
        """Drop the CUDA graphs, which hold a step's memory for good. Returns whether steps were being replayed."""
        if self._replayer is None:
            return False
        self._replayer = None
        log.info("Out of memory, so training goes on without CUDA graphs.")
        return True

    def _halve_parts(self, queries: int) -> bool:
        if self._accumulate >= queries:
            return False
        self._accumulate *= 2
        log.info("Out of memory, so each batch is now computed in parts, as under --accumulate %d.", self._accumulate)
        return True


class Average:
    """A moving average of the weights, which is ranked and kept in place of the latest ones.

    It lives in the optimizer's state, so a checkpoint holds it. With a `share` of 0 there is none.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, share: float) -> None:
        self._optimizer = optimizer
        self._share = share

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Update the average after `step`, counted from 0. It reaches back over about its share of the steps so far."""
        if not self._share:
            return
        groups = self._optimizer.param_groups
        for parameter in (parameter for group in groups for parameter in group["params"]):
            state = self._optimizer.state[parameter]
            if not state and isinstance(self._optimizer, torch.optim.AdamW):  # it starts a state only where none is
                continue
            if _KEY not in state:
                state[_KEY] = parameter.clone()
            state[_KEY].lerp_(parameter, 1 / (1 + self._share * step))

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Give the model the averaged weights meanwhile."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for parameter, state in self._optimizer.state.items():
            if _KEY in state:
                latest = parameter.clone()
                parameter.copy_(state[_KEY])
                state[_KEY] = latest
