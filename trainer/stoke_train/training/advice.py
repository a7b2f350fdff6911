"""What to tell someone whose run will be long."""

import math
from typing import NamedTuple

from stoke_common.task import Task
from stoke_train.models.interface import Model

_LONG = 3 * 3600


class Advice(NamedTuple):
    text: str
    past_seconds: float = _LONG  # it is given if the run will take longer
    steps: float = math.inf  # the pace is judged after this many, or after ten seconds


def advice_for(model: Model) -> Advice:
    preset = model.settings.run.preset
    if preset == "fast":
        return Advice("Fewer --epochs or --members make it shorter.")
    wide = ", on shards built with `--strategy wide`," if model.manifest.task == Task.COMPLETE else ""
    fast = f"`--preset fast`{wide} takes minutes and is more accurate."
    if preset != "paper":
        return Advice(fast)
    text = f"`--preset mini` is the same method at a laptop's size. {fast}"
    return Advice(text, 0, 2) if model.hardware.on_host else Advice(text)
