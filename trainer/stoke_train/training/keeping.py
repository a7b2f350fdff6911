"""Where the loop keeps its work: in a run's folder, or in memory."""

import torch

from stoke_common.console import log
from stoke_common.own_code import name_of
from stoke_train.evaluation.ranking import Metrics
from stoke_train.interface import Model
from stoke_train.loading import load_best
from stoke_train.runs import checkpoint, provenance
from stoke_train.runs.checkpoint import Progress
from stoke_train.runs.folder import BEST, CHECKPOINT, Run
from stoke_train.runs.preparing import clear_results
from stoke_train.runs.tensors import Tensors, Writer
from stoke_train.runtime.process_group import ProcessGroup
from stoke_train.signature import check_signature, signature
from stoke_train.training.logger import Logger, RunLogger, advice_for
from stoke_train.training.plan import Plan


def copy_of_weights(model: Model) -> Tensors:
    return {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}


class Keeper:
    """Keeps the best weights of `model` in memory, and nothing else. Such a fit cannot be resumed."""

    has_checkpoint = False
    has_lost_best = False

    def __init__(self, model: Model) -> None:
        self.model = model

    def restore(self, optimizer: torch.optim.Optimizer) -> Progress:
        """Bring the model and the optimizer to where training stopped, and return how far that was."""
        return Progress()

    def logger(self, step: int, last_step: int) -> Logger:
        return Logger(step, last_step, self.model.settings.run.batch_size)

    def before_change(self) -> None:
        """Prepare for new weights. The loop calls this once, before it first takes a step or chooses weights."""

    def save_checkpoint(self, optimizer: torch.optim.Optimizer, progress: Progress) -> None:
        """Keep all that `restore` needs."""

    def save_best(self, valid: Metrics | None) -> None:
        self.best_weights = copy_of_weights(self.model)
        self._temperature = (valid or {}).get("temperature", 1.0)

    def load_best(self) -> None:
        self.model.load_state_dict(self.best_weights)
        self.model.temperature = self._temperature

    def wait(self) -> None:
        """Return once all that was saved is safe."""


class RunKeeper(Keeper):
    """Keeps everything in a run's folder. Of several processes, the leader alone writes."""

    def __init__(self, model: Model, run: Run, plan: Plan, processes: ProcessGroup) -> None:
        super().__init__(model)
        self._run = run
        self._shards = plan.shards
        self._execution = plan.execution
        self._class_name = name_of(plan.user_class) if plan.user_class else None
        self._processes = processes
        self._writer = Writer(run.id, background=model.hardware.cuda)

    def restore(self, optimizer: torch.optim.Optimizer) -> Progress:
        run = self._run
        progress = Progress()
        self.has_checkpoint = run.has(CHECKPOINT)
        if self.has_checkpoint:
            progress, recorded = checkpoint.load_checkpoint(run, self.model, optimizer)
            check_signature(self.model, recorded, run, self._class_name)
            log.info("Resuming after step %d of %d.", progress.step, run.planned_steps)
        self.has_lost_best = bool(progress.validated_step or progress.best) and not run.has(BEST)
        if self.has_lost_best:
            log.warning("%s is missing, so the checkpoint's weights take its place.", run.folder / BEST)
        self._processes.meet()  # every process has read the folder before the leader changes it
        if self._processes.is_leader:
            provenance.record_place(run, self._shards)
        return progress

    def logger(self, step: int, last_step: int) -> Logger:
        return RunLogger(self._run, step, last_step, advice_for(self.model))

    def before_change(self) -> None:
        """Clear the results so far, and record this call's flags as the run's."""
        if self._processes.is_leader:
            clear_results(self._run.folder)
            provenance.record_flags(self._run, self._shards, self._execution)
            provenance.record_environment(self._run, self.model.hardware, self._processes.size)

    def save_checkpoint(self, optimizer: torch.optim.Optimizer, progress: Progress) -> None:
        if self._processes.is_leader:
            checkpoint.save_checkpoint(self._writer, self._run, self.model, optimizer, progress, signature(self.model))
        self.has_checkpoint = True

    def save_best(self, valid: Metrics | None) -> None:
        if self._processes.is_leader:
            clear_results(self._run.folder)  # vectors may have been exported meanwhile
            checkpoint.save_weights(self._writer, self._run, self.model, valid, signature(self.model))

    def load_best(self) -> None:
        self.wait()
        self._processes.meet()
        load_best(self._run, self.model)

    def wait(self) -> None:
        self._writer.wait()
