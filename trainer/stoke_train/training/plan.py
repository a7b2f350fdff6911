"""What a call of `train` is about to do, worked out from its arguments and from any run that it resumes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoke_common.console import log
from stoke_common.files import PathLike
from stoke_common.own_code import imported
from stoke_prep.shards import Shards, StokeError
from stoke_train.config.settings import Execution, Settings, split_options
from stoke_train.own_model import ModelClass
from stoke_train.runs.folder import CHECKPOINT, RECORD, Run
from stoke_train.runtime import cards
from stoke_train.runtime.hardware import Hardware, choose_device
from stoke_train.training import recipe
from stoke_train.training.advice import WHY_DEFAULT


@dataclass(frozen=True)
class Plan:
    shards: Shards
    settings: Settings
    execution: Execution
    hardware: Hardware
    user_class: ModelClass | None
    out: Path | None  # None for a new folder of our choosing
    overwrite: bool
    earlier: Run | None  # the run that it resumes
    has_default_preset: bool

    @property
    def has_checkpoint(self) -> bool:
        return self.earlier is not None and self.earlier.has(CHECKPOINT)


def make_plan(
    shards: PathLike,
    out: PathLike | None,
    options: Mapping[str, Any],
    *,
    resume: bool = False,
    overwrite: bool = False,
    model: ModelClass | str | None = None,
    settings: Settings | None = None,
) -> Plan:
    """A new run takes `settings`, or without them its preset's, changed by `options`. Nothing is written."""
    given, execution = split_options(options)
    if resume and (out is None or overwrite):
        raise StokeError("--resume needs --out with the run's folder, and does not go with --overwrite.")
    folder = None if out is None else Path(out)
    device = choose_device(execution.device)
    if execution.device == "auto" and (advice := cards.unseen_card()):
        log.warning("%s", advice)

    earlier = Run(folder) if resume and folder and (folder / RECORD).exists() else None
    has_default_preset = False
    if earlier:
        earlier.warn_of_later_settings()
        user_class = earlier.own_class(model)
        data = earlier.shards(shards)
        settings = recipe.confirm(given, earlier.settings, earlier.folder)
    else:
        user_class = None if model is None else imported("--model", model)
        data = Shards(shards)
    if not settings:
        settings = recipe.resolve(given, data.manifest, device.type != "cpu", user_class)
        has_default_preset = (
            "preset" not in given and settings.run.preset in WHY_DEFAULT and not settings.run.starts_from_folder
        )
    hardware = Hardware.on(device, settings.run.precision)
    return Plan(data, settings, execution, hardware, user_class, folder, overwrite, earlier, has_default_preset)
