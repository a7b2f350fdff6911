"""The weights that ship in the package. `python -m pretraining` makes them, from invented graphs alone."""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import Tensor

from stoke_prep.shards import Manifest, StokeError

FILE = Path(__file__).with_name("built_in.safetensors")
SETTINGS: dict[str, Any] = {"preset": "built-in", "head": "forecast", "layers": 0, "members": 2, "head_size": 64}


def weights(part: str) -> dict[str, Tensor]:
    """Of the "ranker" or of the network for "chances"."""
    with safe_open(FILE, "pt") as file:
        names = [name for name in file.keys() if name.startswith(f"{part}/")]  # noqa: SIM118 (it is no dict)
        return {name.removeprefix(f"{part}/"): file.get_tensor(name) for name in names}


def ranker(manifest: Manifest) -> dict[str, Tensor]:
    """The ranker's weights, if it can read this manifest's rows."""
    if manifest.horizon is None:
        raise StokeError("The built-in model forecasts. It needs shards from `stoke-prep build --task forecast`.")
    with safe_open(FILE, "pt") as file:
        definition = json.loads(file.metadata()["definition"])
    if any(getattr(manifest, key) != value for key, value in definition.items()):
        raise StokeError("These shards have the features of another release. Build them again, with --overwrite.")
    return weights("ranker")
