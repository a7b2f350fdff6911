"""What it takes to repeat a run: its flags, and what it ran on, each time that it started or resumed."""

import json
import platform
from dataclasses import asdict
from importlib import metadata
from typing import Any

from stoke_common import VERSION
from stoke_common.files import replacing, write_json
from stoke_prep.shards import Shards
from stoke_train.config.files import as_toml
from stoke_train.config.settings import FLAGS, Execution
from stoke_train.runs.folder import CONFIG, RECORD, Run
from stoke_train.runtime.hardware import Hardware

_LIBRARIES = ("numpy", "pyarrow", "torch", "transformers")
_PASSING = ("max_minutes", "device")  # a repeat should neither pause nor need this device


def record_environment(run: Run, shards: Shards, execution: Execution, hardware: Hardware, processes: int) -> None:
    options: dict[str, Any] = {"shards": str(shards.folder.resolve())} | run.settings.values() | asdict(execution)
    kept = {name: value for name, value in options.items() if name in ("shards", *FLAGS) and name not in _PASSING}
    with replacing(run.folder / CONFIG) as partial:
        partial.write_text(as_toml(kept), encoding="utf-8", errors="backslashreplace")
    environment = {
        "stoke-tkg": VERSION,
        "python": platform.python_version(),
        **{name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)},
        "platform": platform.platform(),
        "device": str(hardware),
        "threads": hardware.cores,
        "processes": processes,
    }
    record = json.loads((run.folder / RECORD).read_text(encoding="utf-8"))
    if environment not in record.setdefault("environments", []):
        record["environments"].append(environment)
        write_json(run.folder / RECORD, record)
