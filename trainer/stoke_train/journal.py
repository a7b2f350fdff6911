"""What a run says as it goes: the progress bar, the JSON Lines log and TensorBoard's curves."""

import json
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tqdm import tqdm

from stoke_prep.shards.console import log
from stoke_prep.shards.storage import replacing
from stoke_train.run import CURVES, LOG

_LONG_HOURS = 3
_SECONDS_BETWEEN_LINES = 30


class Journal:
    """Starts from `step`, and forgets what a killed run logged after its last checkpoint."""

    def __init__(self, folder: Path, step: int, last_step: int, batch_size: int, advice: str) -> None:
        path = folder / LOG
        lines = path.read_text(encoding="utf-8").splitlines(keepends=True) if path.exists() else []
        with replacing(path) as partial:
            kept = (line for line in lines if line.endswith("}\n") and json.loads(line)["step"] <= step)
            partial.write_text("".join(kept), encoding="utf-8")
        self._file = path.open("a", encoding="utf-8", buffering=1)
        self._curves: Any = None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._curves = SummaryWriter(str(folder / CURVES), purge_step=step + 1)
        self._bar = tqdm(
            total=last_step, initial=step, unit=" queries", unit_scale=batch_size, leave=False, disable=None,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {remaining} left, {rate_noinv_fmt}{postfix}",
        )  # fmt: skip
        self._last_step, self._batch_size, self._advice = last_step, batch_size, advice
        self._first: tuple[float, int] | None = None  # the first step is slow, so the pace is taken from its end
        self._spoke = time.monotonic()

    def _pace(self, step: int) -> float:
        """Seconds per step."""
        assert self._first is not None
        return (time.monotonic() - self._first[0]) / max(1, step - self._first[1])

    def stepped(self, step: int) -> None:
        self._bar.update()
        self._first = self._first or (time.monotonic(), step)
        if self._advice and time.monotonic() - self._first[0] > 10:
            if (hours := self._pace(step) * (self._last_step - step) / 3600) > _LONG_HOURS:
                self._bar.clear()
                log.warning("At this pace training takes %s. %s", _duration(hours * 3600), self._advice)
            self._advice = ""

    def loss(self, step: int, epoch: int, loss: float, rate: float, seconds: float) -> None:
        self._record("train", step, epoch, {"loss": loss, "learning_rate": rate, "seconds": round(seconds, 2)})
        self._bar.set_description_str(f"epoch {epoch}", refresh=False)
        self._bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        # Without a terminal there is no bar, so a line now and then takes its place.
        due = self._bar.disable and time.monotonic() - self._spoke > _SECONDS_BETWEEN_LINES
        if due and self._first and step > self._first[1]:
            self._spoke, pace = time.monotonic(), self._pace(step)
            left = _duration(pace * (self._last_step - step))
            speed = self._batch_size / pace
            log.info("step %d/%d: loss %.3f, %.1f queries/s, %s left", step, self._last_step, loss, speed, left)

    def validated(self, step: int, epoch: int, metrics: dict[str, float], best: bool) -> None:
        self._record("valid", step, epoch, metrics)
        self._bar.clear()
        sample = f" on a sample of {metrics['queries']:,}" if "sampled_from" in metrics else ""
        log.info("epoch %d, step %d: valid MRR %.4f%s%s", epoch, step, metrics["mrr"], sample, " (best)" * best)

    def _record(self, split: str, step: int, epoch: int, values: dict[str, float]) -> None:
        self._file.write(json.dumps({"split": split, "step": step, "epoch": epoch, **values}) + "\n")
        if self._curves is not None:
            for name in values.keys() - {"queries", "sampled_from", "seconds"}:
                self._curves.add_scalar(f"{split}/{name}", values[name], step)

    def close(self) -> None:
        self._bar.close()
        self._file.close()
        if self._curves is not None:
            self._curves.close()


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"
