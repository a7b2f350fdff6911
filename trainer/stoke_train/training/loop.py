"""The one training loop: for every preset, for any number of processes, and for rows in shards or in memory."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from stoke_common.console import log
from stoke_prep.shards import Batch, RowSource
from stoke_train.config.settings import Execution
from stoke_train.evaluation.evaluate import rank_split, sharing_cores
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.evaluation.ranking import Metrics, Ranking
from stoke_train.runs.lineage import Overlap
from stoke_train.runs.tensors import Diverged
from stoke_train.runtime.memory import OutOfMemory, out_of_memory, release_memory
from stoke_train.runtime.prefetch import prefetch
from stoke_train.runtime.process_group import ProcessGroup
from stoke_train.runtime.stopping import Stopped
from stoke_train.training.keeping import Keeper, copy_of_weights
from stoke_train.training.logger import Logger
from stoke_train.training.step import Average, Share, Stepper

Callback = Callable[[dict[str, Any]], object]


class Loop:
    """Trains the keeper's model on `rows`, from wherever it stopped.

    `check` raises `Stopped` when it is time to. `overlap` has the held-out facts that the first weights have seen.
    """

    def __init__(
        self,
        keeper: Keeper,
        rows: RowSource,
        execution: Execution,
        processes: ProcessGroup,
        check: Callable[[], None] = lambda: None,
        overlap: Overlap | None = None,
    ) -> None:
        self.keeper = keeper
        self.model = keeper.model
        self.settings = self.model.settings.run
        self.rows = rows
        self.execution = execution
        self.processes = processes
        self.check = check
        self.protocol = replace(RankingProtocol.of_all(rows), overlap=overlap or Overlap())
        self.steps_per_epoch = self.settings.steps_per_epoch(rows.manifest.rows("train"))
        planned_steps = self.steps_per_epoch * self.settings.epochs
        self.last_step = min(planned_steps, execution.max_steps or planned_steps)
        replay = execution.cuda_graphs is not False
        self.stepper = Stepper(self.model, planned_steps, execution.accumulate, processes, replay)
        self._average = Average(self.stepper.optimizer, self.model.settings.optimiser.average)
        self.progress = keeper.restore(self.stepper.optimizer)
        self._saved = time.monotonic()
        self._origin = self._saved - self.progress.seconds
        self._losses: list[Tensor] = []
        self._at_start: Metrics | None = None
        self._logger: Logger | None = None
        self._callback: Callback | None = None
        self._called_off = False

    def fit(self, callback: Callback | None = None) -> None:
        """Train to the last step, and leave the best weights with the keeper. A finished run stays as it is."""
        self._callback = callback
        if self.progress.step > self.last_step:
            log.warning("--max-steps %d takes no step back: the run has taken %d.", self.last_step, self.progress.step)
        if self._goes_on or self._is_validation_due or self.keeper.has_lost_best:
            self._train()
        self._say_how_it_ended()

    def _train(self) -> None:
        self.keeper.before_change()
        if self.processes.is_leader:
            self._logger = self.keeper.logger(self.progress.step, self.last_step)
        try:
            with (
                sharing_cores(self.model, training=True) as threads,
                closing(prefetch(lambda drawn: self.stepper.prepare(*drawn), self.batches(), threads)) as batches,
                out_of_memory("Free the machine's memory, and go on with --resume."),
            ):
                self._validate_before_training()
                while self._goes_on:
                    self.check()
                    self._step(next(batches))
                    self._validate_if_due()
        except Stopped:
            self._report_loss()
            self._save()
            raise
        finally:
            if self._logger:
                self._logger.close()
            self.keeper.wait()

    def _validate_before_training(self) -> None:
        progress = self.progress
        if self.keeper.has_lost_best:
            progress.best = None
            self._validate(ends_epoch=False)
        elif self.model.starts_trained and not (progress.step or progress.best):
            self._validate(ends_epoch=False)
            self._at_start = progress.best
        self._validate_if_due()

    def _say_how_it_ended(self) -> None:
        progress = self.progress
        if progress.best and progress.best == self._at_start:
            log.info("Training did not beat the weights that it started from on valid, so the run keeps those.")
        if self._called_off:
            log.info("The callback stopped training after step %d.", progress.step)
        elif progress.step < self.last_step:
            log.info("Stopping early: no better valid MRR in %d epochs.", self.settings.patience)

    @property
    def _goes_on(self) -> bool:
        has_ended = self._called_off or self.progress.has_lost_patience(self.settings.patience)
        return self.progress.step < self.last_step and not has_ended

    def batches(self) -> Iterator[tuple[Batch, int]]:
        """Yield (batch, step) for the remaining steps."""
        settings = self.settings
        step = self.progress.step
        while step < self.last_step:
            epoch, start = divmod(step, self.steps_per_epoch)
            for batch in self.rows.batches("train", settings.batch_size, seed=settings.seed, epoch=epoch, start=start):
                yield batch, step
                step += 1

    @property
    def _epoch(self) -> int:
        return math.ceil(self.progress.step / self.steps_per_epoch)

    def _step(self, share: Share) -> None:
        self._losses.append(self.stepper(share, self.progress.step))
        self._average.update(self.progress.step)
        self.progress.step += 1
        if self._logger:
            self._logger.stepped(self.progress.step)
        if self.progress.step % self.execution.log_every == 0 or self.progress.step == 1:
            self._report_loss()
        if time.monotonic() - self._saved > 60 * self.execution.checkpoint_minutes:
            self._save()

    def _report_loss(self) -> None:
        """Report the mean loss. This is the one place where the host reads it, and so waits for the device."""
        if not self._losses:
            return
        loss = self.processes.sum(torch.stack(self._losses).mean().cpu()).item()
        step = self.progress.step
        self._losses.clear()
        if not math.isfinite(loss):
            raise Diverged(f"The loss is {loss} by step {step}")
        if self._logger:
            rate = self.stepper.peak * self.stepper.rate(step - 1)
            self._logger.loss(step, self._epoch, loss, rate, time.monotonic() - self._origin)

    @property
    def _ends_epoch(self) -> bool:
        return self.progress.step % self.steps_per_epoch == 0

    @property
    def _is_validation_due(self) -> bool:
        step = self.progress.step
        return step != self.progress.validated_step and (self._ends_epoch or step >= self.last_step)

    def _validate_if_due(self) -> None:
        if self._is_validation_due:
            self._validate(self._ends_epoch)

    def _validate(self, ends_epoch: bool) -> None:
        progress = self.progress
        self._report_loss()
        if not self.keeper.has_checkpoint:  # so that weights without a checkpoint always mean that it was removed
            self._save()
        best = True  # without a valid split, the last weights are kept
        metrics = {}
        if len(self.protocol.rows(self.rows, "valid")):
            with self._average.in_place():
                metrics = self.rank("valid")
            if progress.best is not None and progress.best["queries"] != metrics["queries"]:  # --eval-limit changed
                progress.best = self.rank_best("valid").metrics()
            best = progress.best is None or metrics["mrr"] > progress.best["mrr"]
            if best:
                progress.best = metrics
                progress.stale_epochs = 0
            elif ends_epoch:
                progress.stale_epochs += 1
            if self._logger:
                self._logger.validated(progress.step, self._epoch, metrics, best)
        # The weights go first: a run killed between the two writes repeats this validation.
        if best:
            with self._average.in_place():
                self.keeper.save_best(progress.best)
        progress.validated_step = progress.step
        self._save()
        if self._callback and metrics:
            report = {"epoch": self._epoch, "step": progress.step, "best": best, **metrics}
            self._called_off = self.processes.from_leader(self.processes.is_leader and bool(self._callback(report)))

    def _save(self) -> None:
        if self.processes.is_leader and self._losses and not torch.stack(self._losses).isfinite().all():
            raise Diverged(f"The loss is not finite by step {self.progress.step}")
        self.progress.seconds = time.monotonic() - self._origin
        self.keeper.save_checkpoint(self.stepper.optimizer, self.progress)
        self._saved = time.monotonic()

    def rank(self, split: str) -> Metrics:
        """Rank with the current weights, and the temperature that suits them."""
        return self._ranking(split, calibrate=True).metrics()

    def _ranking(self, split: str, calibrate: bool = False) -> Ranking:
        """Rank a split.

        Out of memory, a lone process ranks again: without the steps' CUDA graphs, and then in smaller batches.
        """
        while True:
            try:
                return rank_split(
                    self.model, self.rows, split, self.execution, self.processes, self.check, calibrate, self.protocol
                )
            except OutOfMemory:
                size = self.execution.eval_batch_size // 2
                if self.processes.size > 1:
                    raise
                if not self.stepper.stop_replaying():
                    if not size:
                        raise
                    log.info("Out of memory, so ranking goes on as under --eval-batch-size %d.", size)
                    self.execution = replace(self.execution, eval_batch_size=size)
            release_memory()

    def rank_best(self, split: str) -> Ranking:
        """Rank with the best weights, and put the current ones back."""
        current = copy_of_weights(self.model)
        self.keeper.load_best()
        try:
            return self._ranking(split)
        finally:
            self.model.load_state_dict(current)
