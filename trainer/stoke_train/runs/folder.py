"""A run folder. It holds JSON, TOML, Parquet and safetensors alone, so opening one executes none of its content."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from stoke_common import VERSION
from stoke_common.console import log
from stoke_common.files import check_version, replacing, write_json
from stoke_common.own_code import given_again
from stoke_prep.shards import Catalog, Manifest, Shards, StokeError
from stoke_train.config.settings import FLAGS, EverySetting, Settings
from stoke_train.config.values import checked, flat
from stoke_train.runs.digests import row_digest, row_digests, unordered_digest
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
INHERITED = "inherited.safetensors"
LOCK = ".lock"


def create(folder: Path, settings: Settings, shards: Shards, source: str | None, inherited: dict[str, Any]) -> None:
    for name in shards.manifest.tables:
        with replacing(folder / name) as partial:
            shutil.copyfile(shards.folder / name, partial)
    shards.manifest.write(folder / DATASET)
    of_shards = {"shards": places_of(shards, folder), "rows": row_digests(shards)}
    write_json(folder / RECORD, new_record(settings, source, inherited) | of_shards)


def places_of(shards: Shards, run_folder: Path) -> list[str]:
    """Return the paths of the shards. The first survives a move of both folders, and the last a move of the run."""
    whole_path = shards.folder.resolve()
    if whole_path.anchor != run_folder.resolve().anchor:
        return [str(whole_path)]
    return [os.path.relpath(whole_path, run_folder.resolve()), str(whole_path)]


def new_record(settings: Settings, source: str | None, inherited: dict[str, Any]) -> dict[str, Any]:
    values = settings.values()
    return {
        "format_version": FORMAT_VERSION,
        "version": VERSION,
        "id": uuid.uuid4().hex,
        "source": source,
        "settings": {name: value for name, value in values.items() if name in FLAGS},
        "definition": {name: value for name, value in values.items() if name not in FLAGS},
        "inherited": inherited,
    }


class Trained(Catalog):
    """Weights in a folder, with their settings and their names: a run, or a model that was exported from one."""

    def __init__(self, folder: Path, record_name: str) -> None:
        path = folder / record_name
        self.name = str(folder)
        with reading(path):
            self.stored: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
            check_version(path, self.stored["format_version"], FORMAT_VERSION)
            _check_flags(path, self.stored["settings"])
        super().__init__(folder, DATASET)
        with reading(path):
            record = upgrade(self.stored, self.manifest)
            self._upgraded = record
            self.id = str(record["id"])
            values = record["settings"] | record["definition"]
            self.settings = Settings.from_values(values)
            if missing := self.settings.values().keys() - values.keys():
                raise ValueError(f"it lacks the setting {min(missing)}")
        self._unknown = sorted(values.keys() - flat(EverySetting()).keys())

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def warn_of_later_settings(self) -> None:
        """Warn of settings that only a later release knows.

        A release whose new setting changes what stored weights mean raises the format version instead.
        """
        if self._unknown:
            log.warning(
                "%s has settings from a later release, which this one passes over: %s. Upgrade stoke-tkg to use them.",
                self.name,
                ", ".join(self._unknown),
            )

    @property
    def own_code(self) -> dict[str, str]:
        """Return the flags that a command needs again, each with the name of the user's class or function."""
        names = {"--model": self.settings.own_model, "--strategy": self.manifest.tree.own_strategy}
        return {flag: name for flag, name in names.items() if name}

    @property
    def source(self) -> str | None:
        """Return a digest of the model's source. Where there is one, the weights have a signature too."""
        source: str | None = self._upgraded["source"]
        return source

    @property
    def inherited(self) -> dict[str, Any]:
        """Return what its record holds of an `Inheritance`."""
        inherited: dict[str, Any] = self._upgraded["inherited"]
        return inherited

    def own_class(self, given: Any, by_name: bool = False) -> Any:
        """Return the user's class, which they must give again; or None for one of our models."""
        return given_again("--model", given, self.settings.own_model, self.name, by_name or not self.source)

    def has_the_rows_of(self, catalog: Catalog) -> bool:
        """Return whether each table of a model has the same rows for both."""
        ours = self.manifest
        theirs = catalog.manifest
        has_same_sizes = (ours.tree, ours.time.steps) == (theirs.tree, theirs.time.steps)
        return has_same_sizes and (self.entities, self.relations) == (catalog.entities, catalog.relations)

    def differences(self, shards: Catalog, *keys: str) -> list[str]:
        """Return how the shards differ in these keys of the two manifests, and in the rules for candidates."""
        pairs = ((key, getattr(shards.manifest, key), getattr(self.manifest, key)) for key in keys)
        differences = [f"{key}: {here} here, {there} in the run" for key, here, there in pairs if here != there]
        if not differences and shards.manifest.candidates != self.manifest.candidates:
            return ["their candidates are chosen by the rules of another release"]
        return differences


