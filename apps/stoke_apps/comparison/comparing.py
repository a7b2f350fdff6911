"""`compare`: runs side by side, in a row for each group that differs by seed alone."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stoke_apps.comparison.bootstrap import clusters, intervals
from stoke_apps.comparison.entries import Entry, read_entries
from stoke_common.arrays import Doubles
from stoke_common.console import log
from stoke_common.facts import Queries
from stoke_common.files import PathLike
from stoke_common.own_code import imported
from stoke_prep.shards import StokeError
from stoke_read.sources import several
from stoke_train.evaluation.baselines import baselines_of
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.evaluation.rank_files import queries_of
from stoke_train.evaluation.ranking import METRICS, per_query
from stoke_train.own_model import ModelClass


def compare(
    runs: PathLike | Iterable[PathLike],
    *,
    split: str | None = None,
    filter: str | None = None,
    baselines: bool = False,
    eval_limit: int | None = None,
    device: str = "auto",
    model: ModelClass | str | Iterable[ModelClass | str] = (),
) -> pl.DataFrame:
    """Runs in one table, as the CSV of `stoke-compare`: a row for each group that differs by seed alone.

    Args:
        runs: Run folders, folders of `--seeds`, or files of ranks. Each row has its gap to the first.
        split: "valid" or "test". By default "test", or what the files of ranks hold.
        filter: "time", "static" or "raw". By default "time", or what the files of ranks hold.
        baselines: Add a row for each untrained baseline.
        eval_limit: Rank a seeded sample of so many queries.
        device: Where a run is ranked, if it has not kept its ranks: "auto", "cpu", "cuda" or "mps".
        model: The classes of your own models, or their names. Only a run that must be ranked again needs its class.
    """
    if not (paths := [Path(path) for path in several(runs)]):
        raise StokeError("Give at least one run.")
    entries = read_entries(
        paths, split, filter, eval_limit, device, [imported("--model", own) for own in several(model)]
    )
    groups, setup = _grouped(entries), entries[0].setup
    names, settings = [_name(group) for group in groups], [group[0].settings for group in groups]
    ranks = [np.stack([entry.ranks["rank"].to_numpy() for entry in group]) for group in groups]
    with_run = next((entry for entry in entries if entry.run), None)
    run = with_run.run if with_run else None
    if baselines:
        if with_run is None or run is None:
            raise StokeError("--baselines needs the facts, so give a run too.")
        untrained = baselines_of(run, RankingProtocol.of_all(run, setup.filter))
        for name, found in untrained.ranks(queries_of(with_run.ranks)).items():
            names.append(f"{name}, untrained")
            settings.append({})
            ranks.append(found[None])
    queries = queries_of(entries[0].ranks)
    differing = _differing([own for own in settings if own])
    if run and "preset" not in differing and not all(entry.run for entry in entries):
        differing.insert(0, "preset")  # in the title, it would seem to be that of the files of ranks too
    described = {name: [None if own.get(name) is None else str(own[name]) for own in settings] for name in differing}
    frame = pl.DataFrame({"run": names, **described, "seeds": [len(own) for own in ranks]})
    figures = _figures([np.stack(list(per_query(own).values()), 1) for own in ranks], queries)
    data = f"{run.title if 'preset' not in differing else run.manifest.title}, " if run else ""
    log.info("%s%s, %s queries, filter %s", data, setup.split, f"{len(queries):,}", setup.filter)
    return frame.hstack(figures)


def _grouped(entries: list[Entry]) -> list[list[Entry]]:
    """A second run with the same settings and the same seed is no further sample, and gets a row of its own."""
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


def _differing(settings: list[dict[str, Any]]) -> list[str]:
    """Among the runs that have them. What one family of model alone has is no difference of its own."""
    names = dict.fromkeys(name for own in settings for name in own)
    return [name for name in names if len({own[name] for own in settings if name in own}) > 1]


def _figures(groups: list[Doubles], queries: Queries) -> pl.DataFrame:
    """A group is [seeds, metrics, queries]."""
    ends, rows = intervals(groups, clusters(queries)), []
    means = [group.mean(axis=2) for group in groups]
    for number, by_seed in enumerate(means):
        row: dict[str, float | None] = {}
        for column, metric in enumerate(METRICS):
            of_seeds, (low, high) = by_seed[:, column], ends[number, column]
            row[metric] = of_seeds.mean()
            row[f"{metric}_sd"] = of_seeds.std(ddof=1) if len(of_seeds) > 1 else None
            gap = {"diff": of_seeds.mean() - means[0][:, column].mean(), "low": low, "high": high}
            row |= {f"{metric}_{name}": value if number > 0 else None for name, value in gap.items()}
        rows.append(row)
    return pl.DataFrame(rows, dict.fromkeys(rows[0], pl.Float64))
