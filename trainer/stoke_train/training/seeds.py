"""The same run under several seeds."""

import os
import time
from pathlib import Path
from typing import Any

from stoke_prep.shards import Shards, StokeError
from stoke_train.config import recipe
from stoke_train.runs import claiming
from stoke_train.runs.folder import METRICS
from stoke_train.runtime.stopping import Stopped
from stoke_train.training.train import train


def train_seeds(
    seeds: list[int], shards: str, out: str | None = None, resume: bool = False, overwrite: bool = False, **options: Any
) -> list[Path]:
    """One after another. --max-minutes is for all together, and `Stopped` names the folder that holds them."""
    if out is None and (resume or int(os.environ.get("WORLD_SIZE", "1")) > 1):
        raise StokeError("--seeds needs --out, to resume and under torchrun.")
    data, (given, execution) = Shards(shards), recipe.split_options(options)
    parent = Path(out or claiming.new_folder(data.folder, recipe.preset_of(given, data.manifest)))
    folders = claiming.seed_folders(parent, seeds)
    for folder in () if resume else folders:  # now, and not after hours of the seeds before it
        claiming.check_free(folder, data, overwrite)
    minutes = execution.max_minutes
    for seed, folder in zip(seeds, folders, strict=True):
        # Ranking a finished run again does not count, or it could use up the time of every sitting.
        timed, start = minutes is not None and not (resume and (folder / METRICS).exists()), time.monotonic()
        options["max_minutes"] = minutes if timed else None
        try:
            train(shards, folder, resume=resume, overwrite=overwrite, seed=seed, **options)
        except Stopped as stop:
            raise Stopped(parent, stop.signal) from None
        if timed and minutes:
            minutes = max(0, minutes - (time.monotonic() - start) / 60)
    return folders
