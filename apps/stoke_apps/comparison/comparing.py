"""`compare`: runs side by side, in a row for each group that differs by seed alone."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from stoke_apps.comparison.bootstrap import clusters, intervals
from stoke_apps.comparison.entries import read_entries
from stoke_apps.comparison.groups import groups_of
from stoke_apps.comparison.rows import Row, baseline_rows, differing_settings, rows_of, setting_names
from stoke_common.arrays import Bools, Doubles
from stoke_common.console import log
from stoke_common.facts import Queries
from stoke_common.files import PathLike
from stoke_common.own_code import imported
from stoke_common.values import one_of
from stoke_prep.shards import StokeError
from stoke_read.sources import several
from stoke_train.evaluation.rank_files import queries_of
from stoke_train.evaluation.ranking import METRICS, per_query
from stoke_train.own_model import ModelClass
from stoke_train.runs.outputs import FIGURE, check_output


def compare(
    runs: PathLike | Iterable[PathLike],
    *,
    split: str | None = None,
    filter: str | None = None,
    baselines: bool = False,
    eval_limit: int | None = None,
    device: str = "auto",
    model: ModelClass | str | Iterable[ModelClass | str] = (),
    columns: str | Iterable[str] | None = None,
    by: str | None = None,
    plot: PathLike | None = None,
    against: str | None = None,
    curves: PathLike | None = None,
    measure: str = "mrr",
) -> pl.DataFrame:
    """Runs in one table, as the CSV of `stoke-compare`: a row for each group that differs by seed alone.

    Args:
        runs: Run folders, folders of `--seeds` or of a sweep, or files of ranks. Each row has its gap to the first.
        split: "valid" or "test". By default "test", or what the files of ranks hold.
        filter: "time", "static" or "raw". By default "time", or what the files of ranks hold.
        baselines: Add a row for each untrained baseline.
        eval_limit: Rank a seeded sample of so many queries.
        device: Where a run is ranked, if it has not kept its ranks: "auto", "cpu", "cuda" or "mps".
        model: The classes of your own models, or their names. Only a run that must be ranked again needs its class.
        columns: The settings and the metrics to show, in order. By default the settings that differ, and all metrics.
        by: Break the rows down, as `Ranking.breakdown` does: by "subject_frequency", "direction", "relation" and so on.
        plot: A .png, .svg or .pdf file for a plot of the measure against a setting.
        against: That setting.
        curves: Such a file for the learning curves: the measure on valid, after each epoch.
        measure: What the two figures show: "mrr", "hits@1", "hits@3" or "hits@10".
    """
    if not (paths := [Path(path) for path in several(runs)]):
        raise StokeError("Give at least one run.")
    one_of("--measure", measure, METRICS)
    _check_figures(plot, against, curves, paths)
    classes = [imported("--model", own) for own in several(model)]
    entries = read_entries(paths, split, filter, eval_limit, device, classes)
    with_run = next((entry for entry in entries if entry.run), None)
    run = with_run.run if with_run else None
    if (baselines or by) and not run:
        raise StokeError(f"--{'by' if by else 'baselines'} needs the facts, so give a run too.")
    trained = rows_of(entries)
    untrained = baseline_rows(run, with_run) if baselines and run and with_run else []
    rows, setup = [*trained, *untrained], entries[0].setup

    differing = differing_settings(rows)
    if run and "preset" not in differing and not all(entry.run for entry in entries):
        differing.insert(0, "preset")  # in the title, it would seem to be that of the files of ranks too
    settings, metrics = _chosen_columns(columns, rows, differing)
    queries = queries_of((with_run or entries[0]).ranks)
    if by and run:
        groups = groups_of(run, setup.split, queries, by)
        frame = pl.concat(_table(rows, settings, metrics, queries, chosen, {by: label}) for label, chosen in groups)
    else:
        frame = _table(rows, settings, metrics, queries, np.ones(len(queries), bool), {})

    if plot or curves:
        from stoke_apps.comparison import plots  # only a figure pays for importing Matplotlib
    if plot and against:
        setting = one_of("--against", _keyword(against, rows), setting_names(rows))
        lines = plots.lines_against(trained, setting, [name for name in differing if name != setting])
        plots.plot_against(Path(plot), lines, untrained, setting, measure, setup.split)
    if curves:
        plots.plot_curves(Path(curves), trained, measure)
    is_one_model = not {"preset", "class_name"} & set(differing)
    data = f"{run.title if is_one_model else run.manifest.title}, " if run else ""
    log.info("%s%s, %s queries, filter %s", data, setup.split, f"{len(queries):,}", setup.filter)
    return frame


def _check_figures(plot: PathLike | None, against: str | None, curves: PathLike | None, inputs: list[Path]) -> None:
    if (plot is None) != (against is None):
        raise StokeError("--plot draws a measure --against a setting. Give both, or neither.")
    for figure in filter(None, (plot, curves)):
        check_output(figure, FIGURE, inputs)
    if plot and curves and Path(plot).resolve() == Path(curves).resolve():
        raise StokeError(f"--curves would replace the plot in {plot}. Give each a name of its own.")


def _keyword(word: str, rows: list[Row]) -> str:
    """Return the name of a setting or a metric. It may be written as its flag is, and a --model-arg by itself."""
    name, known = word.strip().lower().lstrip("-").replace("-", "_"), setting_names(rows)
    as_argument = [own for own in known if own.lower() in (name, f"model_args.{name}")]
    return name if name in known or not as_argument else as_argument[0]


def _chosen_columns(
    columns: str | Iterable[str] | None, rows: list[Row], differing: list[str]
) -> tuple[list[str], list[str]]:
    """Return the settings and the metrics to show. Where none of the metrics is named, all stay."""
    if columns is None:
        return differing, list(METRICS)
    words = columns.split(",") if isinstance(columns, str) else columns
    choices = [*METRICS, *setting_names(rows)]
    names = dict.fromkeys(one_of("--columns", _keyword(word, rows), choices) for word in words)
    return [name for name in names if name not in METRICS], [name for name in names if name in METRICS] or list(METRICS)


def _table(
    rows: list[Row], settings: list[str], metrics: list[str], queries: Queries, chosen: Bools, group: dict[str, str]
) -> pl.DataFrame:
    """Return the rows' figures on the `chosen` queries. `group` has the column that names those, if they are one."""
    described: dict[str, list[str | None]] = {"run": [row.name for row in rows]}
    for name, label in group.items():
        described |= {name: [label] * len(rows)}
    for name in settings:
        described[name] = [None if row.settings.get(name) is None else str(row.settings[name]) for row in rows]
    if any(row.caveat for row in rows):
        described["caveat"] = [row.caveat for row in rows]
    frame = pl.DataFrame(described, dict.fromkeys(described, pl.String))
    if group:
        frame = frame.with_columns(queries=pl.lit(int(chosen.sum()), pl.Int64))
    of_rows = [per_query(row.ranks[:, chosen]) for row in rows]
    figures = _figures([np.stack([own[name] for name in metrics], 1) for own in of_rows], metrics, queries[chosen])
    return frame.with_columns(seeds=pl.Series([len(row.ranks) for row in rows])).hstack(figures)


def _figures(groups: list[Doubles], metrics: list[str], queries: Queries) -> pl.DataFrame:
    """A group is [seeds, metrics, queries]."""
    ends, rows = intervals(groups, clusters(queries)), []
    means = [group.mean(axis=2) for group in groups]
    for number, by_seed in enumerate(means):
        row: dict[str, float | None] = {}
        for column, metric in enumerate(metrics):
            of_seeds, (low, high) = by_seed[:, column], ends[number, column]
            row[metric] = of_seeds.mean()
            row[f"{metric}_sd"] = of_seeds.std(ddof=1) if len(of_seeds) > 1 else None
            gap = {"diff": of_seeds.mean() - means[0][:, column].mean(), "low": low, "high": high}
            row |= {f"{metric}_{name}": value if number > 0 else None for name, value in gap.items()}
        rows.append(row)
    return pl.DataFrame(rows, dict.fromkeys(rows[0], pl.Float64))
