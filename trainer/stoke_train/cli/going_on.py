"""What stoke-train says of a run that has stopped before its end: the commands that go on with it."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click

from stoke_common.commands import flags_given
from stoke_common.console import log
from stoke_common.shell import command_line
from stoke_train.config.flags import flags_of
from stoke_train.config.settings import Execution
from stoke_train.runs.checkpoint import read_progress
from stoke_train.runs.ending import cut_short_in_words
from stoke_train.runs.folder import Run
from stoke_train.runtime.stopping import Stopped
from stoke_train.runtime.team import is_leader


def _resuming(shards: str, folder: Path, several: bool = False, without: Collection[str] = ()) -> str:
    """The command that goes on with a run, or with the runs of `several` seeds."""
    # A run remembers its settings, but the seeds that have not started need them again.
    names = click.get_current_context().params.keys() if several else {"config", "model", *flags_of(Execution)}
    flags = flags_given(names - {"shards", "out", "resume", "overwrite", *without})
    return command_line("stoke-train", "--shards", shards, "--out", folder, "--resume", *flags)


def say_how_to_go_on(stop: Stopped, options: dict[str, Any], several: bool) -> None:
    if not is_leader():
        return
    run = Run(stop.run)
    step = read_progress(run).step
    log.info("%s The checkpoint is saved, after step %d of %d.", stop, step, run.planned_steps)
    if 0 < step < run.planned_steps:
        ranking = _resuming(options["shards"], run.folder, without=("config", "max_steps", "max_minutes"))
        test = "" if options.get("test", True) or "--no-test" in ranking else " --no-test"
        log.info("To rank with what it has learnt so far%s: %s%s --max-steps %d", _launcher(), ranking, test, step)
    log.info("Next%s: %s", _launcher(), _resuming(options["shards"], stop.folder, several))


def _launcher() -> str:
    return ", under the same torchrun" if "TORCHELASTIC_RUN_ID" in os.environ else ""


def say_if_cut_short(run: Run, options: dict[str, Any], folder: Path, several: bool = False) -> None:
    if not (words := cut_short_in_words(run)):
        return
    # Only a flag can lift the max_steps of a --config.
    lifted = f" --max-steps {run.planned_steps}" if flags_given(["config"]) else ""
    log.info("%s", words)
    log.info("To go on%s: %s%s", _launcher(), _resuming(options["shards"], folder, several, ["max_steps"]), lifted)
