"""What a run says as it goes: the progress bar, the lines of its log, and advice if it will be long."""

import math
import time
from typing import NamedTuple

from tqdm import tqdm

from stoke_common.console import counted, log
from stoke_train.config.settings import FLAGS
from stoke_train.interface import Model
from stoke_train.runs.folder import Run
from stoke_train.runs.lineage import notes_in_words
from stoke_train.runs.log import Log

_LONG = 3 * 3600

WHY_DEFAULT = {
    "mini": "The preset is mini, since this runs on a CPU: it is the paper's method at a laptop's size.\n"
    "`--preset paper` trains the paper's BERT-base, which takes days to weeks without a GPU.",
    "paper": "The preset is paper, since this runs on a GPU: it is the paper's BERT-base.\n"
    "`--preset mini` trains the same method at a laptop's size.",
    "fast": "The preset is fast, as on any shards of forecasts or of intervals.",
}
_SECONDS_BETWEEN_LINES = 30
_COST_OF_RANKING = 0.4  # a query, as a share of training on one: there is no backward pass


class Advice(NamedTuple):
    text: str
    past_seconds: float = _LONG  # it is given if the run will take longer
    steps: float = math.inf  # the pace is judged after this many, or after ten seconds


def advice_for(model: Model) -> Advice:
    preset = model.settings.run.preset
    if model.settings.own_model and not model.has_layers:
        return Advice("Fewer --epochs make it shorter.")
    if preset == "fast":
        return Advice("Fewer --epochs or --members make it shorter.")
    wide = "" if model.manifest.has_candidates else ", on shards built with `--strategy wide`,"
    fast = f"`--preset fast`{wide} takes minutes and is more accurate."
    if preset != "paper":
        return Advice(fast)
    text = f"`--preset mini` is the same method at a laptop's size. {fast}"
    return Advice(text, 0, 2) if model.hardware.on_host else Advice(text)


class _Moment(NamedTuple):
    clock: float
    step: int


class Logger:
    """The progress bar alone, for a fit that has no run."""

    def __init__(self, step: int, last_step: int, batch_size: int) -> None:
        self._bar = tqdm(
            total=last_step,
            initial=step,
            unit=" queries",
            unit_scale=batch_size,
            leave=False,
            disable=None,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {remaining} left, {rate_noinv_fmt}{postfix}",
        )

    def stepped(self, step: int) -> None:
        self._bar.update()

    def loss(self, step: int, epoch: int, loss: float, rate: float, seconds: float) -> None:
        self._bar.set_description_str(f"epoch {epoch}", refresh=False)
        self._bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)

    def validated(self, step: int, epoch: int, metrics: dict[str, float], best: bool) -> None:
        self._bar.clear()

    def close(self) -> None:
        self._bar.close()


class RunLogger(Logger):
    """This logger also keeps the run's log, and tells the user how the run is going."""

    def __init__(self, run: Run, step: int, last_step: int, advice: Advice) -> None:
        flags = {name: value for name, value in run.settings.values().items() if name in FLAGS}
        self._log = Log(run.folder, step, flags)
        self._run = run
        self._last_step = last_step
        self._batch_size = run.settings.run.batch_size
        self._advice: Advice | None = advice
        self._first: _Moment | None = None  # the first step is slow, so the pace is taken from its end
        self._spoke = time.monotonic()
        super().__init__(step, last_step, self._batch_size)

    def _pace(self, step: int) -> float:
        """Return the seconds that a step takes."""
        assert self._first is not None
        return (time.monotonic() - self._first.clock) / max(1, step - self._first.step)

    def stepped(self, step: int) -> None:
        super().stepped(step)
        self._first = self._first or _Moment(time.monotonic(), step)
        seconds = time.monotonic() - self._first.clock
        steps = step - self._first.step
        is_cut_short = steps > 0 and step == self._last_step < self._run.planned_steps
        if self._advice and (seconds > 10 or steps >= self._advice.steps or is_cut_short):
            self._say_how_long(step, self._advice)
            self._advice = None

    def _say_how_long(self, step: int, advice: Advice) -> None:
        """Say how long the run takes to its planned end, whatever --max-steps says."""
        run = self._run
        left = self._run.planned_steps - step
        ranked = math.ceil(left / run.steps_per_epoch) * run.manifest.rows("valid") + run.manifest.rows("test")
        seconds = self._pace(step) * (left + _COST_OF_RANKING * ranked / self._batch_size)
        length = f"At this pace the whole run takes about {_duration(seconds)} more."
        self._bar.clear()
        if seconds > advice.past_seconds:
            log.warning("%s %s", length, advice.text)
        else:
            log.info("%s", length)

    def loss(self, step: int, epoch: int, loss: float, rate: float, seconds: float) -> None:
        self._log.record("train", step, epoch, {"loss": loss, "learning_rate": rate, "seconds": round(seconds, 2)})
        super().loss(step, epoch, loss, rate, seconds)
        # Without a terminal there is no bar, so a line now and then takes its place.
        due = self._bar.disable and time.monotonic() - self._spoke > _SECONDS_BETWEEN_LINES
        if due and self._first and step > self._first.step:
            self._spoke = time.monotonic()
            pace = self._pace(step)
            left = _duration(pace * (self._last_step - step))
            speed = self._batch_size / pace
            log.info("step %d/%d: loss %.3f, %.1f queries/s, %s left", step, self._last_step, loss, speed, left)

    def validated(self, step: int, epoch: int, metrics: dict[str, float], best: bool) -> None:
        self._log.record("valid", step, epoch, metrics)
        super().validated(step, epoch, metrics, best)
        sample = f" on a sample of {metrics['queries']:,}" if "sampled_from" in metrics else ""
        words = notes_in_words(metrics)
        notes = f", {words}" if words else ""
        mark = " (best)" if best else ""
        log.info("epoch %d, step %d: valid MRR %.4f%s%s%s", epoch, step, metrics["mrr"], sample, notes, mark)

    def close(self) -> None:
        super().close()
        self._log.close()


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return counted(round(seconds), "second")
