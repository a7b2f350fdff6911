"""A run folder. It holds JSON, TOML, Parquet and safetensors alone, so opening one executes none of its content."""

import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stoke_common import VERSION
from stoke_common.console import log
from stoke_common.files import check_version, replacing, write_json
from stoke_prep.shards import Catalog, Shards, StokeError
from stoke_train.config.flags import checked, flat
from stoke_train.config.settings import FLAGS, EverySetting, Settings
from stoke_train.runs.digests import unordered_digest
from stoke_train.runs.upgrade import upgrade

FORMAT_VERSION = 1
RECORD = "run.json"  # written last: a folder without it is not a run
DATASET = "dataset.json"
BEST = "model.safetensors"
CHECKPOINT = "checkpoint.safetensors"
METRICS = "metrics.json"
RANKS = "test_ranks.parquet"
CONFIG = "config.toml"
LOG = "log.jsonl"
CURVES = "tensorboard"
VECTORS = ("entity_vectors.parquet", "relation_vectors.parquet")
LOCK = ".lock"


def create(folder: Path, settings: Settings, shards: Shards) -> None:
    for name in shards.manifest.tables:
        with replacing(folder / name) as partial:
            shutil.copyfile(shards.folder / name, partial)
    shards.manifest.write(folder / DATASET)
    # The first survives a move of both folders together, and the second a move of the run alone.
    places = [str(shards.folder.resolve())]
    if shards.folder.resolve().anchor == folder.resolve().anchor:
        places.insert(0, os.path.relpath(places[0], folder.resolve()))
    values = settings.values()
    record = {
        "format_version": FORMAT_VERSION,
        "version": VERSION,
        "id": uuid.uuid4().hex,
        "settings": {name: value for name, value in values.items() if name in FLAGS},
        "definition": {name: value for name, value in values.items() if name not in FLAGS},
        "shards": places,
    }
    write_json(folder / RECORD, record)


class Run(Catalog):
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        path = Path(folder)
        if not (path / RECORD).is_file():
            raise StokeError(f"{path} is not a run: it has no {RECORD}. Give the folder that stoke-train printed.")
        with _reading(path / RECORD):
            stored = json.loads((path / RECORD).read_text(encoding="utf-8"))
            check_version(path / RECORD, stored["format_version"], FORMAT_VERSION)
            _check_flags(path, stored["settings"])
            self._places = [(path / place).resolve() for place in stored["shards"]]
        super().__init__(path, DATASET)
        with _reading(path / RECORD):
            record = upgrade(stored, self.manifest)
            self.id, values = str(record["id"]), record["settings"] | record["definition"]
            self.settings = Settings.from_values(values)
            applying = self.settings.values()
            if missing := applying.keys() - values.keys():
                raise ValueError(f"it lacks the setting {min(missing)}")
        # The flags that its `config.toml` must be given in order to repeat it.
        self.implied = {name: applying[name] for name in (applying.keys() & FLAGS.keys()) - stored["settings"].keys()}
        self._unknown = sorted(values.keys() - flat(EverySetting()).keys())

    @property
    def title(self) -> str:
        """What heads its figures. It names the preset, so that one's are never taken for another's."""
        return f"{self.manifest.title}, preset {self.settings.run.preset}"

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.manifest.rows("train") / self.settings.run.batch_size)

    @property
    def planned_steps(self) -> int:
        return self.steps_per_epoch * self.settings.run.epochs

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def results(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / METRICS).read_text(encoding="utf-8")))

    def warn_of_later_settings(self) -> None:
        """A release whose new setting changes what stored weights mean raises the format version instead."""
        if self._unknown:
            log.warning(
                "%s has settings from a later release, which this one passes over: %s. Upgrade stoke-tkg to use them.",
                self.folder, ", ".join(self._unknown),
            )  # fmt: skip

    def shards(self, folder: str | os.PathLike[str] | None = None) -> Shards:
        """Shards with the facts and the trees that this run was trained on: in `folder`, or where they were."""
        folder = folder or next((place for place in self._places if place.is_dir()), None)
        if folder is None:
            raise StokeError(f"The run's shards are no longer at {self._places[-1]}. Give their folder with --shards.")
        shards = Shards(folder)
        ours, theirs = self.manifest, shards.manifest

        def differences(*keys: str) -> list[str]:
            pairs = ((key, getattr(theirs, key), getattr(ours, key)) for key in keys)
            return [f"{key}: {here} here, {there} in the run" for key, here, there in pairs if here != there]

        found = differences("tree", "num_entities", "num_relations", "time", "task", "horizon")
        if not found and differences("candidates"):
            found = ["their candidates are chosen by the rules of another release"]
        if not found and theirs.tables != ours.tables and not self._has_the_facts_of(shards):
            found = ["the facts differ", *differences("dataset", "options")]
        if found:
            raise StokeError(
                f"{shards.folder} holds other shards than {self.folder} was trained on ({'; '.join(found)}). "
                "Give those with --shards, or start a new run."
            )
        return shards

    def _has_the_facts_of(self, shards: Shards) -> bool:
        """Under the same ids, in any order."""
        has_same_ids = (shards.entities, shards.relations) == (self.entities, self.relations)
        return has_same_ids and unordered_digest(shards) == unordered_digest(self)


def _check_flags(folder: Path, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if name in FLAGS and name != "preset":  # by now the preset is only a label
            try:
                checked(FLAGS[name], value)
            except StokeError as error:
                raise StokeError(
                    f"{folder / RECORD} is from a later release, or damaged: {error} "
                    "Upgrade stoke-tkg, or copy the run again."
                ) from error


@contextmanager
def _reading(record: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StokeError(f"{record} is damaged ({error}). Copy the run again.") from error
