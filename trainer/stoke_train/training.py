"""Starting, resuming and finishing a run."""

import os
import shutil
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from stoke_prep.shards import Shards, StokeError
from stoke_prep.shards.console import log
from stoke_prep.shards.manifest import TABLES
from stoke_prep.shards.storage import write_json
from stoke_train import recipe, run
from stoke_train.hardware import Hardware, out_of_memory
from stoke_train.loop import Loop
from stoke_train.model import pretrained
from stoke_train.model.stoke import Model
from stoke_train.scoring import Scorer
from stoke_train.settings import RANDOM, Settings
from stoke_train.stopping import stop_requests
from stoke_train.team import assemble


def train(
    shards: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Train on a shard folder, rank valid and test with the best weights, and return the run's folder.

    `options` are the flags of `stoke-train`, such as `preset="fast"`, `max_steps=200` or `test=False`.
    """
    given, execution = recipe.split_options(options)
    if resume and (out is None or overwrite):
        raise StokeError("--resume needs --out with the run's folder, and does not go with --overwrite.")
    if out is not None and resume and (Path(out) / run.RECORD).exists():
        earlier = run.Run(out)
        data, settings, fresh = earlier.shards(shards), _same_settings(earlier, given), False
    else:
        data, fresh = Shards(shards), True
        if out is not None:
            _check_free(Path(out), overwrite)
        settings = recipe.resolve(given, data.manifest)
    data.verify()
    folder = Path(out or "")
    hardware = Hardware.choose(execution.device, settings.precision)
    if settings.preset == "fast" and data.manifest.tree.strategy != "wide":
        log.warning("The fast preset is less accurate on these shards than on those of `--strategy wide`.")

    with ExitStack() as stack:
        team = stack.enter_context(assemble(hardware))
        with out_of_memory("The model does not fit: lower --hidden-size, or --entity-size and --members."):
            model = initial_model(settings, data, fresh or not (folder / run.CHECKPOINT).exists())
            scorer = Scorer(model, settings, data.manifest, data._fact_chunks("train"), hardware)
        if execution.compile and model.encoder is not None:
            model.encoder.compile_layers()
        team.meet()  # every process has looked at the folder before the leader changes it
        if team.leads:
            folder = _new_folder(data, settings) if out is None else folder
            stack.enter_context(_locked(folder))
            if fresh:
                _check_free(folder, overwrite)
                _clear(folder)
                run.create(folder, settings, data)
        folder = team.from_leader(folder)
        log.info(
            "Training %s (%s parameters) on %s: %s, %d process%s, into %s",
            settings.preset, f"{sum(p.numel() for p in model.parameters()):,}", data.manifest.title,
            hardware, team.size, "es" * (team.size > 1), folder,
        )  # fmt: skip
        check = stack.enter_context(stop_requests(folder, team, execution.max_minutes))
        loop = Loop(scorer, data, folder, execution, team, check)
        loop.fit()
        results = loop.results()
        if team.leads:
            write_json(folder / run.METRICS, results)
        team.meet()
    return folder


def initial_model(settings: Settings, shards: Shards, load_pretrained: bool = True) -> Model:
    torch.manual_seed(settings.seed)
    model = Model(settings, shards)
    if load_pretrained and model.encoder is not None and settings.encoder != RANDOM:
        pretrained.load(model.encoder, settings.encoder)
    return model


def _same_settings(earlier: run.Run, given: Mapping[str, Any]) -> Settings:
    differences = [
        f"{recipe.flag(name)} is {value}, but the run has {getattr(earlier.settings, name)}"
        for name, value in given.items()
        if value != getattr(earlier.settings, name)
    ]
    if differences:
        raise StokeError(
            f"Cannot resume {earlier.folder}: {'; '.join(differences)}. Leave those flags out, or start a new run."
        )
    return earlier.settings


def _check_free(folder: Path, overwrite: bool) -> None:
    if (folder / run.RECORD).exists():
        if not overwrite:
            raise StokeError(
                f"{folder} holds a run. Go on with --resume, replace it with --overwrite, or change --out."
            )
        run.Run(folder)  # it is ours, and not another program's folder with a file of that name
    elif folder.exists():
        names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
        half_made = (folder / run.LOCK).exists() and names <= {*TABLES, run.DATASET}
        if names and not half_made:
            raise StokeError(f"{folder} is not empty, and is not a run. Choose another --out.")


def _clear(folder: Path) -> None:
    """Remove an earlier run's results. Its record stays until it is replaced, so the folder is always known as ours."""
    for name in (run.METRICS, run.CHECKPOINT, run.BEST, run.LOG):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / run.CURVES, ignore_errors=True)


def _new_folder(shards: Shards, settings: Settings) -> Path:
    stem = f"{shards.folder.resolve().name}-{settings.preset}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder, attempt = Path("artifacts", "runs", stem), 1
    while True:
        try:
            folder.mkdir(parents=True)
            return folder
        except FileExistsError:
            attempt += 1
            folder = folder.with_name(f"{stem}-{attempt}")


def _locked(folder: Path) -> Any:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / run.LOCK, timeout=0).acquire()
    except Timeout:
        raise StokeError(f"Another stoke-train is writing to {folder}. Wait for it, or choose another --out.") from None
