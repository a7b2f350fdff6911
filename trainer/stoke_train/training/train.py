"""`train` and `sweep`. All runs of an experiment are planned first, so that a mistake costs no hours."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ParamSpec, Protocol

from stoke_common.console import log
from stoke_common.files import PathLike
from stoke_common.own_code import imported
from stoke_prep.shards import Shards, StokeError
from stoke_train.config.experiment import SHARDS_FOLDER, Experiment, Variant, read_experiment
from stoke_train.config.settings import EverySetting, RunSettings, Settings, split_options, with_settings
from stoke_train.own_model import ModelClass
from stoke_train.runs import preparing
from stoke_train.runs.folder import CONFIG, METRICS, RECORD, Run
from stoke_train.runtime.hardware import choose_device
from stoke_train.runtime.process_group import is_leader
from stoke_train.runtime.stopping import Stopped
from stoke_train.training import recipe
from stoke_train.training.loop import Callback
from stoke_train.training.plan import Plan, make_plan
from stoke_train.training.running import start_or_resume

_Settings = ParamSpec("_Settings")


class _Train(Protocol[_Settings]):
    def __call__(
        self,
        shards: PathLike,
        out: PathLike | None = None,
        resume: bool = False,
        overwrite: bool = False,
        callback: Callback | None = None,
        model: ModelClass | str | None = None,
        model_args: Mapping[str, Any] | None = None,
        seeds: Iterable[int] | None = None,
        *_: _Settings.args,
        **settings: _Settings.kwargs,
    ) -> Path: ...


def _typed_by(_: Callable[_Settings, object]) -> Callable[[Any], _Train[_Settings]]:
    """Tell type checkers that `**settings` are the fields of this class."""
    return lambda function: function


@_typed_by(EverySetting)
@with_settings
def train(
    shards: PathLike,
    out: PathLike | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    callback: Callback | None = None,
    model: ModelClass | str | None = None,
    model_args: Mapping[str, Any] | None = None,
    seeds: Iterable[int] | None = None,
    **settings: Any,
) -> Path:
    """Train on shards, rank valid and test with the best weights, and return the run's folder. This is `stoke-train`.

    A setting that is not given is left to the preset or, in a run that resumes, to the run.

    Args:
        shards: A folder from `stoke_prep.build`.
        out: The run's folder. By default a new one under artifacts/runs.
        resume: Go on from the checkpoint in `out`, or start if there is none.
        overwrite: Replace the run in `out`.
        callback: Gets each validation's metrics, with `epoch`, `step` and `best`. A true result ends training.
        model: A subclass of `SToKE`, or any `torch.nn.Module` class; or its name as "package.module:Class".
        model_args: Plain values for the keywords of that class's constructor.
        seeds: Train a run for each, in folders seed-0, seed-1, ... of `out`, and return that.
    """
    given = _given(
        settings, shards=shards, out=out, resume=resume, overwrite=overwrite, model_args=model_args, seeds=seeds
    )
    folder, _ = carry_out(experiment_in(None, given), model, callback)
    return folder


@with_settings
def sweep(
    config: PathLike,
    out: PathLike | None = None,
    *,
    shards: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    callback: Callback | None = None,
    model: ModelClass | str | None = None,
    model_args: Mapping[str, Any] | None = None,
    seeds: Iterable[int] | None = None,
    **settings: Any,
) -> Path:
    """Train every run that a config describes, and return their folder for `compare`. This is `stoke-train --config`.

    Whatever is given here wins over the file, for all of its runs.

    Args:
        config: A TOML file, with one run, a list of runs or a grid.
        out: The folder for the runs. By default a new one under artifacts/runs.
        shards: A folder from `stoke_prep.build`, where the file has no `[build]`.
        resume: Go on with the runs in `out`, and start those that are not there.
        overwrite: Replace the runs in `out`.
        callback: As in `train`, for each run.
        model: As in `train`.
        model_args: As in `train`.
        seeds: The seeds of each variant.
    """
    given = _given(
        settings, shards=shards, out=out, resume=resume, overwrite=overwrite, model_args=model_args, seeds=seeds
    )
    folder, _ = carry_out(experiment_in(Path(config), given), model, callback)
    return folder


def _given(settings: Mapping[str, Any], **others: Any) -> dict[str, Any]:
    """Return the keywords that were given a value."""
    given = {name: value for name, value in others.items() if value is not False}
    return {name: value for name, value in {**settings, **given}.items() if value is not None}


def experiment_in(config: Path | None, given: Mapping[str, Any]) -> Experiment:
    """Read a config. A run's own repeats that run, even if its preset has since gained settings."""
    run = Run(config.parent) if config and config.name == CONFIG and (config.parent / RECORD).exists() else None
    experiment = read_experiment(config, given, implied=run.implied if run else {})
    for variant in experiment.variants:
        if not (variant.build or "shards" in variant.options):
            raise StokeError("Missing option '--shards'. A config can give `shards`, or a [build], in its place.")
        if run and not variant.build:
            _warn_unless_a_repeat(run, Shards(variant.options["shards"]))
    return experiment


def _warn_unless_a_repeat(run: Run, shards: Shards) -> None:
    """Warn if the shards are not those of the run.

    A run's own config names its shards by their path, and they may have been built again since.
    """
    differences = run.how_shards_differ(shards)
    if not differences and not run.has_the_same_rows(shards, "train"):
        differences = ["the train rows differ, or their order"]
    if differences:
        what = f"{shards.folder} holds other shards than it was trained on ({'; '.join(differences)})"
        log.warning("This is no repeat of %s: %s.", run.folder, what)


