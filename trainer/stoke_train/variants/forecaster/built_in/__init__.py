"""The weights that ship in the package. `python -m pretraining` makes them, from invented graphs alone.

Each file is one edition, numbered from 1. A released file never changes, so that the shards of its release keep their
scores.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, Literal

from safetensors import safe_open

from stoke_common.files import sha256
from stoke_prep.shards import Manifest, StokeError

FOLDER = Path(__file__).parent
RANKER_SHAPE: dict[str, Any] = {"preset": "built-in", "head": "forecast", "layers": 0, "members": 2, "head_size": 64}


class Edition:
    """A file with two networks: the "ranker", which is a forecaster, and the one for the "chances" of whole facts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = sha256(path)[:12]
        with safe_open(path, "numpy") as file:
            recorded = json.loads(file.metadata()["definition"])
        self.chance_features: list[str] = recorded.pop("chance_features")
        # The keys `features`, `query_features` and `candidates` of the manifest that the ranker was trained on.
        self.definition: dict[str, Any] = recorded

    @property
    def ranker_inputs(self) -> dict[str, Any]:
        """Return the settings of a forecaster that starts from these weights."""
        return {
            "candidate_features": self.definition["features"],
            "query_features": self.definition["query_features"],
            "built_in_id": self.id,
        }

    def can_read(self, manifest: Manifest) -> bool:
        """Return whether such rows have the candidates that the ranker knows, and at least its features."""
        return (
            manifest.candidates == self.definition["candidates"]
            and set(self.definition["features"]) <= set(manifest.features)
            and set(self.definition["query_features"]) <= set(manifest.query_features)
        )

    def weights(self, network: str, framework: Literal["pt", "numpy"] = "pt") -> dict[str, Any]:
        with safe_open(self.path, framework) as file:
            names = [name for name in file.keys() if name.startswith(f"{network}/")]  # noqa: SIM118 (it is no dict)
            return {name.removeprefix(f"{network}/"): file.get_tensor(name) for name in names}


@cache
def editions() -> list[Edition]:
    """Return the editions, the oldest first."""
    paths = sorted(FOLDER.glob("[0-9]*.safetensors"), key=lambda path: int(path.stem))
    return list(map(Edition, paths))


def newest() -> Edition:
    return editions()[-1]


def newest_for(manifest: Manifest) -> Edition:
    if not manifest.visibility.sees_only_the_past:
        raise StokeError("The built-in model forecasts. It needs shards from `stoke-prep build --task forecast`.")
    for edition in reversed(editions()[: manifest.built_in_edition]):
        if edition.can_read(manifest):
            return edition
    raise StokeError(
        "No built-in model of this release can read these shards' candidates. Build them again with --overwrite, "
        "or train with --start random."
    )


def with_id(wanted: str | None) -> Edition:
    for edition in editions():
        if edition.id == wanted:
            return edition
    raise StokeError(f"The run starts from the built-in weights {wanted}, which this release lacks. Upgrade stoke-tkg.")
