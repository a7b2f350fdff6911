"""`compare`: runs side by side, in a row for each group that differs by seed alone."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from stoke_apps.comparison.entries import read_entries
from stoke_apps.comparison.pairing import clusters, groups_of, intervals
from stoke_apps.comparison.rows import Row, baseline_rows, differing_settings, rows_of, setting_names
from stoke_apps.options import CompareOptions
from stoke_common.arrays import Bools, Doubles
from stoke_common.console import log
from stoke_common.facts import Queries
from stoke_common.files import PathLike
from stoke_common.options import one_of, takes
from stoke_common.own_code import imported
from stoke_prep.shards import StokeError
from stoke_read.sources import several
from stoke_train.evaluation.rank_files import queries_of
from stoke_train.evaluation.ranking import METRICS, per_query
from stoke_train.runs.outputs import FIGURE, check_output


@takes(CompareOptions)
def compare(options: CompareOptions) -> pl.DataFrame:
    """Return runs in one table, as the CSV of `stoke-compare`: a row for each group that differs by seed alone."""
    paths = [Path(path) for path in several(options.runs)]
    if not paths:
        raise StokeError("Give at least one run.")
    one_of("--measure", options.measure, METRICS)
    _check_figures(options.plot, options.against, options.curves, paths)
    classes = [imported("--model", given) for given in several(options.model)]
    entries = read_entries(paths, options.split, options.filter, options.eval_limit, options.device, classes)
    setup = entries[0].setup
    with_run = next((entry for entry in entries if entry.run), None)
    run = with_run.run if with_run else None
    by = options.by
    if (options.baselines or by) and not run:
        raise StokeError(f"--{'by' if by else 'baselines'} needs the facts, so give a run too.")
    trained = rows_of(entries)
    untrained = baseline_rows(run, with_run) if options.baselines and run and with_run else []
    rows = [*trained, *untrained]

    differing = differing_settings(rows)
    if run and "preset" not in differing and not all(entry.run for entry in entries):
        differing.insert(0, "preset")  # in the title, it would seem to be that of the files of ranks too
    settings, metrics = _chosen_columns(options.columns, rows, differing)
    queries = queries_of((with_run or entries[0]).ranks)
    if by and run:
        groups = groups_of(run, setup.split, queries, by)
        frame = pl.concat(_table(rows, settings, metrics, queries, chosen, {by: label}) for label, chosen in groups)
    else:
        frame = _table(rows, settings, metrics, queries, np.ones(len(queries), bool), {})

    if options.plot or options.curves:
        _draw(options, trained, untrained, differing, setup.split)
    title = f"{setup.split}, {len(queries):,} queries, filter {setup.filter}"
    if run:
        is_one_model = not {"preset", "class_name"} & set(differing)
        title = f"{run.title if is_one_model else run.manifest.title}, {title}"
    log.info("%s", title)
    return frame


def _draw(options: CompareOptions, trained: list[Row], untrained: list[Row], differing: list[str], split: str) -> None:
    from stoke_apps.comparison import plots  # only a figure pays for importing Matplotlib

    if options.plot and options.against:
        rows = [*trained, *untrained]
        setting = one_of("--against", _keyword(options.against, rows), setting_names(rows))
        lines = plots.lines_against(trained, setting, [name for name in differing if name != setting])
        plots.plot_against(Path(options.plot), lines, untrained, setting, options.measure, split)
    if options.curves:
        plots.plot_curves(Path(options.curves), trained, options.measure)


def _check_figures(plot: PathLike | None, against: str | None, curves: PathLike | None, inputs: list[Path]) -> None:
    if (plot is None) != (against is None):
        raise StokeError("--plot draws a measure --against a setting. Give both, or neither.")
    for figure in filter(None, (plot, curves)):
        check_output(figure, FIGURE, inputs)
    if plot and curves and Path(plot).resolve() == Path(curves).resolve():
        raise StokeError(f"--curves would replace the plot in {plot}. Give each a name of its own.")


def _keyword(word: str, rows: list[Row]) -> str:
    """Return the name of a setting or a metric. It may be written as its flag is, and a --model-arg by itself."""
    name = word.strip().lower().lstrip("-").replace("-", "_")
    known = setting_names(rows)
    as_argument = [setting for setting in known if setting.lower() in (name, f"model_args.{name}")]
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
    settings = [name for name in names if name not in METRICS]
    metrics = [name for name in names if name in METRICS]
    return settings, metrics or list(METRICS)


def _table(
    rows: list[Row], settings: list[str], metrics: list[str], queries: Queries, chosen: Bools, group: dict[str, str]
) -> pl.DataFrame:
    """Return the rows' figures on the `chosen` queries. `group` has the column that names those, if they are one."""
    described: dict[str, list[str | None]] = {"run": [row.name for row in rows]}
    for name, label in group.items():
        described |= {name: [label] * len(rows)}
    for name in settings:
        values = [row.settings.get(name) for row in rows]
        described[name] = [None if value is None else str(value) for value in values]
    if any(row.caveat for row in rows):
        described["caveat"] = [row.caveat for row in rows]
    frame = pl.DataFrame(described, dict.fromkeys(described, pl.String))
    if group:
        frame = frame.with_columns(queries=pl.lit(int(chosen.sum()), pl.Int64))
    of_rows = [per_query(row.ranks[:, chosen]) for row in rows]
    by_metric = [np.stack([of_row[name] for name in metrics], 1) for of_row in of_rows]
    figures = _figures(by_metric, metrics, queries[chosen])
    return frame.with_columns(seeds=pl.Series([len(row.ranks) for row in rows])).hstack(figures)


def _figures(groups: list[Doubles], metrics: list[str], queries: Queries) -> pl.DataFrame:
    """Return the figures of each row. A group is [seeds, metrics, queries]."""
    ends = intervals(groups, clusters(queries))
    rows = []
    means = [group.mean(axis=2) for group in groups]
    for number, by_seed in enumerate(means):
        row: dict[str, float | None] = {}
        for column, metric in enumerate(metrics):
            of_seeds = by_seed[:, column]
            low, high = ends[number, column]
            row[metric] = of_seeds.mean()
            row[f"{metric}_sd"] = of_seeds.std(ddof=1) if len(of_seeds) > 1 else None
            gap = {"diff": of_seeds.mean() - means[0][:, column].mean(), "low": low, "high": high}
            row |= {f"{metric}_{name}": value if number > 0 else None for name, value in gap.items()}
        rows.append(row)
    return pl.DataFrame(rows, dict.fromkeys(rows[0], pl.Float64))