def carry_out(
    experiment: Experiment, model: ModelClass | str | None = None, callback: Callback | None = None
) -> tuple[Path, list[Path]]:
    """Train every run, and return the experiment's folder and theirs. For one plain run, the two are the same."""
    if experiment.is_one_run:
        options = dict(experiment.variants[0].options)
        shards = options.pop("shards")
        plan = make_plan(
            shards, experiment.out, options, model=model, resume=experiment.resume, overwrite=experiment.overwrite
        )
        folder = start_or_resume(plan, callback)
        return folder, [folder]
    parent = _folder_of(experiment, model)
    plans = [plan for variant in experiment.variants for plan in _plans(experiment, variant, parent, model)]
    if is_leader():
        preparing.list_variants(parent, [variant.name for variant in experiment.variants])
    return parent, _train_in_turn(plans, parent, callback)


def _folder_of(experiment: Experiment, model: ModelClass | str | None) -> Path:
    if experiment.out is not None:
        preparing.check_holds_no_run(Path(experiment.out))
        return Path(experiment.out)
    if experiment.resume or _is_one_of_several():
        raise StokeError("Several runs, as of --seeds, need --out to resume and under torchrun.")
    first = experiment.variants[0]
    if first.name or first.build:
        return preparing.new_folder("experiment")
    shards = Shards(first.options["shards"])
    on_gpu = choose_device(first.options.get("device", "auto")).type != "cpu"
    user_class = None if model is None else imported("--model", model)
    preset = first.options.get("preset") or recipe.preset_for(shards.manifest, on_gpu, user_class)
    return preparing.new_folder(shards.folder.resolve().name, preset)


def _is_one_of_several() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def _plans(experiment: Experiment, variant: Variant, parent: Path, model: ModelClass | str | None) -> list[Plan]:
    options = dict(variant.options)
    split_options({name: value for name, value in options.items() if name != "shards"})  # a mistake needs no build
    shards = _built(variant.build, parent, experiment.overwrite) if variant.build else options.pop("shards")
    seeds = experiment.seeds or [options.pop("seed", RunSettings.seed)]
    folders = [preparing.run_folder(parent, variant.name, seed) for seed in seeds]
    shared = _settings_so_far(parent / variant.name, folders, shards, options, model) if experiment.resume else None
    plans = []
    for seed, folder in zip(seeds, folders, strict=True):
        plan = make_plan(
            shards,
            folder,
            options | {"seed": seed},
            resume=experiment.resume,
            overwrite=experiment.overwrite,
            model=model,
            settings=None if shared is None else replace(shared, run=replace(shared.run, seed=seed)),
        )
        if not plan.earlier:
            preparing.check_free(folder, plan.shards, experiment.overwrite)
        plans.append(plan)
    return plans


def _built(options: dict[str, Any], parent: Path, overwrite: bool) -> Path:
    """Build a variant's shards, unless they are there. Variants with the same options share them."""
    build = resolve_name("stoke_prep:build")  # by name, since only such a config needs Polars and Numba
    if unknown := sorted(options.keys() - signature(build).parameters.keys()):
        raise StokeError(
            f"[build] has no setting {unknown[0]!r}. Its keys are the flags in stoke-prep build --help-all."
        )
    digest = hashlib.sha256(json.dumps(options, sort_keys=True, default=str).encode()).hexdigest()
    folder = parent / SHARDS_FOLDER / digest[:12]
    try:
        build(**options, out=folder)
    except StokeError:
        if not overwrite or _is_one_of_several():
            raise
        build(**options, out=folder, overwrite=True)  # the input has changed
    return folder


def _settings_so_far(
    parent: Path, folders: list[Path], shards: Any, options: Mapping[str, Any], model: ModelClass | str | None
) -> Settings | None:
    """Return the settings that a new seed must share with the runs in `parent`, if there are both."""
    existing = preparing.runs_of_seeds(parent)
    if not existing or set(folders) <= set(existing):
        return None
    first, *others = (Run(folder) for folder in existing)
    for other in others:
        if replace(other.settings, run=replace(other.settings.run, seed=first.settings.run.seed)) != first.settings:
            raise StokeError(
                f"{first.folder} and {other.folder} have different settings, so a new seed cannot be like both. "
                "Move one away, or give the new seeds another --out."
            )
    first.own_class(model, by_name=True)
    first.shards(shards)  # refuses other data
    given, _ = split_options(options)
    return recipe.confirm(given, first.settings, first.folder)


def _train_in_turn(plans: list[Plan], parent: Path, callback: Callback | None) -> list[Path]:
    """Train each plan. --max-minutes is for all runs together, and `Stopped` names the folder that holds them."""
    minutes_used = 0.0
    folders = []
    for plan in plans:
        # Ranking a finished run again does not count, or it could use up the time of every call.
        is_finished = plan.earlier is not None and plan.earlier.has(METRICS)
        limit = plan.execution.max_minutes
        left = None if limit is None or is_finished else max(0.0, limit - minutes_used)
        execution = replace(plan.execution, max_minutes=left)
        start = time.monotonic()
        try:
            folders.append(start_or_resume(replace(plan, execution=execution), callback))
        except Stopped as stop:
            raise Stopped(parent, stop.signal, stop.run) from None
        if not is_finished:
            minutes_used += (time.monotonic() - start) / 60
    return folders
