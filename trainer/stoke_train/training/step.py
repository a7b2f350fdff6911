"""One optimizer step. Nothing here makes the host wait for a GPU."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stoke_prep.shards import Batch
from stoke_train.models.interface import Model
from stoke_train.runtime.replay import Replayer
from stoke_train.runtime.team import Team


class Part(NamedTuple):
    """Some rows of a batch, and what each one's loss weighs."""

    inputs: Any
    weight: float


def can_replay(model: Model, accumulate: int, team: Team) -> bool:
    return model.replayable and model.hardware.cuda and team.size == 1 and accumulate == 1 and not _scales_loss(model)


def _scales_loss(model: Model) -> bool:
    """Small gradients would round to 0 in float16."""
    return model.has_layers and model.hardware.precision == torch.float16


class Stepper:
    def __init__(self, model: Model, total_steps: int, accumulate: int, team: Team, replay: bool = False) -> None:
        self._model, self._total_steps, self._accumulate, self._team = model, total_steps, accumulate, team
        self._settings, self._seed = model.settings.optimiser, model.settings.run.seed
        self.peak, _ = model.rate_and_decay("", 0.0)  # of a weight with no rate of its own: the one that is logged
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in model.named_parameters():
            decay = self._settings.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault(model.rate_and_decay(name, decay), []).append(parameter)
        # Without decay, AdamW is the paper's Adam.
        described: list[dict[str, Any]] = [
            {"params": parameters, "peak": rate, "weight_decay": decay} for (rate, decay), parameters in groups.items()
        ]
        self.optimizer = torch.optim.AdamW(described, fused=True)
        self._scaler = torch.GradScaler(model.hardware.device.type, enabled=_scales_loss(model))
        self._parallel = DistributedDataParallel(model) if team.size > 1 else None
        self._replayer = None
        if replay and can_replay(model, accumulate, team):
            self._replayer = Replayer(self._update, model.hardware.device)
            for group in self.optimizer.param_groups:
                group["lr"] = torch.zeros((), device=model.hardware.device)  # a number would be recorded for good

    def prepare(self, batch: Batch, step: int) -> list[Part]:
        """This process's share of a global batch. Runs on the host, ahead of the step."""
        team = self._team
        mine = np.arange(len(batch))[team.rank :: team.size]
        if not len(mine):  # it must still join in the sum of gradients
            return [Part(self._inputs(batch.take(np.array([0])), step), 0.0)]
        parts = np.array_split(mine, min(self._accumulate, len(mine)))
        batches = [batch] if len(parts[0]) == len(batch) else [batch.take(rows) for rows in parts]
        return [Part(self._inputs(part, step), 1 / len(batch)) for part in batches]

    def _inputs(self, batch: Batch, step: int) -> Any:
        rng = np.random.default_rng([self._seed, step, 2])  # the same in every part and process
        left_out = self._model.manifest.visibility.left_out("train", batch.queries)
        return self._model.hardware.pin(self._model.training_inputs(batch, left_out, rng))

    def rate(self, step: int) -> float:
        """The share of the peak rate at `step`, counted from 0."""
        settings = self._settings
        warmup = int(settings.warmup * self._total_steps)
        if step < warmup:
            return (step + 1) / warmup
        return 1.0 if settings.schedule == "constant" else (self._total_steps - step) / (self._total_steps - warmup)

    def _backward(self, parts: list[Part]) -> Tensor:
        """Leave the global batch's gradients in the model. Returns this process's share of the mean loss."""
        hardware, team, parallel = self._model.hardware, self._team, self._parallel
        model = (parallel or self._model).train()
        total = torch.zeros((), device=hardware.device)
        for part in parts:
            with parallel.no_sync() if parallel and part is not parts[-1] else nullcontext():
                loss = model(hardware.move(part.inputs)).sum() * part.weight
                self._scaler.scale(loss * team.size).backward()  # DDP divides by the number of processes
            total += loss.detach()
        return total

    def _update(self, parts: list[Part]) -> Tensor:
        loss = self._backward(parts)
        if clip := self._settings.clip_norm:
            self._scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self._model.parameters(), clip)
        for group in self.optimizer.param_groups:
            group["capturable"] = self._replayer is not None and torch.cuda.is_current_stream_capturing()
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad()
        return loss

    def __call__(self, parts: list[Part], step: int) -> Tensor:
        seeds = np.random.SeedSequence([self._seed, step, self._team.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        for group in self.optimizer.param_groups:
            if self._replayer:
                group["lr"].fill_(group["peak"] * self.rate(step))
            else:
                group["lr"] = group["peak"] * self.rate(step)
        return (self._replayer or self._update)(parts)
