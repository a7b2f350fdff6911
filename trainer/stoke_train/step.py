"""One optimizer step. Nothing here makes the host wait for a GPU."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stoke_prep.shards import Batch
from stoke_train.model.stoke import Inputs
from stoke_train.replay import Replayer
from stoke_train.scoring import Scorer
from stoke_train.team import Team


class Part(NamedTuple):
    """Some rows of a batch, and what each one's loss weighs."""

    inputs: Inputs
    weight: float


class Stepper:
    def __init__(self, scorer: Scorer, total_steps: int, accumulate: int, team: Team, replay: bool = True) -> None:
        self._scorer, self._total_steps, self._accumulate, self._team = scorer, total_steps, accumulate, team
        model, settings = scorer.model, scorer.settings
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in model.named_parameters():
            rate = settings.head_learning_rate if name.startswith("members.") else settings.learning_rate
            decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            if name.endswith(("entity_table", "word_table")):
                decay = settings.entity_decay
            groups.setdefault((rate, decay), []).append(parameter)
        # Without decay, AdamW is the paper's Adam.
        described: list[dict[str, Any]] = [
            {"params": parameters, "peak": rate, "weight_decay": decay} for (rate, decay), parameters in groups.items()
        ]
        self.optimizer = torch.optim.AdamW(described, fused=True)
        self._parallel = DistributedDataParallel(model) if team.size > 1 else None
        self._replayer = None
        if replay and scorer.hardware.cuda and team.size == 1 and accumulate == 1 and not model.heads:
            self._replayer = Replayer(self._update, scorer.hardware.device)
            for group in self.optimizer.param_groups:
                group["lr"] = torch.zeros((), device=scorer.hardware.device)  # a number would be recorded for good

    def prepare(self, batch: Batch, step: int) -> list[Part]:
        """This process's share of a global batch. Runs on the host, ahead of the step."""
        team = self._team
        mine = np.arange(len(batch))[team.rank :: team.size]
        if not len(mine):  # it must still join in the sum of gradients
            return [Part(self._scorer.training_inputs(batch.take(np.array([0])), step), 0.0)]
        parts = np.array_split(mine, min(self._accumulate, len(mine)))
        batches = [batch] if len(parts[0]) == len(batch) else [batch.take(rows) for rows in parts]
        return [Part(self._scorer.training_inputs(part, step), 1 / len(batch)) for part in batches]

    def rate(self, step: int) -> float:
        """The share of the peak rate at `step`, counted from 0."""
        settings = self._scorer.settings
        warmup = int(settings.warmup * self._total_steps)
        if step < warmup:
            return (step + 1) / warmup
        return 1.0 if settings.schedule == "constant" else (self._total_steps - step) / (self._total_steps - warmup)

    def _backward(self, parts: list[Part]) -> Tensor:
        """Leave the global batch's gradients in the model. Returns this process's share of the mean loss."""
        scorer, team, parallel = self._scorer, self._team, self._parallel
        model = (parallel or scorer.model).train()
        total = torch.zeros((), device=scorer.hardware.device)
        for part in parts:
            with parallel.no_sync() if parallel and part is not parts[-1] else nullcontext():
                with scorer.hardware.autocast():
                    loss = model(scorer.hardware.move(part.inputs)).sum() * part.weight
                (loss * team.size).backward()  # DDP divides by the number of processes
            total += loss.detach()
        return total

    def _update(self, parts: list[Part]) -> Tensor:
        loss = self._backward(parts)
        if clip := self._scorer.settings.clip_norm:
            nn.utils.clip_grad_norm_(self._scorer.model.parameters(), clip)
        for group in self.optimizer.param_groups:
            group["capturable"] = self._replayer is not None and torch.cuda.is_current_stream_capturing()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def __call__(self, parts: list[Part], step: int) -> Tensor:
        seeds = np.random.SeedSequence([self._scorer.settings.seed, step, self._team.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        for group in self.optimizer.param_groups:
            if self._replayer:
                group["lr"].fill_(group["peak"] * self.rate(step))
            else:
                group["lr"] = group["peak"] * self.rate(step)
        return (self._replayer or self._update)(parts)
