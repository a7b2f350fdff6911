"""`manifest.json`: what a shard folder holds."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from stoke_common.console import StokeError
from stoke_common.facts import SPLITS
from stoke_common.files import check_version, write_json
from stoke_common.task import Task, Visibility
from stoke_common.time_axis import TimeAxis
from stoke_prep.shards.upgrade import upgrade

FORMAT_VERSION = 3  # the newest that this release reads. A build writes the oldest that can hold its data.
BUILT_IN_EDITION = 3  # the number of the newest built-in weights, which new forecast shards record
MANIFEST = "manifest.json"
TASKS = tuple(task.value for task in Task)
TABLES = ("entities.parquet", "relations.parquet", "facts.parquet")
_TREE = "tree"
_CANDIDATES = "candidates"
_INTERVAL = "interval"
_LEAK_GAP = 0.15  # the least gap between two shares that is warned of
_LEAK_ERRORS = 4  # the same, in standard errors
_SHARD_PATH = re.compile(r"(train|valid|test)/[\w.-]+\.parquet")


def check_split(split: str) -> str:
    if split not in SPLITS:
        raise StokeError(f"There is no split {split!r}: choose from {', '.join(SPLITS)}.")
    return split


def keys_of_rows(candidates: Mapping[str, Any] | None, time: TimeAxis) -> dict[str, Any]:
    """Return the manifest's keys that say what a row holds. `candidates` has those that define any candidates."""
    if candidates is None:
        of_none: dict[str, Any] = {
            "features": [],
            "query_features": [],
            "candidates": {},
            "week": None,
            "built_in_edition": None,
        }
        return {"row_contents": [_TREE], **of_none}
    return {"row_contents": [_TREE, _CANDIDATES], **candidates, "week": time.week, "built_in_edition": BUILT_IN_EDITION}


def keys_of_interval_rows(candidates: Mapping[str, Any]) -> dict[str, Any]:
    """Return the manifest's keys that say what a row holds, where rows ask about whole intervals."""
    return {"row_contents": [_TREE, _CANDIDATES, _INTERVAL], **candidates, "week": None, "built_in_edition": None}


@dataclass(frozen=True)
class TreeSettings:
    """These say how trees are chosen.

    `window` (m) and `facts_per_step` (n) belong to `rff` and `aff`; `budget` to `wide` and to a user's own.
    """

    strategy: str
    window: int | None = None
    facts_per_step: int | None = None
    budget: int | None = None

    @property
    def own_strategy(self) -> str | None:
        """Return the name of the user's function that chose the trees, if one did."""
        return self.strategy if ":" in self.strategy else None

    def most_layers(self, steps: int) -> int:
        """Return the most layers in a tree over facts that span `steps`. The query may lie outside them."""
        if self.window is None:
            return min(steps, self.budget or 0) + 1
        return min(steps, 2 * self.window) + 1

    def longest(self, steps: int) -> int:
        """Return the most tokens in such a tree."""
        layers = self.most_layers(steps)
        branches = (self.budget or 0) + 1 if self.facts_per_step is None else layers * self.facts_per_step
        return layers + 2 * branches + 2

    def __str__(self) -> str:
        if self.budget is not None:
            return f"{self.strategy}, budget {self.budget}"
        return f"{self.strategy}, window {self.window}, {self.facts_per_step} facts per step"


@dataclass(frozen=True)
class ShardFile:
    path: str
    rows: int
    sha256: str


def unstored_splits(**rows_of_split: int) -> dict[str, list[ShardFile]]:
    """Return a manifest's `shards` for so many rows, which are in no file."""
    return {split: [ShardFile("", rows_of_split[split], "")] if split in rows_of_split else [] for split in SPLITS}


