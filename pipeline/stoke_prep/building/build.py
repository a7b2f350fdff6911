"""`build`: from a benchmark or a user's files to a shard folder."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from stoke_common.console import log
from stoke_common.facts import SPLITS, Facts
from stoke_common.keywords import spelled_out
from stoke_common.own_code import name_of
from stoke_common.room import available_cores
from stoke_common.task import Task
from stoke_common.values import one_of, real
from stoke_prep.building import output
from stoke_prep.building.benchmarks import BY_TASK
from stoke_prep.building.card import card
from stoke_prep.building.extending import with_settings_of
from stoke_prep.building.request import (
    Request,
    default_contents,
    optional,
    own_strategy,
    source_of,
    source_to_extend,
    task_settings,
    tree_settings,
)
from stoke_prep.building.reuse import is_up_to_date, key_of
from stoke_prep.building.split_rows import SplitRows
from stoke_prep.building.splits import latest
from stoke_prep.building.tables import write_tables
from stoke_prep.building.writer import UNLISTED, ShardWriter
from stoke_prep.indexing.compiling import numba_starting
from stoke_prep.shards import Manifest, Shards, StokeError
from stoke_prep.shards.manifest import MANIFEST, TASKS, ShardFile, keys_of_interval_rows, keys_of_rows
from stoke_prep.trees.builder import longest_tree
from stoke_prep.trees.own import Strategy
from stoke_prep.trees.signature import signature
from stoke_read.flags import READING, Reading
from stoke_read.graph import Graph
from stoke_read.options import BuildOptions
from stoke_read.sources import Input

if TYPE_CHECKING:
    from stoke_prep.building.cluster import Cluster


@spelled_out(READING)
def build(
    *,
    dataset: str | None = None,
    input: Input | None = None,
    out: str | os.PathLike[str] | None = None,
    extend: str | os.PathLike[str] | None = None,
    task: str | None = None,
    horizon: int | None = None,
    max_train_queries: int | None = None,
    strategy: str | Callable[..., Iterable[int]] | None = None,
    window: int | None = None,
    facts_per_step: int | None = None,
    budget: int | None = None,
    seed: int | None = None,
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
        extend: Earlier shards, whose facts, ids and splits are kept. `input` has the new facts, or all. The task, the
            trees and the way to split are by default theirs.
        task: "complete", the default, to fill gaps among known facts, or "forecast" to predict from the past alone.
        horizon: A forecast sees facts at least so many steps old. By default 1.
        max_train_queries: A forecast stores the latest so many. By default 400,000.
        strategy: "rff" or "aff", the paper's trees; "wide"; or your own function `choose(query, facts)`, which
            may take `graph` too; or its name as "package.module:choose". By default "rff", and "wide" in a forecast
            or for intervals.
        window: Steps to either side, in the paper's trees. By default the dataset's, or 10.
        facts_per_step: Branches in a layer of the paper's trees. By default 2.
        budget: The most facts in a wide tree, or in one of your own. By default 64.
        seed: Seeds the split and the order of train. By default 0.
        overwrite: Replace the shards in `out`.
        split: The fractions of train, valid and test for a single table. By default "80/10/10".
        split_by: "random"; "time" to hold out the latest facts; or "tgb" to split as TGB does, at exact times.
        valid_fraction: Take a missing valid split from train.
        threads: Threads that build rows. By default one for each core.
        scheduler: Build on a Dask cluster: its scheduler's address, or a `distributed.Client`.
    """
    asked = dict(
        task=task,
        horizon=horizon,
        max_train_queries=max_train_queries,
        strategy=strategy,
        window=window,
        facts_per_step=facts_per_step,
        budget=budget,
        seed=seed,
        split=split,
        split_by=split_by,
        valid_fraction=valid_fraction,
        **reading,
    )
    threads = optional("--threads", threads, 1)
    old = None if extend is None else Shards(extend)
    request = _request(dataset, input, old, with_settings_of(old, asked) if old else asked)
    folder = request.default_folder if out is None else Path(out)
    if old and folder.exists() and folder.samefile(old.folder):
        raise StokeError(f"The new shards would replace {old.folder}, which its runs still need. Give another --out.")
    _build_unless_up_to_date(request, folder, overwrite, threads, scheduler)
    return Shards(folder)


