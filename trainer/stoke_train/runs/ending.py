"""Whether a run was cut short. That is read from what it did, and never from the flags that it was last given."""

from contextlib import suppress

from safetensors import SafetensorError

from stoke_train.config.files import read_config
from stoke_train.runs.checkpoint import Progress, read_progress
from stoke_train.runs.folder import CONFIG, Run
from stoke_train.runs.log import last_logged_step, read_validations


def stopped_at_step(run: Run) -> int | None:
    """Return the last step, if the run's settings did not end it, but --max-steps, a callback or a signal."""
    progress = _progress(run)
    if progress.step >= run.planned_steps or progress.has_lost_patience(run.settings.run.patience):
        return None
    return progress.step


def cut_short_in_words(run: Run) -> str | None:
    """Return what to say beside the figures of a run that was cut short."""
    if (step := stopped_at_step(run)) is None:
        return None
    return f"The run was cut short after step {step} of {run.planned_steps}, so the figures are not the whole run's."


def _progress(run: Run) -> Progress:
    """Only resuming needs the checkpoint, so it may be gone. The log then tells, or else the run's own flags."""
    with suppress(OSError, SafetensorError, KeyError, TypeError, ValueError):
        return read_progress(run)
    step = last_logged_step(run.folder)
    if step is None:
        flags = read_config(run.folder / CONFIG) if run.has(CONFIG) else {}
        return Progress(flags.get("max_steps", run.planned_steps))
    best = max(read_validations(run.folder), key=lambda line: line.get("mrr", 0), default={"step": step})
    return Progress(step, stale_epochs=step // run.steps_per_epoch - best["step"] // run.steps_per_epoch)