class Run(Trained):
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        path = Path(folder)
        if not (path / RECORD).is_file():
            raise StokeError(f"{path} is not a run: it has no {RECORD}. Give the folder that stoke-train printed.")
        super().__init__(path, RECORD)
        with reading(path / RECORD):
            self._places = [(path / place).resolve() for place in self.stored["shards"]]
            self._row_digests = dict(self._upgraded["rows"])

    @property
    def implied(self) -> dict[str, Any]:
        """Return the flags that its `config.toml` lacks, with the values that repeat it."""
        values = self.settings.values()
        not_stored = (values.keys() & FLAGS.keys()) - self.stored["settings"].keys()
        return {name: values[name] for name in not_stored}

    @property
    def title(self) -> str:
        """Return what heads its figures. It names the model, so that one's are never taken for another's."""
        return f"{self.manifest.title}, {self.settings.title}"

    @property
    def steps_per_epoch(self) -> int:
        return self.settings.run.steps_per_epoch(self.manifest.rows("train"))

    @property
    def planned_steps(self) -> int:
        return self.steps_per_epoch * self.settings.run.epochs

    def results(self) -> dict[str, Any]:
        """Return the metrics of each split that was ranked."""
        path = self.folder / METRICS
        try:
            results = dict(json.loads(path.read_text(encoding="utf-8-sig")))
            for of_split in results.values():
                for figures in (of_split, *of_split.get("baselines", {}).values()):
                    _check_figures(figures)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise StokeError(
                f"{path} is damaged ({type(error).__name__}: {error}). Copy it again, or write it again with "
                "`stoke-train --resume`."
            ) from error
        return results

    def shards(self, folder: str | os.PathLike[str] | None = None) -> Shards:
        """Return the shards that this run was trained on, from `folder` or from where they were."""
        folder = folder or next((place for place in self._places if place.is_dir()), None)
        if folder is None:
            raise StokeError(f"The run's shards are no longer at {self._places[0]}. Give their folder with --shards.")
        shards = Shards(folder)
        if differences := self.how_shards_differ(shards):
            raise StokeError(
                f"{shards.folder} holds other shards than {self.folder} was trained on ({'; '.join(differences)}). "
                "Give those with --shards. To fine-tune on these, give the run to stoke-train as --start."
            )
        return shards

    def how_shards_differ(self, shards: Shards) -> list[str]:
        ours = self.manifest
        theirs = shards.manifest
        if differences := self.differences(shards, "tree", "num_entities", "num_relations", "time", "task", "horizon"):
            return differences
        if theirs.tables != ours.tables and not self._has_the_facts_of(shards):
            return ["the facts differ", *self.differences(shards, "dataset", "options")]
        if ours.tree.own_strategy and not all(self.has_the_same_rows(shards, split) for split in ours.shards):
            return [f"{ours.tree.own_strategy} chose other trees for them"]
        return []

    def has_the_same_rows(self, shards: Shards, split: str) -> bool:
        """Return whether a split holds the rows that this run had, in the same order. Their files' bytes may differ."""
        if shards.manifest.shards[split] == self.manifest.shards[split]:
            return True
        if split in self._row_digests:
            return bool(self._row_digests[split] == row_digest(shards, split))
        return self._was_built_alike(shards, split)

    def _was_built_alike(self, shards: Shards, split: str) -> bool:
        """Judge without a digest: our strategies make the same rows of the same facts, settings and seed."""

        def recipe(manifest: Manifest) -> list[object]:
            rows_of_files = [file.rows for file in manifest.shards[split]]
            settings = [manifest.tree, manifest.options.get("seed"), manifest.features, manifest.week]
            return [*settings, rows_of_files, manifest.statistics.get(split, {}).get("mean_length")]

        if self.manifest.tree.own_strategy or recipe(self.manifest) != recipe(shards.manifest):
            return False
        return np.array_equal(self.events().to_array(), shards.events().to_array())

    def _has_the_facts_of(self, shards: Shards) -> bool:
        """Return whether the shards have its facts, under the same ids and in any order."""
        has_same_ids = (shards.entities, shards.relations) == (self.entities, self.relations)
        return has_same_ids and unordered_digest(shards) == unordered_digest(self)


def _check_figures(figures: Mapping[str, Any]) -> None:
    optional = figures.keys() & {"sampled_from", "calibration_error"}
    for name in ("mrr", "hits@1", "hits@3", "hits@10", "queries", *optional):
        if not isinstance(figures[name], int | float):
            raise TypeError(f"its {name} is no number")


def _check_flags(record: Path, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if name in FLAGS and name != "preset":  # by now the preset is only a label
            try:
                checked(FLAGS[name], value)
            except StokeError as error:
                raise StokeError(
                    f"{record} is from a later release, or damaged: {error} Upgrade stoke-tkg, or copy the run again."
                ) from error


@contextmanager
def reading(record: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StokeError(f"{record} is damaged ({error}). Copy its folder again.") from error
