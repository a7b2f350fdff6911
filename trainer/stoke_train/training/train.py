"""`train` and `sweep`. Their keywords are the settings that `config` declares."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, Protocol

from stoke_common.files import PathLike
from stoke_common.keywords import spelled_out
from stoke_train.config.settings import KEYWORDS, EverySetting
from stoke_train.own_model import ModelClass
from stoke_train.training.experiments import carry_out, experiment_in
from stoke_train.training.loop import Callback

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
@spelled_out(KEYWORDS)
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


@spelled_out(KEYWORDS)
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
