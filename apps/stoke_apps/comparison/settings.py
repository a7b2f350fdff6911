"""What decides a run's result. Runs that agree in all of it are samples of one experiment, and share a row."""

import hashlib
import json
from dataclasses import asdict
from typing import Any

from stoke_train.runs.ending import stopped_at_step
from stoke_train.runs.folder import Run
from stoke_train.runs.log import read_validations

_CHANGE_NO_RANK = ("calibrated", "pruned")


def deciding_settings(run: Run) -> dict[str, Any]:
    """By name, without the seed."""
    settings: dict[str, Any] = (
        run.settings.values() | asdict(run.manifest.tree) | {"train_queries": run.manifest.rows("train")}
    )
    if "candidate_features" in settings:
        settings["candidates"] = run.manifest.candidates
    settings |= {f"model_args.{name}": str(value) for name, value in settings.pop("model_args", {}).items()}
    if run.settings.own_model or settings["layers"]:
        settings["source"] = run.source
    validations = read_validations(run.folder)
    was_sampled = bool(validations) and "sampled_from" in validations[-1]
    settings |= {
        "stopped_at_step": stopped_at_step(run),
        "valid_sample": validations[-1]["queries"] if was_sampled else None,  # the best weights were chosen on it
    }
    return {name: _in_brief(value) for name, value in settings.items() if name not in ("seed", *_CHANGE_NO_RANK)}


def _in_brief(value: Any) -> Any:
    """A list, such as that of the features, as its length and a digest."""
    if not isinstance(value, tuple | dict):
        return value
    return f"{len(value)} ({hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]})"