@dataclass(frozen=True)
class Manifest:
    """The keys of `manifest.json`, which docs/format.md describes."""

    dataset: str | None
    num_entities: int
    num_relations: int
    tree: TreeSettings
    time: TimeAxis
    inputs: dict[str, str]
    shards: dict[str, list[ShardFile]]
    tables: dict[str, str]
    options: dict[str, Any]
    statistics: dict[str, dict[str, float]]
    synthetic: bool
    format_version: int
    task: str  # plain text, which equals its `Task`
    horizon: int | None  # None in completion
    row_contents: list[str]  # what a row holds beside its query: "tree", and perhaps "candidates" and "interval"
    # These three are empty where rows have no candidates.
    features: list[str]
    query_features: list[str]
    candidates: dict[str, float]  # the rules by which they are chosen
    # The steps in a week, as the features count them: 0 for no week, and None for 7 on the data's grid.
    week: int | None
    # The built-in weights that score a forecast are no newer than these, so that stored shards keep their scores.
    built_in_edition: int | None
    # A digest of what a user's own strategy chooses on an invented graph, where one could be taken.
    strategy_signature: str | None = None
    headers: dict[str, str] = field(default_factory=dict)  # of the input's columns, by role, where it had any
    extends: list[str] = field(default_factory=list)  # the `train_digest` of each folder whose splits it has kept

    @property
    def visibility(self) -> Visibility:
        return Visibility(Task(self.task), self.horizon or 0)

    @property
    def has_candidates(self) -> bool:
        return _CANDIDATES in self.row_contents

    @property
    def has_intervals(self) -> bool:
        """Return whether its facts and its queries have ends."""
        return _INTERVAL in self.row_contents

    @property
    def reading_options(self) -> dict[str, Any]:
        """Return its `options`, with what its input settled without a flag."""
        return self.options | {"intervals": "whole"} if self.has_intervals else self.options

    @property
    def title(self) -> str:
        name = self.dataset or "own data"
        if self.synthetic:
            name += " (synthetic)"
        return f"{name}, forecast {self.horizon} ahead" if self.horizon else name

    @property
    def sign_of_a_leak(self) -> str | None:
        """Return a warning, if the train trees hold their answer far more often than those of valid."""
        of_train = self.statistics.get("train", {}).get("answer_in_tree")
        of_valid = self.statistics.get("valid", {}).get("answer_in_tree")
        if of_train is None or of_valid is None:
            return None
        # The two queries of a fact tend to agree, so they count as one.
        error = math.sqrt(sum(of_train * (1 - of_train) / (self.rows(split) / 2) for split in ("train", "valid")))
        if of_train - of_valid <= max(_LEAK_GAP, _LEAK_ERRORS * error):
            return None
        cause = "Valid's facts may be unlike train's, as after a split by time."
        if self.tree.own_strategy:
            cause = (
                f"If {self.tree.own_strategy} reads facts other than through `facts` and `graph.facts_of`, it sees "
                "each train query's own answer."
            )
        return (
            f"The answer is in {of_train:.0%} of the train trees, but in only {of_valid:.0%} of valid's. So a model "
            f"learns to trust its tree more than it should. {cause}"
        )

    def rows(self, split: str) -> int:
        """Return how many rows `split` has: "train", "valid" or "test"."""
        return sum(file.rows for file in self.shards[check_split(split)])

    def checksums(self) -> dict[str, str]:
        """Return the SHA-256 of every data file, by its path in the folder."""
        return self.tables | {file.path: file.sha256 for files in self.shards.values() for file in files}

    def write(self, path: Path) -> None:
        write_json(path, asdict(self))

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            raw = json.loads(path.read_text(encoding="utf-8"))
            check_version(path, raw["format_version"], FORMAT_VERSION)
            raw = upgrade(raw)
            raw["tree"] = _record(TreeSettings, raw["tree"])
            raw["time"] = _record(TimeAxis, raw["time"])
            raw["shards"] = {split: [_record(ShardFile, file) for file in raw["shards"][split]] for split in SPLITS}
            manifest: Manifest = _record(cls, raw)
            if manifest.task not in TASKS:
                raise StokeError(
                    f"{path} is for the task {manifest.task!r}, which this release lacks. Upgrade stoke-tkg."
                )
            if manifest.visibility.sees_only_the_past != (manifest.horizon is not None and manifest.horizon > 0):
                raise ValueError(f"the task {manifest.task} has the horizon {manifest.horizon}")
            manifest.time.label(manifest.time.steps - 1)  # raises where the origin or the unit is none
            for name in manifest.checksums():
                if name not in TABLES and not _SHARD_PATH.fullmatch(name):
                    raise ValueError(f"{name!r} is not a path of a shard folder")
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            raise StokeError(
                f"{path} is damaged or is not a stoke manifest ({type(error).__name__}: {error}). "
                "Copy it again, or build into a new folder."
            ) from error
        return manifest


def _record(kind: Any, raw: dict[str, Any]) -> Any:
    """Make a record from its keys.

    Later releases may add keys within a format version, so unknown ones are passed over.
    """
    return kind(**{key: value for key, value in raw.items() if key in kind.__dataclass_fields__})
