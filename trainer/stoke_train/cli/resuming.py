"""What stoke-train says of going on: with a run that stopped before its end, or to a better model."""

import os
from collections.abc import Collection
from pathlib import Path

import click

from stoke_common.commands import flags_given
from stoke_common.console import log
from stoke_common.options import flags_of
from stoke_common.shell import command_line
from stoke_train.config.experiment import Experiment
from stoke_train.config.settings import Execution
from stoke_train.runs.checkpoint import read_progress
from stoke_train.runs.folder import Run
from stoke_train.runs.provenance import cut_short_in_words
from stoke_train.runtime.process_group import is_leader
from stoke_train.runtime.stopping import Stopped


def _resuming_one(run: Run, experiment: Experiment, without: Collection[str] = ()) -> str:
    """Return the command that goes on with one run, which remembers its settings."""
    shards = experiment.variants[0].options["shards"] if experiment.is_one_run else run.shards().folder
    flags = flags_given({"config", "model", *flags_of(Execution)} - set(without))
    return command_line("stoke-train", "--shards", shards, "--out", run.folder, "--resume", *flags)


def _resuming(run: Run, experiment: Experiment, folder: Path, without: Collection[str] = ()) -> str:
    """Return the command that goes on with all that was asked for. Runs that have not started need every flag again."""
    if experiment.is_one_run:
        return _resuming_one(run, experiment, without)
    flags = flags_given(click.get_current_context().params.keys() - {"shards", "out", "resume", "overwrite", *without})
    return command_line("stoke-train", *flags_given(["shards"]), "--out", folder, "--resume", *flags)


def say_how_to_go_on(stop: Stopped, experiment: Experiment) -> None:
    if not is_leader():
        return
    run = Run(stop.run)
    step = read_progress(run).step
    log.info("%s The checkpoint is saved, after step %d of %d.", stop, step, run.planned_steps)
    if 0 < step < run.planned_steps:
        ranking = _resuming_one(run, experiment, without=("config", "max_steps", "max_minutes"))
        ranks_test = all(variant.options.get("test", True) for variant in experiment.variants)
        test = "" if ranks_test or "--no-test" in ranking else " --no-test"
        log.info("To rank with what it has learnt so far%s: %s%s --max-steps %d", _launcher(), ranking, test, step)
    log.info("Next%s: %s", _launcher(), _resuming(run, experiment, stop.folder))


def _launcher() -> str:
    return ", under the same torchrun" if "TORCHELASTIC_RUN_ID" in os.environ else ""


def say_if_cut_short(run: Run, experiment: Experiment, folder: Path) -> None:
    words = cut_short_in_words(run)
    if not words:
        return
    # Only a flag can lift the max_steps of a --config.
    lifted = f" --max-steps {run.planned_steps}" if flags_given(["config"]) else ""
    log.info("%s", words)
    log.info("To go on%s: %s%s", _launcher(), _resuming(run, experiment, folder, ["max_steps"]), lifted)


def say_what_does_better(run: Run, shards: str) -> None:
    """Name the next rung after the default run of a CPU: wider trees, and then the preset `fast`."""
    manifest = run.manifest
    settings = run.settings
    if settings.run.preset != "mini" or settings.own_model or manifest.tree.own_strategy or manifest.has_candidates:
        return
    if manifest.tree.strategy == "wide":
        fast = command_line("stoke-train", "--shards", shards, "--preset", "fast")
        log.info("On the ICEWS benchmarks, another model does better on these trees, and sooner: %s", fast)
        return
    wide = f"{Path(shards)}-wide"
    flags = ["--strategy", "wide", "--budget", "32", "--out", wide]  # the default budget only takes `mini` longer
    if manifest.dataset:
        build = command_line("stoke-prep", "build", "--dataset", manifest.dataset, *flags)
    else:
        build = f"Build as before, with {command_line(*flags)}"
    training = command_line("stoke-train", "--shards", wide)
    log.info("On the ICEWS benchmarks, the same model does better on wider trees:\n  %s\n  %s", build, training)
