"""What it takes to repeat a run: its shards, its flags, and what it ran on. Each is recorded when it becomes true."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib import metadata
from typing import Any

from stoke_common import VERSION
from stoke_common.files import replacing, write_json
from stoke_prep.shards import Shards, StokeError
from stoke_train.config.files import as_toml, read_config
from stoke_train.config.settings import FLAGS, Execution
from stoke_train.runs.ending import stopped_at_step
from stoke_train.runs.folder import CONFIG, RECORD, Run, places_of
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
        "python": platform.python_version(),
        **{name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)},
        "platform": platform.platform(),
        "device": str(hardware),
        "threads": hardware.cores,
        "processes": processes,
    }
    with _changing_record(run) as record:
        if environment not in record.setdefault("environments", []):
            record["environments"].append(environment)


@contextmanager
def _changing_record(run: Run) -> Iterator[dict[str, Any]]:
    text = (run.folder / RECORD).read_text(encoding="utf-8")
    record = json.loads(text)
    yield record
    if record != json.loads(text):
        write_json(run.folder / RECORD, record)


def _change_flags(run: Run, **changes: Any) -> None:
    """A change to None removes the flag. A file that is missing or damaged stays so until the run trains again."""
    flags = None
    with suppress(FileNotFoundError, StokeError):
        flags = read_config(run.folder / CONFIG)
    if flags is not None and any(flags.get(name) != value for name, value in changes.items()):
        _write_flags(run, flags | changes)


def _write_flags(run: Run, flags: dict[str, Any]) -> None:
    with replacing(run.folder / CONFIG) as partial:
        partial.write_text(as_toml(flags), encoding="utf-8", errors="backslashreplace")
