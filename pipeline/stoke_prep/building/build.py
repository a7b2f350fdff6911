"""`build`: from a benchmark or a user's files to a shard folder."""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from stoke_common.console import log
from stoke_common.facts import Facts
from stoke_common.keywords import spelled_out
from stoke_common.own_code import name_of
from stoke_common.room import available_cores
from stoke_common.task import Task
from stoke_common.values import one_of, real, whole
from stoke_prep import candidates
from stoke_prep.building import output
from stoke_prep.building.benchmarks import BY_TASK
from stoke_prep.building.describe import card
from stoke_prep.building.graphs import read_splits
from stoke_prep.building.request import optional, own_strategy, source_of, task_settings, tree_settings
from stoke_prep.building.reuse import Request, is_up_to_date
from stoke_prep.building.split_rows import SplitRows
from stoke_prep.building.splits import latest
from stoke_prep.building.tables import write_tables
from stoke_prep.building.writer import UNLISTED, ShardWriter
from stoke_prep.indexing.compiling import numba_starting
from stoke_prep.shards import Manifest, Shards, StokeError
from stoke_prep.shards.manifest import BUILT_IN_EDITION, MANIFEST, TASKS, no_candidates
from stoke_prep.trees.builder import longest_tree
from stoke_prep.trees.own import Strategy
from stoke_read.flags import READING, Reading
from stoke_read.graph import Graph
from stoke_read.options import READER_REVISION, BuildOptions
from stoke_read.sources import Input

if TYPE_CHECKING:
    from stoke_prep.building.cluster import Cluster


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
    scheduler: Any = None,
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
        scheduler: Build on a Dask cluster: its scheduler's address, or a `distributed.Client`.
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

    read = cache(lambda: read_splits(dataset, source, options, task))

    def up_to_date() -> bool:
        old = output.existing(folder, source.paths)
        return old is not None and not overwrite and is_up_to_date(folder, old, request, read)

    # A user's function may have been edited, and only its trees can tell. So they are built again, and compared.
    earlier = Manifest.read(folder / MANIFEST) if choose and up_to_date() else None
    if not choose and up_to_date():
        return Shards(folder)
    with ExitStack() as stack:
        cluster = None if scheduler is None else _cluster(stack, scheduler, folder, choose, threads)
        with numba_starting():
            graph = read()
        if graph.lost_order:
            log.warning("%s", graph.lost_order)
        train = _stored_train(graph, most_queries) if is_forecast else graph.facts["train"]
        longest_tree(tree, graph.time.steps)  # refused before the folder is made
        stack.enter_context(output.locked(folder))
        if up_to_date() and not choose:  # another build may have finished meanwhile
            return Shards(folder)
        threads = cluster.threads if cluster else threads or available_cores()
        key: str | None = request.key()
        if choose:  # only a cluster pickles it, and so can tell that it is the function of an interrupted build
            key = f"{key}-{cluster.strategy_digest()}" if cluster else None
        with output.staging(folder, key) as new:
            writer = ShardWriter(SplitRows(graph, train, tree, visibility, threads, choose), new, seed)
            writer.check_disk(folder)
            # A user's function need not be safe under threads, and would gain nothing from them.
            with closing(cluster.write(writer) if cluster else writer.in_threads(1 if choose else threads)) as written:
                files, statistics = writer.listed(written)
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
                built_in_edition=BUILT_IN_EDITION if is_forecast else None,
                horizon=visibility.horizon if is_forecast else None,
                **(candidates.CURRENT.manifest_keys() if is_forecast else no_candidates()),
            )
            (new / output.CARD).write_text(card(manifest), encoding="utf-8")
            manifest.write(new / MANIFEST)
            if earlier and any(Shards(folder).digest(split) != Shards(new).digest(split) for split in files):
                raise StokeError(
                    f"{folder} has other trees than {strategy} now chooses. Replace it with --overwrite, or choose "
                    "another --out."
                )
        _warn_if_unusable(manifest)
        return Shards(folder)


def _cluster(stack: ExitStack, scheduler: Any, folder: Path, choose: Strategy | None, threads: int | None) -> "Cluster":
    from stoke_prep.building.cluster import Cluster, connected  # Dask is an extra

    if threads:
        log.warning("--threads has no effect with --scheduler. Give each worker its --nthreads.")
    return Cluster(stack.enter_context(connected(scheduler)), folder, choose)


def _stored_train(graph: Graph, most_queries: int) -> Facts:
    """Of a forecast."""
    train = latest(graph.facts["train"], most_queries // 2)
    if len(train) < len(graph.facts["train"]):
        log.info(
            "Storing the latest %s of %s train queries (--max-train-queries). Earlier facts still count as their past.",
            f"{2 * len(train):,}", f"{2 * len(graph.facts['train']):,}",
        )  # fmt: skip
    return train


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