def _request(dataset: str | None, input: Input | None, old: Shards | None, asked: Mapping[str, Any]) -> Request:
    """Check the keywords of `build`, and fill in their defaults."""
    valid_fraction = asked["valid_fraction"]
    options = BuildOptions(
        **{name: asked[name] for name in (*READING, "split", "split_by")},
        seed=optional("--seed", asked["seed"], 0) or 0,
        valid_fraction=None if valid_fraction is None else real("--valid-fraction", valid_fraction, 0),
    )
    task = Task.COMPLETE if asked["task"] is None else Task(one_of("--task", asked["task"], TASKS))
    visibility, most_train_queries = task_settings(task, asked["horizon"], asked["max_train_queries"], options.split_by)
    source = source_to_extend(dataset, input) if old else source_of(dataset, input, options, task)
    choose = own_strategy(asked["strategy"])
    default_strategy, definition = default_contents(task)
    strategy = name_of(choose) if choose else str(asked["strategy"] or default_strategy)
    benchmark = BY_TASK[task].get(dataset or "")
    tree = tree_settings(benchmark, strategy, asked["window"], asked["facts_per_step"], asked["budget"])
    # Intervals lie far apart, so that a window of steps would hold few.
    is_chosen = any(asked[name] is not None for name in ("strategy", "window", "facts_per_step"))
    of_intervals = tree if is_chosen else tree_settings(benchmark, "wide", None, None, None)
    return Request(
        dataset, source, options, visibility, tree, of_intervals, choose, definition, most_train_queries, old
    )


def _build_unless_up_to_date(
    request: Request, folder: Path, overwrite: bool, threads: int | None, scheduler: Any
) -> None:
    # A user's function may have been edited, and only its trees can tell. So they are built again, and compared.
    if _is_built(request, folder, overwrite) and not request.choose:
        return
    with ExitStack() as stack:
        cluster = None if scheduler is None else _cluster(stack, scheduler, folder, request.choose, threads)
        _read(request)
        stack.enter_context(output.locked(folder))
        is_built = _is_built(request, folder, overwrite)  # another build may have finished meanwhile
        if is_built and not request.choose:
            return
        _say_if_ids_move(request, folder)
        with output.staging(folder, _key(request, cluster)) as new:
            files, statistics = _write_shards(request, new, folder, cluster, threads)
            manifest = _manifest(request, files, statistics, tables=write_tables(new, request.graph))
            (new / output.CARD).write_text(card(manifest), encoding="utf-8")
            manifest.write(new / MANIFEST)
            if is_built:
                _check_has_the_same_trees(folder, new)
    _warn_if_unusable(manifest)


def _is_built(request: Request, folder: Path, overwrite: bool) -> bool:
    old = output.existing(folder, request.source.paths)
    return old is not None and not overwrite and is_up_to_date(folder, old, request)


def _say_if_ids_move(request: Request, folder: Path) -> None:
    old = output.existing(folder, request.source.paths)
    if old and not (request.dataset or request.extends) and old.inputs != request.inputs:
        log.info("The names are numbered anew. To keep the ids and splits of earlier shards, give those as --extend.")


def _read(request: Request) -> None:
    """Read the input, and refuse what cannot be built of it, before the folder is made."""
    _ = request.inputs  # the checksums are of the files as they are about to be read
    with numba_starting():
        graph = request.graph
    if graph.lost_order:
        log.warning("%s", graph.lost_order)
    longest_tree(request.tree, graph.time.steps)


def _key(request: Request, cluster: "Cluster | None") -> str | None:
    """Return the key under which an interrupted build has kept its shards, if it can have."""
    if not request.choose:
        return key_of(request)
    # Only a cluster pickles a user's function, and so can tell that it is that of the interrupted build.
    return f"{key_of(request)}-{cluster.strategy_digest()}" if cluster else None


