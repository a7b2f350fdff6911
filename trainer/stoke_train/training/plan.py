"""What a call of `train` is about to do, and all that is checked before it writes anything."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stoke_common import resources
from stoke_common.console import log
from stoke_common.files import PathLike
from stoke_common.own_code import imported
from stoke_prep.shards import Shards, StokeError
from stoke_train.config.settings import Execution, Settings, split_options
from stoke_train.evaluation.baselines import check_room_for_baselines
from stoke_train.evaluation.evaluate import MOST_ROWS_VERIFIED, warn_of_precision
from stoke_train.interface import Model
from stoke_train.loading import model_class
from stoke_train.own_model import ModelClass
from stoke_train.runs import preparing
from stoke_train.runs.folder import CHECKPOINT, RECORD, Run
from stoke_train.runs.model_folder import open_trained
from stoke_train.runtime import cards
from stoke_train.runtime.hardware import Hardware, choose_device
from stoke_train.runtime.process_group import ProcessGroup
from stoke_train.training import recipe
from stoke_train.training.logger import WHY_DEFAULT
from stoke_train.training.recipe import describe_start
from stoke_train.training.step import can_replay, check_loss_scaling


@dataclass(frozen=True)
class Plan:
    shards: Shards
    settings: Settings
    execution: Execution
    hardware: Hardware
    user_class: ModelClass | None
    out: Path | None  # None for a new folder of our choosing
    overwrite: bool
    earlier: Run | None  # the run that it resumes
    has_default_preset: bool

    @property
    def has_checkpoint(self) -> bool:
        return self.earlier is not None and self.earlier.has(CHECKPOINT)


def make_plan(
    shards: PathLike,
    out: PathLike | None,
    options: Mapping[str, Any],
    *,
    resume: bool = False,
    overwrite: bool = False,
    model: ModelClass | str | None = None,
    settings: Settings | None = None,
) -> Plan:
    """Work out the plan.

    A new run takes `settings`, or without them its preset's, changed by `options`. Nothing is written.
    """
    given, execution = split_options(options)
    if resume and (out is None or overwrite):
        raise StokeError("--resume needs --out with the run's folder, and does not go with --overwrite.")
    folder = None if out is None else Path(out)
    device = choose_device(execution.device)
    if execution.device == "auto" and (advice := cards.unseen_card()):
        log.warning("%s", advice)

    earlier = Run(folder) if resume and folder and (folder / RECORD).exists() else None
    has_default_preset = False
    if earlier:
        earlier.warn_of_later_settings()
        user_class = earlier.own_class(model)
        data = earlier.shards(shards)
        settings = recipe.confirm(given, earlier.settings, earlier.folder)
    else:
        user_class = None if model is None else imported("--model", model)
        data = Shards(shards)
    if not settings:
        settings = recipe.resolve(given, data.manifest, device.type != "cpu", user_class)
        has_default_preset = (
            "preset" not in given and settings.run.preset in WHY_DEFAULT and not settings.run.starts_from_folder
        )
    hardware = Hardware.on(device, settings.run.precision)
    return Plan(data, settings, execution, hardware, user_class, folder, overwrite, earlier, has_default_preset)


def check_plan(plan: Plan, has_callback: bool) -> None:
    """Check the run's folder, the shards, and the model that the run starts from."""
    shards = plan.shards
    if plan.earlier:
        preparing.check_resumable(plan.earlier, shards)
    elif plan.out:
        preparing.check_free(plan.out, shards, plan.overwrite)
    shards.verify(most_rows=MOST_ROWS_VERIFIED)
    if shards.manifest.sign_of_a_leak and not plan.earlier:
        log.warning("%s", shards.manifest.sign_of_a_leak)
    check_room_for_baselines(shards)
    if plan.settings.run.starts_from_folder and not plan.has_checkpoint:
        _check_start(plan)
    if has_callback and not shards.manifest.rows("valid"):
        log.warning("The callback has no effect: these shards have no valid split.")


def _check_start(plan: Plan) -> None:
    source = open_trained(plan.settings.run.start)
    if plan.out and source.folder.resolve() == plan.out.resolve():
        raise StokeError(f"--out would replace {source.name}, which the run starts from. Choose another --out.")
    describe_start(source, plan.shards, has_names=not model_class(plan.settings).takes_new_relations)


def check_on_hardware(model: Model, plan: Plan, processes: ProcessGroup) -> None:
    """Check that the model can take a step here, and warn of flags that do nothing for it."""
    check_loss_scaling(model)
    _check_step_fits(model, plan.shards, plan.execution, processes)
    _warn_of_requests(model, plan.shards, plan.execution, processes)


def _warn_of_requests(model: Model, shards: Shards, execution: Execution, processes: ProcessGroup) -> None:
    settings = model.settings.run
    if settings.preset == "fast" and shards.manifest.tree.window is not None and not shards.manifest.has_candidates:
        log.warning("The fast preset is less accurate on these shards than on those of `--strategy wide`.")
    if settings.patience and not shards.manifest.rows("valid"):
        log.warning("--patience has no effect: these shards have no valid split.")
    if execution.compile and not model.has_layers:
        log.warning("--compile has no effect: it belongs to the encoder, and this model has none.")
    if execution.cuda_graphs and not can_replay(model, execution.accumulate, processes):
        log.warning(
            "--cuda-graphs has no effect: it needs the decoder on one GPU, without --accumulate, --compile, "
            "--no-packed, float16 or another --optimizer."
        )
    warn_of_precision(model, settings.precision)


def _check_step_fits(model: Model, shards: Shards, execution: Execution, processes: ProcessGroup) -> None:
    """Refuse a step that a CPU's memory cannot hold. A GPU says at once that a step does not fit. A CPU would swap."""
    if not model.hardware.on_host:
        return
    size = min(model.settings.run.batch_size, shards.manifest.rows("train")) / processes.size
    lengths = next(shards.batches("train", 1024)).lengths
    step = size * float(np.mean([model.bytes_per_query(tokens, training=True) for tokens in lengths.tolist()]))
    weights = 12 * sum(parameter.numel() for parameter in model.parameters())  # their gradients and two moments
    parts = 2 ** math.ceil(math.log2(max(2, 4 * step / max(1, resources.free_memory()))))
    remedy = f"--accumulate {parts} keeps the batch size and needs less. " if parts <= size else ""
    resources.check_memory(
        f"A training step on trees of up to {lengths.max():,} tokens",
        weights + step / min(execution.accumulate, max(size, 1)),
        remedy + "Shorter trees (a lower --window or --budget) or a smaller model need less, and less time too.",
    )
