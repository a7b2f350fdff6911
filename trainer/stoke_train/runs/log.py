"""A run's JSON Lines log, and the same figures as TensorBoard's curves."""

import json
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stoke_common.files import replacing
from stoke_train.runs.folder import CURVES, LOG


class Log:
    """Starts from `step`, and forgets what a killed run logged after its last checkpoint."""

    def __init__(self, folder: Path, step: int, settings: Mapping[str, Any]) -> None:
        path = folder / LOG
        kept = [line for line in _read(folder) if line["step"] <= step]
        with replacing(path) as partial:
            partial.write_text("".join(json.dumps(line) + "\n" for line in kept), encoding="utf-8")
        self._file = path.open("a", encoding="utf-8", buffering=1)
        self._curves: Any = None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter
            from torch.utils.tensorboard.summary import hparams

            self._curves = SummaryWriter(str(folder / CURVES), purge_step=step + 1)
            # `add_hparams` would open a second run, and log a metric before there is one.
            for summary in hparams(dict(settings), dict.fromkeys(("valid/mrr", "valid/hits@10", "train/loss")))[:2]:
                self._curves.file_writer.add_summary(summary)

    def record(self, split: str, step: int, epoch: int, values: dict[str, float]) -> None:
        self._file.write(json.dumps({"split": split, "step": step, "epoch": epoch, **values}) + "\n")
        if self._curves is not None:
            for name in values.keys() - {"queries", "sampled_from", "seconds"}:
                self._curves.add_scalar(f"{split}/{name}", values[name], step)

    def close(self) -> None:
        self._file.close()
        if self._curves is not None:
            self._curves.close()


def read_validations(folder: Path) -> list[dict[str, Any]]:
    return [line for line in _read(folder) if line.get("split") == "valid"]


def last_logged_step(folder: Path) -> int | None:
    return max((line["step"] for line in _read(folder)), default=None)


def _read(folder: Path) -> list[dict[str, Any]]:
    """Return the lines that are whole. A power cut can leave NULs where lines were about to be."""
    content = (folder / LOG).read_bytes() if (folder / LOG).exists() else b""
    lines = []
    for text in content.replace(b"\0", b"\n").splitlines():
        with suppress(ValueError):
            line = json.loads(text)
            if isinstance(line, dict) and isinstance(line.get("step"), int):
                lines.append(line)
    return lines
