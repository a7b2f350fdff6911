"""What decides a run's result. Runs that agree in all of it are samples of one experiment, and share a row."""

import hashlib
import json
import math
from dataclasses import asdict
from typing import Any

from stoke_train.config.files import read_config
from stoke_train.runs.folder import CONFIG, Run
from stoke_train.runs.log import read_validations

_CHANGE_NO_RANK = ("calibrated",)


def deciding_settings(run: Run) -> dict[str, Any]:
    """By name, without the seed."""
    settings = run.settings.values() | asdict(run.manifest.tree) | {"train_queries": run.manifest.rows("train")}
    if "candidate_features" in settings:
        settings["candidates"] = run.manifest.candidates
    max_steps = read_config(run.folder / CONFIG).get("max_steps") if run.has(CONFIG) else None
    validations = read_validations(run.folder)
    was_sampled = bool(validations) and "sampled_from" in validations[-1]
    settings |= {
        "max_steps": max_steps,
        "stopped_at_step": _stopped_at_step(run, validations, max_steps),
        "valid_sample": validations[-1]["queries"] if was_sampled else None,  # the best weights were chosen on it
    }
    return {name: _in_brief(value) for name, value in settings.items() if name not in ("seed", *_CHANGE_NO_RANK)}


def _stopped_at_step(run: Run, validations: list[dict[str, Any]], max_steps: int | None) -> int | None:
    """Where something other than its settings, such as a callback, ended the training."""
    if not validations:
        return None
    settings, last_step = run.settings.run, int(validations[-1]["step"])
    if last_step >= min(run.planned_steps, max_steps or math.inf):
        return None
    best_step = max(validations, key=lambda line: line["mrr"])["step"]
    epochs_since_best = last_step // run.steps_per_epoch - best_step // run.steps_per_epoch
    ran_out_of_patience = 0 < settings.patience <= epochs_since_best
    return None if ran_out_of_patience else last_step


def _in_brief(value: Any) -> Any:
    """A list, such as that of the features, as its length and a digest."""
    if not isinstance(value, tuple | dict):
        return value
    return f"{len(value)} ({hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]})"
