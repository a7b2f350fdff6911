"""What it takes to repeat a run: its shards, its flags, what it ran on, and where it ended.

Each is recorded when it becomes true. The end is read from what the run did, and never from its last flags.
"""

import json
import platform
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from stoke_common import VERSION
from stoke_common.files import replacing, write_json
from stoke_prep.shards import Shards, StokeError
from stoke_train.config.files import as_toml, read_config
from stoke_train.config.settings import FLAGS, Execution
from stoke_train.runs.checkpoint import Progress, read_progress
from stoke_train.runs.folder import CONFIG, RECORD, Run, places_of
from stoke_train.runs.log import last_logged_step, read_validations
from stoke_train.runtime.hardware import Hardware

_LIBRARIES = ("numpy", "pyarrow", "torch", "transformers")
_PASSING = ("max_minutes", "device")  # a repeat should neither pause nor need this device


def record_place(run: Run, shards: Shards) -> None:
    """Record where the run found its shards. The earlier places are kept, since this may be a passing copy."""
    with _changing_record(run) as record:
        record["shards"] = list(dict.fromkeys([*places_of(shards, run.folder), *record["shards"]]))
    _change_flags(run, shards=str(shards.folder.resolve()))


def record_flags(run: Run, shards: Shards, execution: Execution) -> None:
    """Write `config.toml`, for a call that is about to train or to choose weights. No other call does."""
    options = run.settings.values() | asdict(execution)
    flags = {name: value for name, value in options.items() if name in FLAGS and name not in _PASSING}
    # In a config a list makes a grid, so an argument that is itself a list stands in another.
    model_args = options.get("model_args", {})
    flags["model_args"] = {name: [value] if isinstance(value, list) else value for name, value in model_args.items()}
    _write_flags(run, {"shards": str(shards.folder.resolve())} | flags)


def record_ending(run: Run, has_ranked_test: bool) -> None:
    """Have a repeat stop where the run did, whatever stopped it, and rank test if the run has."""
    changes: dict[str, Any] = {"max_steps": stopped_at_step(run)}
    if has_ranked_test:
        changes["test"] = True
    _change_flags(run, **changes)


def record_environment(run: Run, hardware: Hardware, processes: int) -> None:
    environment = {
        "stoke-tkg": VERSION,
        **_commit(),
        "python": platform.python_version(),
        **{name: installed.version for name in _LIBRARIES for installed in metadata.distributions(name=name)},
        "platform": platform.platform(),
        "device": str(hardware),
        "threads": hardware.cores,
        "processes": processes,
    }
    with _changing_record(run) as record:
        if environment not in record.setdefault("environments", []):
            record["environments"].append(environment)


def _commit() -> dict[str, str]:
    """Return the commit of the clone that this code is in, if it is in one. It ends in -dirty if a file is edited."""
    root = Path(__file__).parents[3]
    if not ((root / ".git").exists() and (root / "trainer/stoke_train").is_dir()):
        return {}
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        described = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return {}
    return {"commit": described.stdout.strip()}


@contextmanager
def _changing_record(run: Run) -> Iterator[dict[str, Any]]:
    text = (run.folder / RECORD).read_text(encoding="utf-8")
    record = json.loads(text)
    yield record
    if record != json.loads(text):
        write_json(run.folder / RECORD, record)


def _change_flags(run: Run, **changes: Any) -> None:
    """Change some flags in `config.toml`.

    A change to None removes the flag. A file that is missing or damaged stays so until the run trains again.
    """
    flags = None
    with suppress(FileNotFoundError, StokeError):
        flags = read_config(run.folder / CONFIG)
    if flags is not None and any(flags.get(name) != value for name, value in changes.items()):
        _write_flags(run, flags | changes)


def _write_flags(run: Run, flags: dict[str, Any]) -> None:
    with replacing(run.folder / CONFIG) as partial:
        partial.write_text(as_toml(flags), encoding="utf-8", errors="backslashreplace")


def stopped_at_step(run: Run) -> int | None:
    """Return the last step, if the run's settings did not end it, but --max-steps, a callback or a signal."""
    progress = _progress(run)
    if progress.step >= run.planned_steps or progress.has_lost_patience(run.settings.run.patience):
        return None
    return progress.step


def cut_short_in_words(run: Run) -> str | None:
    """Return what to say beside the figures of a run that was cut short."""
    step = stopped_at_step(run)
    if step is None:
        return None
    return f"The run was cut short after step {step} of {run.planned_steps}, so the figures are not the whole run's."


def _progress(run: Run) -> Progress:
    """Return how far the run got.

    Only resuming needs the checkpoint, so it may be gone. The log then tells, or else the run's own flags.
    """
    with suppress(OSError, SafetensorError, KeyError, TypeError, ValueError):
        return read_progress(run)
    step = last_logged_step(run.folder)
    if step is None:
        flags = read_config(run.folder / CONFIG) if run.has(CONFIG) else {}
        return Progress(flags.get("max_steps", run.planned_steps))
    best = max(read_validations(run.folder), key=lambda line: line.get("mrr", 0), default={"step": step})
    return Progress(step, stale_epochs=step // run.steps_per_epoch - best["step"] // run.steps_per_epoch)
