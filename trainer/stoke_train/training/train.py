"""`train`. Its keywords are the settings that `config` declares."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, Protocol

from stoke_common.files import PathLike
from stoke_common.keywords import spelled_out
from stoke_train.config.settings import KEYWORDS, EverySetting
from stoke_train.own_model import ModelClass
from stoke_train.training.loop import Callback
from stoke_train.training.plan import make_plan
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
        model: A model of your own, in place of ours: a `torch.nn.Module` class, or its name as "package.module:Class".
    """
    plan = make_plan(shards, out, settings, resume=resume, overwrite=overwrite, model=model)
    return start_or_resume(plan, callback)
