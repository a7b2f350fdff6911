"""`build`: from a benchmark or a user's files to a shard folder."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any, Unpack

from stoke_common.console import log
from stoke_common.keywords import spelled_out
from stoke_common.own_code import name_of
from stoke_common.task import Task
from stoke_common.values import one_of, real, whole
from stoke_prep import candidates
from stoke_prep.building import output
from stoke_prep.building.benchmarks import BY_TASK
from stoke_prep.building.demo import demo_table
from stoke_prep.building.describe import card
from stoke_prep.building.request import optional, own_strategy, source_of, task_settings, tree_settings
from stoke_prep.building.reuse import Request, is_up_to_date
from stoke_prep.building.splits import latest, split_graph
from stoke_prep.building.tables import write_tables
from stoke_prep.building.tgb_sets import TGB_SETS, check_rows
from stoke_prep.building.writer import UNLISTED, RowWriter, available_cores
from stoke_prep.shards import Manifest, Shards, StokeError
from stoke_prep.shards.manifest import MANIFEST, TASKS
from stoke_prep.trees.builder import longest_tree
from stoke_read.flags import READING, Reading
from stoke_read.graph import Graph
from stoke_read.missing import MAY_MEAN_NOTHING
from stoke_read.options import READER_REVISION, BuildOptions
from stoke_read.reading import read_graph, read_tables, to_graph
from stoke_read.sources import WHOLE, Input, Source

_NO_CANDIDATES: dict[str, Any] = {"features": [], "query_features": [], "candidates": {}}


@spelled_out(READING)
def build(
    *,
    dataset: str | None = None,
    input: Input | None = None,
    out: str | os.PathLike[str] | None = None,
    task: str = "complete",
    horizon: int | None = None,
    max_train_queries: int | None = None,
    strategy: str | Callable[..., Iterable[int]] | None = None,
    window: int | None = None,
    facts_per_step: int | None = None,
    budget: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    split: str | None = None,
    split_by: str | None = None,
    valid_fraction: float | None = None,
    threads: int | None = None,
    **reading: Unpack[Reading],
) -> Shards:
    """Build a shard folder, unless it is up to date, and open it. This is `stoke-prep build`.

    Args:
        dataset: A benchmark, such as "icews14", or "demo" for a synthetic graph. Give this or `input`.
        input: Your own facts: a path; a Polars, pandas or Arrow table; or a list of these.
        out: The shard folder. By default artifacts/NAME, or artifacts/NAME-forecast.
        task: "complete" to fill gaps among known facts, or "forecast" to predict from the past alone.
        horizon: A forecast sees facts at least so many steps old. By default 1.
        max_train_queries: A forecast stores the latest so many. By default 400,000.
        strategy: "rff" or "aff", the paper's trees; "wide"; or your own function `choose(query, facts)`, or its name
            as "package.module:choose". By default "rff", and "wide" in a forecast.
        window: Steps to either side, in the paper's trees. By default the dataset's, or 10.
        facts_per_step: Branches in a layer of the paper's trees. By default 2.
        budget: The most facts in a wide tree, or in one of your own. By default 64.
        seed: Seeds the split and the order of train.
        overwrite: Replace the shards in `out`.
        split: The fractions of train, valid and test for a single table. By default "80/10/10".
        split_by: "random"; "time" to hold out the latest facts; or "tgb" to split as TGB does, at exact times.
        valid_fraction: Take a missing valid split from train.
        threads: Threads that build rows. By default one for each core.
    """
    seed, threads = whole("--seed", seed, 0, math.inf), optional("--threads", threads, 1)
    valid_fraction = None if valid_fraction is None else real("--valid-fraction", valid_fraction, 0)
    options = BuildOptions(**reading, seed=seed, split=split, split_by=split_by, valid_fraction=valid_fraction)
    task = Task(one_of("--task", task, TASKS))
    is_forecast = task == Task.FORECAST
    visibility, most_queries = task_settings(task, horizon, max_train_queries, split_by)
    source, benchmark = source_of(dataset, input, options, task), BY_TASK[task].get(dataset or "")
    choose = own_strategy(strategy)
    strategy = name_of(choose) if choose else str(strategy or ("wide" if is_forecast else "rff"))
    tree = tree_settings(benchmark, strategy, window, facts_per_step, budget)
    recorded = (
        asdict(options) | {"reader": READER_REVISION} | ({"max_train_queries": most_queries} if is_forecast else {})
    )
    request = Request(dataset, source.checksums(), recorded, tree, visibility)
    if out is None:
        out = Path("artifacts", f"{source.name}-forecast" if is_forecast else source.name)
    folder = Path(out)

    if benchmark:
        options = replace(
            options,
            time_format=benchmark.time_format,
            granularity=benchmark.granularity,
            split_by=benchmark.split_by or options.split_by,
            not_missing=",".join(MAY_MEAN_NOTHING),
        )

    @cache
    def read() -> Graph:
        return split_graph(_read(dataset, source, options, task), options, task, benchmark.ends if benchmark else None)

    def up_to_date() -> bool:
        old = output.existing(folder, source.paths)
        return old is not None and not overwrite and is_up_to_date(folder, old, request, read)

    # A user's function may have been edited, and only its trees can tell. So they are built again, and compared.
    earlier = Manifest.read(folder / MANIFEST) if choose and up_to_date() else None
    if not choose and up_to_date():
        return Shards(folder)
    graph = read()
    if graph.lost_order:
        log.warning("%s", graph.lost_order)
    train = latest(graph.facts["train"], most_queries // 2) if is_forecast else graph.facts["train"]
    if len(train) < len(graph.facts["train"]):
        log.info(
            "Storing the latest %s of %s train queries (--max-train-queries). Earlier facts still count as their past.",
            f"{2 * len(train):,}", f"{2 * len(graph.facts['train']):,}",
        )  # fmt: skip
    longest_tree(tree, graph.time.steps)  # refused before the folder is made
    with output.locked(folder):
        if up_to_date() and not choose:  # another build may have finished meanwhile
            return Shards(folder)
        with output.staging(folder) as new:
            writer = RowWriter(graph, train, tree, visibility, threads or available_cores(), choose)
            files, statistics = writer.write(new, seed)
            if earlier and earlier.shards != files:
                raise StokeError(
                    f"{folder} has other trees than {strategy} now chooses. Replace it with --overwrite, or choose "
                    "another --out."
                )
            has_unlisted_answers = any(UNLISTED in numbers for numbers in statistics.values())
            manifest = Manifest(
                dataset=dataset,
                num_entities=len(graph.entities),
                num_relations=len(graph.relations),
                tree=tree,
                time=graph.time,
                inputs=request.inputs,
                shards=files,
                tables=write_tables(new, graph),
                options=recorded,
                statistics=statistics,
                synthetic=dataset == "demo",
                format_version=2 if is_forecast or has_unlisted_answers else 1,
                task=task.value,
                week=graph.time.week if is_forecast else None,
                horizon=visibility.horizon if is_forecast else None,
                **(candidates.CURRENT.manifest_keys() if is_forecast else _NO_CANDIDATES),
            )
            (new / output.CARD).write_text(card(manifest), encoding="utf-8")
            manifest.write(new / MANIFEST)
        _warn_if_unusable(manifest)
        return Shards(folder)


def _read(dataset: str | None, source: Source, options: BuildOptions, task: Task) -> Graph:
    """Only a user's own input is described as it is read."""
    if dataset is None:
        return read_graph(source, options, to_forecast=task == Task.FORECAST)
    tables = {WHOLE: [demo_table()]} if dataset == "demo" else read_tables(source, options)
    graph, _ = to_graph(tables, source, options)
    if dataset in TGB_SETS:
        check_rows(dataset, len(graph.facts[WHOLE]), source.paths[0])
    return graph


def _warn_if_unusable(manifest: Manifest) -> None:
    empty = manifest.statistics["train"]["empty_trees"]
    if any(UNLISTED in numbers for numbers in manifest.statistics.values()):
        log.warning(
            "Some queries have too many true answers to store, so their `other_answers` is null, and the folder has "
            "format version 2. stoke-eval and `Shards` look them up. A finer --granularity may spread them out."
        )
    if manifest.time.steps == 1:
        log.warning(
            "All facts fall in one step (unit: %s), so time tells a model nothing. Check the time column, or choose "
            "a finer --granularity.", manifest.time.unit,
        )  # fmt: skip
    if empty > 0.5:
        remedy = "Choose a coarser --granularity, a longer --window or --strategy wide."
        if manifest.tree.strategy == "wide":
            remedy = "Most entities occur once: add facts, or merge the spellings of a name."
        if manifest.visibility.horizon > 1:
            remedy += " Or lower --horizon."
        log.warning("%.0f%% of the train trees are empty, so a model has little to read. %s", 100 * empty, remedy)
    if not manifest.rows("valid"):
        log.warning("There is no valid split, so training keeps its last weights. --valid-fraction 0.1 makes one.")
