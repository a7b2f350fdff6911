"""`compare`: runs side by side, in a row for each group that differs by seed alone."""

import os
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stoke_prep.inputs.files import several
from stoke_prep.shards import StokeError
from stoke_train.comparison.bootstrap import Doubles, clusters, intervals
from stoke_train.comparison.entries import Entry, read_entries
from stoke_train.evaluation.baselines import baseline_ranks
from stoke_train.evaluation.filters import Filter
from stoke_train.evaluation.ranking import METRICS, per_query


class Comparison(NamedTuple):
    frame: pl.DataFrame
    settings: list[str]  # the columns that are settings
    title: str


def compare(runs: Any, **flags: Any) -> pl.DataFrame:
    """`runs` are run folders, folders of `--seeds`, or files of ranks. `flags` are those of `stoke-compare`."""
    return comparison(runs, **flags).frame


def comparison(
    runs: Any,
    *,
    split: str | None = None,
    filter: str | None = None,
    baselines: bool = False,
    eval_limit: int | None = None,
    device: str = "auto",
) -> Comparison:
    if not (paths := [Path(path) for path in several(runs)]):
        raise StokeError("Give at least one run.")
    entries = read_entries(paths, split, filter, eval_limit, device)
    groups, protocol = _grouped(entries), entries[0].protocol
    names, settings = [_name(group) for group in groups], [group[0].settings for group in groups]
    ranks = [np.stack([entry.ranks["rank"].to_numpy() for entry in group]) for group in groups]
    queries = np.stack([entries[0].ranks[name].to_numpy() for name in ("subject", "relation", "answer", "time")], 1)
    run = next((entry.run for entry in entries if entry.run), None)
    if baselines:
        if run is None:
            raise StokeError("--baselines needs the facts, so give a run too.")
        for name, found in baseline_ranks(run, queries, Filter(run, protocol["filter"])).items():
            names, settings, ranks = [*names, f"{name}, untrained"], [*settings, {}], [*ranks, found[None]]
    differing = _differing([own for own in settings if own])
    described = {name: [None if own.get(name) is None else str(own[name]) for own in settings] for name in differing}
    frame = pl.DataFrame({"run": names, **described, "seeds": [len(own) for own in ranks]})
    figures = _figures([np.stack(list(per_query(own).values()), 1) for own in ranks], queries)
    data = f"{run.manifest.title}, " if run else ""
    title = f"{data}{protocol['split']}, {len(queries):,} queries, filter {protocol['filter']}"
    return Comparison(frame.hstack(figures), differing, title)


def _grouped(entries: list[Entry]) -> list[list[Entry]]:
    """A second run with the same settings and the same seed is no further sample, and gets a row of its own."""
    groups: dict[object, list[Entry]] = {}
    seen: Counter[object] = Counter()
    for entry in entries:
        alike = (frozenset(entry.settings.items()), entry.run.settings.run.seed) if entry.run else (entry.path, 0)
        seen[alike] += 1
        groups.setdefault((alike[0], seen[alike]), []).append(entry)
    return list(groups.values())


def _name(group: list[Entry]) -> str:
    paths = [entry.path for entry in group]
    if len(paths) > 1 and {(path.parent, path.name[:5]) for path in paths} == {(paths[0].parent, "seed-")}:
        return os.fspath(paths[0].parent)
    return os.fspath(paths[0]) + f" and {len(paths) - 1} more" * (len(paths) > 1)


def _differing(settings: list[dict[str, Any]]) -> list[str]:
    """Among the runs that have them. What one family of model alone has is no difference of its own."""
    names = dict.fromkeys(name for own in settings for name in own)
    return [name for name in names if len({own[name] for own in settings if name in own}) > 1]


def _figures(groups: list[Doubles], queries: Any) -> pl.DataFrame:
    """A group is [seeds, metrics, queries]."""
    ends = intervals(groups, clusters(*queries.T[[0, 2, 3]]))
    by_seed, rows = [group.mean(2) for group in groups], []
    for index, own in enumerate(by_seed):
        row: dict[str, float | None] = {}
        for m, metric in enumerate(METRICS):
            gap = [own[:, m].mean() - by_seed[0][:, m].mean(), *ends[index, m]] if index else [None] * 3
            figures = [own[:, m].mean(), own[:, m].std(ddof=1) if len(own) > 1 else None, *gap]
            row |= dict(zip((metric + end for end in ("", "_sd", "_diff", "_low", "_high")), figures, strict=True))
        rows.append(row)
    return pl.DataFrame(rows, dict.fromkeys(rows[0], pl.Float64))
