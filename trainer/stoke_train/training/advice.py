"""What to tell someone about the choice of a preset, and about a run that will be long."""

import math
from typing import NamedTuple

from stoke_train.interface import Model

_LONG = 3 * 3600

WHY_DEFAULT = {
    "mini": "The preset is mini, since this runs on a CPU: it is the paper's method at a laptop's size.\n"
    "`--preset paper` trains the paper's BERT-base, which takes days to weeks without a GPU.",
    "paper": "The preset is paper, since this runs on a GPU: it is the paper's BERT-base.\n"
    "`--preset mini` trains the same method at a laptop's size.",
    "fast": "The preset is fast, as on any shards of forecasts or of intervals.",
}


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
