"""The one training loop, for every preset and any number of processes."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from stoke_common.console import log
from stoke_common.files import write_json
from stoke_prep.shards import Batch, Shards
from stoke_train.config.settings import Execution
from stoke_train.evaluation.baselines import baselines_of
from stoke_train.evaluation.evaluate import rank_split, ranked_queries, ranked_rows, sharing_cores
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.evaluation.rank_files import write_ranks
from stoke_train.evaluation.ranking import Metrics, Ranking, baseline_metrics
from stoke_train.interface import Model
from stoke_train.loading import load_best
from stoke_train.runs import checkpoint
from stoke_train.runs.folder import BEST, CHECKPOINT, METRICS, RANKS, Run
from stoke_train.runs.preparing import clear_results
from stoke_train.runs.tensors import Writer, diverged
from stoke_train.runtime.memory import OutOfMemory, out_of_memory, release_memory
from stoke_train.runtime.prefetch import prefetch
from stoke_train.runtime.stopping import Stopped
from stoke_train.runtime.team import Team
from stoke_train.training.advice import advice_for
from stoke_train.training.averaging import Average
from stoke_train.training.journal import Journal
from stoke_train.training.step import Share, Stepper

Callback = Callable[[dict[str, Any]], object]


class Loop:
    def __init__(
        self, model: Model, shards: Shards, run: Run, execution: Execution, team: Team, check: Callable[[], None]
    ) -> None:
        """Goes on from the run's checkpoint, if it has one. `check` raises `Stopped` when it is time to."""
        self.model, self.settings, self.shards, self.run = model, model.settings.run, shards, run
        self.execution, self.team, self.check = execution, team, check
        self.steps_per_epoch, total = run.steps_per_epoch, run.planned_steps
        self.last_step = min(total, execution.max_steps or total)
        self.stepper = Stepper(model, total, execution.accumulate, team, replay=execution.cuda_graphs is not False)
        self._average = Average(self.stepper.optimizer, model.settings.optimiser.average)
        self.progress, self._has_checkpoint = checkpoint.Progress(), run.has(CHECKPOINT)
        if self._has_checkpoint:
            self.progress = checkpoint.load_checkpoint(run, model, self.stepper.optimizer)
            log.info("Resuming after step %d of %d.", self.progress.step, total)
        self._lost_best = bool(self.progress.validated_step or self.progress.best) and not run.has(BEST)
        team.meet()  # every process has read the folder before the leader changes it
        self._saved = time.monotonic()
        self._origin = self._saved - self.progress.seconds
        self._writer = Writer(run.id, background=model.hardware.cuda)
        self._losses: list[Tensor] = []
        self._at_start: Metrics | None = None
        self._journal: Journal | None = None
        self._called_off = False

    def fit(self, callback: Callback | None = None) -> None:
        """Train to the last step, and leave the best weights in the folder."""
        progress, settings, self._callback = self.progress, self.settings, callback
        if self.team.leads:
            self._journal = Journal(self.run, progress.step, self.last_step, advice_for(self.model))
        try:
            with (
                sharing_cores(self.model, training=True) as threads,
                closing(prefetch(lambda drawn: self.stepper.prepare(*drawn), self.batches(), threads)) as batches,
                out_of_memory("Free the machine's memory, and go on with --resume."),
            ):
                if self._lost_best:
                    log.warning("%s is missing, so the checkpoint's weights take its place.", self.run.folder / BEST)
                    progress.best = None
                    self._validate(ends_epoch=False)
                elif self.model.starts_trained and not (progress.step or progress.best):
                    self._validate(ends_epoch=False)
                    self._at_start = progress.best
                self._validate_if_due()
                if self.team.leads and self._goes_on:
                    clear_results(self.run.folder)
                while self._goes_on:
                    self.check()
                    self._step(next(batches))
                    self._validate_if_due()
        except Stopped:
            self._report_loss()
            self._save()
            raise
        finally:
            if self._journal:
                self._journal.close()
            self._writer.wait()
        if progress.best and progress.best == self._at_start:
            log.info("Training did not beat the weights that it started from on valid, so the run keeps those.")
        if self._called_off:
            log.info("The callback stopped training after step %d.", progress.step)
        elif progress.step < self.last_step:
            log.info("Stopping early: no better valid MRR in %d epochs.", settings.patience)

    @property
    def _goes_on(self) -> bool:
        stale = 0 < self.settings.patience <= self.progress.stale_epochs
        return self.progress.step < self.last_step and not (stale or self._called_off)

    def batches(self) -> Iterator[tuple[Batch, int]]:
        """Of each remaining step, with its number."""
        settings, step = self.settings, self.progress.step
        while step < self.last_step:
            epoch, start = divmod(step, self.steps_per_epoch)
            for batch in self.shards.batches(
                "train", settings.batch_size, seed=settings.seed, epoch=epoch, start=start
            ):
                yield batch, step
                step += 1

    @property
    def _epoch(self) -> int:
        return math.ceil(self.progress.step / self.steps_per_epoch)

    def _step(self, share: Share) -> None:
        self._losses.append(self.stepper(share, self.progress.step))
        self._average.update(self.progress.step)
        self.progress.step += 1
        if self._journal:
            self._journal.stepped(self.progress.step)
        if self.progress.step % self.execution.log_every == 0 or self.progress.step == 1:
            self._report_loss()
        if time.monotonic() - self._saved > 60 * self.execution.checkpoint_minutes:
            self._save()

    def _report_loss(self) -> None:
        """The one place where the host reads the loss, and so waits for the device."""
        if not self._losses:
            return
        loss, step = self.team.sum(torch.stack(self._losses).mean().cpu()).item(), self.progress.step
        self._losses.clear()
        if not math.isfinite(loss):
            raise diverged(f"The loss is {loss} by step {step}")
        if self._journal:
            rate = self.stepper.peak * self.stepper.rate(step - 1)
            self._journal.loss(step, self._epoch, loss, rate, time.monotonic() - self._origin)

    def _validate_if_due(self) -> None:
        progress = self.progress
        ends_epoch = progress.step % self.steps_per_epoch == 0
        if progress.step != progress.validated_step and (ends_epoch or progress.step >= self.last_step):
            self._validate(ends_epoch)

    def _validate(self, ends_epoch: bool) -> None:
        progress = self.progress
        self._report_loss()
        if not self._has_checkpoint:  # so that weights without a checkpoint always mean that it was removed
            self._save()
        best, metrics = True, {}  # without a valid split, the last weights are kept
        if self.shards.manifest.rows("valid"):
            with self._average.in_place():
                metrics = self.rank("valid")
            if progress.best is not None and progress.best["queries"] != metrics["queries"]:  # --eval-limit changed
                progress.best = self.rank_best("valid").metrics()
            best = progress.best is None or metrics["mrr"] > progress.best["mrr"]
            if best:
                progress.best, progress.stale_epochs = metrics, 0
            elif ends_epoch:
                progress.stale_epochs += 1
            if self._journal:
                self._journal.validated(progress.step, self._epoch, metrics, best)
        # The weights go first: a run killed between the two writes repeats this validation.
        if best and self.team.leads:
            clear_results(self.run.folder)
            with self._average.in_place():
                checkpoint.save_weights(self._writer, self.run, self.model, progress.best)
        progress.validated_step = progress.step
        self._save()
        if self._callback and metrics:
            report = {"epoch": self._epoch, "step": progress.step, "best": best, **metrics}
            self._called_off = self.team.from_leader(self.team.leads and bool(self._callback(report)))

    def _save(self) -> None:
        if self.team.leads:
            if self._losses and not torch.stack(self._losses).isfinite().all():
                raise diverged(f"The loss is not finite by step {self.progress.step}")
            self.progress.seconds = time.monotonic() - self._origin
            checkpoint.save_checkpoint(self._writer, self.run, self.model, self.stepper.optimizer, self.progress)
        self._saved, self._has_checkpoint = time.monotonic(), True

    def rank(self, split: str) -> Metrics:
        """With the current weights, and the temperature that suits them."""
        return self._ranking(split, calibrate=True).metrics()

    def _ranking(self, split: str, calibrate: bool = False) -> Ranking:
        """Out of memory, a lone process ranks again: without the steps' CUDA graphs, and then in smaller batches."""
        while True:
            try:
                return rank_split(self.model, self.shards, split, self.execution, self.team, self.check, calibrate)
            except OutOfMemory:
                size = self.execution.eval_batch_size // 2
                if self.team.size > 1:
                    raise
                if not self.stepper.stop_replaying():
                    if not size:
                        raise
                    log.info("Out of memory, so ranking goes on as under --eval-batch-size %d.", size)
                    self.execution = replace(self.execution, eval_batch_size=size)
            release_memory()

    def rank_best(self, split: str) -> Ranking:
        """Rank with the best weights, and put the current ones back."""
        model = self.model
        current = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
        self._writer.wait()
        self.team.meet()
        load_best(self.run, model)
        try:
            return self._ranking(split)
        finally:
            model.load_state_dict(current)

    def write_results(self) -> None:
        """The metrics of the best weights, and test's ranks if all of it was ranked."""
        self.team.meet()  # the leader has written them
        shards, rankings = self.shards, {}
        results: dict[str, Metrics] = {}
        if valid := checkpoint.read_weights(self.run)[1]:
            if valid["queries"] == len(ranked_rows(shards, "valid", self.execution)):
                results["valid"] = valid
            else:
                rankings["valid"] = self.rank_best("valid")
        if self.execution.test and shards.manifest.rows("test"):
            rankings["test"] = self.rank_best("test")
        if not self.team.leads:
            return
        results |= {split: ranking.metrics() for split, ranking in rankings.items()}
        baselines = baselines_of(shards, RankingProtocol.of_all(shards))
        for split in results:
            queries = ranked_queries(shards, split, self.execution)
            beside = {"baselines": baseline_metrics(baselines, queries), "preset": self.settings.preset}
            results[split] = results[split] | beside
        if "test" in results and "sampled_from" not in results["test"]:
            write_ranks(self.run.folder / RANKS, rankings["test"].table(self.run.id))
        write_json(self.run.folder / METRICS, results)