def _write_shards(
    request: Request, new: Path, folder: Path, cluster: "Cluster | None", threads: int | None
) -> tuple[dict[str, list[ShardFile]], dict[str, dict[str, float]]]:
    """Write the rows into `new`, and return each split's files and statistics. `folder` is the user's."""
    threads = cluster.threads if cluster else threads or available_cores()
    train = _stored_train(request.graph, request.most_train_queries)
    rows = SplitRows(
        request.graph, train, request.tree, request.visibility, request.definition, threads, request.choose
    )
    writer = ShardWriter(rows, new, request.options.seed)
    writer.check_disk(folder)
    # A user's function need not be safe under threads, and would gain nothing from them.
    with closing(cluster.write(writer) if cluster else writer.in_threads(1 if request.choose else threads)) as written:
        return writer.listed(written)


def _manifest(
    request: Request, files: dict[str, list[ShardFile]], statistics: dict[str, dict[str, float]], tables: dict[str, str]
) -> Manifest:
    graph, visibility, definition = request.graph, request.visibility, request.definition
    old = request.extends
    has_unlisted_answers = any(UNLISTED in numbers for numbers in statistics.values())
    needs_version_2 = visibility.sees_only_the_past or definition or has_unlisted_answers
    format_version = 2 if needs_version_2 else 1
    of_rows = keys_of_rows(definition.manifest_keys() if definition else None, graph.time)
    if definition and graph.has_whole_intervals:
        format_version = 3
        of_rows = keys_of_interval_rows(definition.manifest_keys())
    manifest = Manifest(
        dataset=request.dataset,
        num_entities=len(graph.entities),
        num_relations=len(graph.relations),
        tree=request.tree,
        time=graph.time,
        inputs=request.inputs,
        shards=files,
        tables=tables,
        options=request.recorded_options,
        statistics=statistics,
        headers=graph.headers,
        synthetic=request.dataset == "demo" or bool(old and old.manifest.synthetic),
        extends=[*old.manifest.extends, old.train_digest] if old else [],
        format_version=format_version,
        task=visibility.task.value,
        horizon=visibility.horizon or None,
        **of_rows,
    )
    return replace(manifest, strategy_signature=signature(request.choose, manifest)) if request.choose else manifest


def _check_has_the_same_trees(folder: Path, new_folder: Path) -> None:
    old, new = Shards(folder), Shards(new_folder)
    if old.manifest.shards != new.manifest.shards and any(old.digest(split) != new.digest(split) for split in SPLITS):
        raise StokeError(
            f"{folder} has other trees than {new.manifest.tree.strategy} now chooses. Replace it with --overwrite, or "
            "choose another --out."
        )


def _cluster(stack: ExitStack, scheduler: Any, folder: Path, choose: Strategy | None, threads: int | None) -> "Cluster":
    from stoke_prep.building.cluster import Cluster, connected  # Dask is an extra

    if threads:
        log.warning("--threads has no effect with --scheduler. Give each worker its --nthreads.")
    return Cluster(stack.enter_context(connected(scheduler)), folder, choose)


def _stored_train(graph: Graph, most_queries: int | None) -> Facts:
    """Return the latest train facts that fit `most_queries`."""
    if most_queries is None:
        return graph.facts["train"]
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
    if empty > 0.5 and not manifest.has_intervals:
        remedy = "Choose a coarser --granularity, a longer --window or --strategy wide."
        if manifest.tree.strategy == "wide":
            remedy = "Most entities occur once: add facts, or merge the spellings of a name."
        if manifest.visibility.horizon > 1:
            remedy += " Or lower --horizon."
        log.warning("%.0f%% of the train trees are empty, so a model has little to read. %s", 100 * empty, remedy)
    if manifest.sign_of_a_leak:
        log.warning("%s", manifest.sign_of_a_leak)
    if not manifest.rows("valid"):
        log.warning("There is no valid split, so training keeps its last weights. --valid-fraction 0.1 makes one.")
