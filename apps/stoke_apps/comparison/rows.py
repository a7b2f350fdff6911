"""The rows of a comparison: one for each group of runs that differ by seed alone, and one for each baseline."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stoke_apps.comparison.entries import Entry
from stoke_common.arrays import Doubles
from stoke_train.evaluation.baselines import baselines_of
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.evaluation.rank_files import queries_of
from stoke_train.runs.folder import Run


@dataclass(frozen=True)
class Row:
    name: str
    ranks: Doubles  # [seeds, queries]
    settings: dict[str, Any] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    caveat: str | None = None  # why its figures may be too good

    def marked(self, label: str) -> str:
        return f"{label} ({self.caveat})".lstrip() if self.caveat else label


def rows_of(entries: list[Entry]) -> list[Row]:
    rows = []
    for group in _grouped(entries):
        ranks = np.stack([entry.ranks["rank"].to_numpy() for entry in group])
        runs = [entry.run for entry in group if entry.run]
        rows.append(Row(_name(group), ranks, group[0].settings, runs, _caveat(group)))
    return rows


def _caveat(group: list[Entry]) -> str | None:
    if any("overlap_kept" in entry.notes for entry in group):
        return "overlap kept"
    return "unchecked" if any("unchecked" in entry.notes for entry in group) else None


def baseline_rows(run: Run, entry: Entry) -> list[Row]:
    """Rank the queries of the run's entry by each baseline."""
    untrained = baselines_of(run, RankingProtocol.of_all(run, entry.setup.filter))
    return [Row(f"{name}, untrained", ranks[None]) for name, ranks in untrained.ranks(queries_of(entry.ranks)).items()]


def setting_names(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.settings))


def differing_settings(rows: Sequence[Row]) -> list[str]:
    """Return the settings that differ among the rows that have them.

    What one family of model alone has is no difference of its own. But a --model-arg that only some have is one.
    """

    def values(name: str) -> set[Any]:
        owner = "class_name" if name.startswith("model_args.") else name
        return {row.settings.get(name) for row in rows if owner in row.settings}

    return [name for name in setting_names(rows) if len(values(name)) > 1]


def _grouped(entries: list[Entry]) -> list[list[Entry]]:
    """Group the entries that differ by seed alone.

    A second run with the same settings and the same seed is no further sample, and gets a row of its own.
    """
    groups: dict[object, list[Entry]] = {}
    times_seen: Counter[object] = Counter()
    for entry in entries:
        experiment = frozenset(entry.settings.items()) if entry.run else entry.path
        seed = entry.run.settings.run.seed if entry.run else None
        times_seen[experiment, seed] += 1
        groups.setdefault((experiment, times_seen[experiment, seed]), []).append(entry)
    return list(groups.values())


def _name(group: list[Entry]) -> str:
    paths = [entry.path for entry in group]
    if len(paths) == 1:
        return os.fspath(paths[0])
    if all(path.parent == paths[0].parent and path.name.startswith("seed-") for path in paths):
        return os.fspath(paths[0].parent)
    return f"{paths[0]} and {len(paths) - 1} more"
