"""What a run says as it goes: the progress bar, and the lines of its log."""

import math
import time

from tqdm import tqdm

from stoke_common.console import counted, log
from stoke_train.config.settings import FLAGS
from stoke_train.runs.folder import Run
from stoke_train.runs.lineage import notes_in_words
from stoke_train.runs.log import Log
from stoke_train.training.advice import Advice

_SECONDS_BETWEEN_LINES = 30
_COST_OF_RANKING = 0.4  # a query, as a share of training on one: there is no backward pass


class Journal:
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


class RunJournal(Journal):
    """It also keeps the run's log, and tells the user how the run is going."""

    def __init__(self, run: Run, step: int, last_step: int, advice: Advice) -> None:
        flags = {name: value for name, value in run.settings.values().items() if name in FLAGS}
        self._log = Log(run.folder, step, flags)
        self._run = run
        self._last_step = last_step
        self._batch_size = run.settings.run.batch_size
        self._advice: Advice | None = advice
        self._first: tuple[float, int] | None = None  # the first step is slow, so the pace is taken from its end
        self._spoke = time.monotonic()
        super().__init__(step, last_step, self._batch_size)

    def _pace(self, step: int) -> float:
        """Seconds per step."""
        assert self._first is not None
        return (time.monotonic() - self._first[0]) / max(1, step - self._first[1])

    def stepped(self, step: int) -> None:
        super().stepped(step)
        self._first = self._first or (time.monotonic(), step)
        seconds, steps = time.monotonic() - self._first[0], step - self._first[1]
        is_cut_short = steps > 0 and step == self._last_step < self._run.planned_steps
        if self._advice and (seconds > 10 or steps >= self._advice.steps or is_cut_short):
            self._say_how_long(step, self._advice)
            self._advice = None

    def _say_how_long(self, step: int, advice: Advice) -> None:
        """To its planned end, whatever --max-steps says."""
        run, left = self._run, self._run.planned_steps - step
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
        if due and self._first and step > self._first[1]:
            self._spoke, pace = time.monotonic(), self._pace(step)
            left = _duration(pace * (self._last_step - step))
            speed = self._batch_size / pace
            log.info("step %d/%d: loss %.3f, %.1f queries/s, %s left", step, self._last_step, loss, speed, left)

    def validated(self, step: int, epoch: int, metrics: dict[str, float], best: bool) -> None:
        self._log.record("valid", step, epoch, metrics)
        super().validated(step, epoch, metrics, best)
        sample = f" on a sample of {metrics['queries']:,}" if "sampled_from" in metrics else ""
        notes = f", {words}" if (words := notes_in_words(metrics)) else ""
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
