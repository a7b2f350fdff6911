"""The same run under several seeds."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stoke_prep.shards import Shards, StokeError
from stoke_train.config.presets import default_preset
from stoke_train.config.settings import Settings, split_options
from stoke_train.runs import preparing
from stoke_train.runs.folder import METRICS, Run
from stoke_train.runtime.hardware import choose_device
from stoke_train.runtime.stopping import Stopped
from stoke_train.training import recipe
from stoke_train.training.plan import make_plan
from stoke_train.training.running import start_or_resume


def train_seeds(
    seeds: list[int],
    shards: str,
    out: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    model: str | None = None,
    **options: Any,
) -> list[Path]:
    """One after another. --max-minutes is for all together, and `Stopped` names the folder that holds them."""
    if out is None and (resume or int(os.environ.get("WORLD_SIZE", "1")) > 1):
        raise StokeError("--seeds needs --out, to resume and under torchrun.")
    data, (given, execution) = Shards(shards), split_options(options)
    device = choose_device(execution.device)
    preset = (
        given.get("preset") or ("own" if model else "") or default_preset(data.manifest, on_gpu=device.type != "cpu")
    )
    parent = Path(out) if out else preparing.new_folder(data.folder, preset)
    folders = preparing.seed_folders(parent, seeds)
    for folder in () if resume else folders:  # now, and not after hours of the seeds before it
        preparing.check_free(folder, data, overwrite)
    shared = _settings_so_far(parent, folders, data, given, model) if resume else None
    minutes = execution.max_minutes
    for seed, folder in zip(seeds, folders, strict=True):
        # Ranking a finished run again does not count, or it could use up the time of every call.
        timed, start = minutes is not None and not (resume and (folder / METRICS).exists()), time.monotonic()
        options["max_minutes"] = minutes if timed else None
        settings = None if shared is None else replace(shared, run=replace(shared.run, seed=seed))
        plan = make_plan(
            shards,
            folder,
            options | {"seed": seed},
            resume=resume,
            overwrite=overwrite,
            model=model,
            settings=settings,
            device=device,
        )
        try:
            start_or_resume(plan)
        except Stopped as stop:
            raise Stopped(parent, stop.signal, folder) from None
        if timed and minutes:
            minutes = max(0, minutes - (time.monotonic() - start) / 60)
    return folders


def _settings_so_far(
    parent: Path, folders: list[Path], shards: Shards, given: Mapping[str, Any], model: str | None
) -> Settings | None:
    """Those of the runs in `parent`, which a new seed must share. None if there are no runs, or no new seeds."""
    existing = preparing.runs_of_seeds(parent)
    if not existing or set(folders) <= set(existing):
        return None
    first, *others = (Run(folder) for folder in existing)
    for other in others:
        if replace(other.settings, run=replace(other.settings.run, seed=first.settings.run.seed)) != first.settings:
            raise StokeError(
                f"{first.folder} and {other.folder} have different settings, so a new seed cannot be like both. "
                "Move one away, or give the new seeds another --out."
            )
    first.own_class(model)
    first.shards(shards.folder)  # refuses other data
    return recipe.confirm(given, first.settings, first.folder)
