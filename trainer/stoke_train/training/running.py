"""Starting, resuming and finishing a run."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stoke_common.console import counted, log
from stoke_common.files import PathLike
from stoke_common.own_code import imported
from stoke_common.task import Task
from stoke_prep.shards import Shards, StokeError
from stoke_train.config.settings import Execution, Settings, split_options
from stoke_train.evaluation.baselines import check_room_for_baselines
from stoke_train.evaluation.evaluate import MOST_ROWS_VERIFIED, warn_of_precision
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.interface import Model
from stoke_train.loading import blank_model, initial_model, model_class
from stoke_train.own_model import ModelClass
from stoke_train.runs import preparing
from stoke_train.runs.folder import CHECKPOINT, RECORD, Run, create
from stoke_train.runs.model_folder import open_trained
from stoke_train.runs.provenance import record_environment
from stoke_train.runtime import cards
from stoke_train.runtime.hardware import Hardware, choose_device
from stoke_train.runtime.memory import check_memory, machine_memory, out_of_memory
from stoke_train.runtime.stopping import stop_requests
from stoke_train.runtime.team import Team, assemble
from stoke_train.training import recipe
from stoke_train.training.advice import WHY_DEFAULT
from stoke_train.training.fine_tuning import describe_start
from stoke_train.training.loop import Callback, Loop
from stoke_train.training.step import can_replay, check_loss_scaling


def start_or_resume(
    shards: PathLike,
    out: PathLike | None,
    options: Mapping[str, Any],
    *,
    resume: bool = False,
    overwrite: bool = False,
    callback: Callback | None = None,
    settings: Settings | None = None,
    device: torch.device | None = None,
    model: ModelClass | str | None = None,
) -> Path:
    """The work of `train`. A new run takes `settings`, or without them its preset's, changed by `options`."""
    given, execution = split_options(options)
    if resume and (out is None or overwrite):
        raise StokeError("--resume needs --out with the run's folder, and does not go with --overwrite.")
    folder = Path(out or "")
    device = device or choose_device(execution.device)
    if execution.device == "auto" and (advice := cards.unseen_card()):
        log.warning("%s", advice)
    earlier = Run(folder) if resume and (folder / RECORD).exists() else None
    if earlier:
        earlier.warn_of_later_settings()
        own = earlier.own_class(model)
        data, settings = earlier.shards(shards), recipe.confirm(given, earlier.settings, folder)
        preparing.check_resumable(earlier, data)
    else:
        data, own = Shards(shards), None if model is None else imported("--model", model)
        if out is not None:
            preparing.check_free(folder, data, overwrite)
        if not settings:
            settings = recipe.resolve(given, data.manifest, device.type != "cpu", own)
            if "preset" not in given and not (own or settings.run.starts_from_folder):
                log.info("%s", WHY_DEFAULT[settings.run.preset])
    data.verify(most_rows=MOST_ROWS_VERIFIED)
    check_room_for_baselines(data, RankingProtocol.of_all(data))
    has_started = bool(earlier and earlier.has(CHECKPOINT))
    if settings.run.starts_from_folder and not has_started:
        source = open_trained(settings.run.start)
        if out is not None and source.folder.resolve() == folder.resolve():
            raise StokeError(f"--out would replace {source.name}, which the run starts from. Choose another --out.")
        describe_start(source, data, has_names=not model_class(settings).takes_new_relations)
    hardware = Hardware.on(device, settings.run.precision)
    if callback and not data.manifest.rows("valid"):
        log.warning("The callback has no effect: these shards have no valid split.")

    with ExitStack() as stack:
        team = stack.enter_context(assemble(hardware))
        with out_of_memory("The model does not fit: lower --hidden-size, or --entity-size and --members."):
            network = (blank_model if has_started else initial_model)(settings, data, own)
            network.place(hardware, data.visible_fact_chunks())
        check_loss_scaling(network)
        _check_step_fits(network, data, execution, team)
        if execution.compile:
            network.compile_layers()
        _warn_of_requests(network, data, execution, team)
        team.meet()  # every process has looked at the folder before the leader changes it
        if team.leads:
            folder = preparing.new_folder(data.folder, settings.run.preset) if out is None else folder
            stack.enter_context(preparing.locked(folder))
            if not earlier:
                preparing.check_free(folder, data, overwrite)
                preparing.clear(folder)
                create(folder, settings, data)
            record_environment(earlier or Run(folder), data, execution, hardware, team.size)
        folder = team.from_leader(folder)
        log.info(
            "Training %s (%s parameters) on %s: %s, %s, into %s",
            settings.own_model or settings.run.preset, f"{sum(p.numel() for p in network.parameters()):,}",
            data.manifest.title,            hardware, counted(team.size, "process", "processes"), folder,
        )  # fmt: skip
        check = stack.enter_context(stop_requests(folder, team, execution.max_minutes))
        loop = Loop(network, data, earlier or Run(folder), execution, team, check)
        loop.fit(callback)
        loop.write_results()
        team.meet()
    return folder


def _warn_of_requests(model: Model, shards: Shards, execution: Execution, team: Team) -> None:
    settings = model.settings.run
    if settings.preset == "fast" and shards.manifest.tree.window is not None and shards.manifest.task == Task.COMPLETE:
        log.warning("The fast preset is less accurate on these shards than on those of `--strategy wide`.")
    if settings.patience and not shards.manifest.rows("valid"):
        log.warning("--patience has no effect: these shards have no valid split.")
    if execution.compile and not model.has_layers:
        log.warning("--compile has no effect: it belongs to the encoder, and this model has none.")
    if execution.cuda_graphs and not can_replay(model, execution.accumulate, team):
        log.warning(
            "--cuda-graphs has no effect: it needs the decoder on one GPU, without --accumulate, --compile, "
            "--no-packed or float16."
        )
    warn_of_precision(model, settings.precision)


def _check_step_fits(model: Model, shards: Shards, execution: Execution, team: Team) -> None:
    """A GPU says at once that a step does not fit. A CPU would swap."""
    if not model.hardware.on_host:
        return
    size = min(model.settings.run.batch_size, shards.manifest.rows("train")) / team.size
    lengths = next(shards.batches("train", 1024)).lengths
    step = size * float(np.mean([model.bytes_per_query(tokens, training=True) for tokens in lengths.tolist()]))
    weights = 16 * sum(parameter.numel() for parameter in model.parameters())  # with gradients and two moments
    parts = 2 ** math.ceil(math.log2(max(2, 4 * step / machine_memory())))
    remedy = f"--accumulate {parts} keeps the batch size and needs less. " if parts <= size else ""
    check_memory(
        weights + step / min(execution.accumulate, max(size, 1)),
        f"A training step on trees of up to {lengths.max():,} tokens",
        remedy + "Shorter trees (a lower --window or --budget) or a smaller model need less, and less time too.",
    )
