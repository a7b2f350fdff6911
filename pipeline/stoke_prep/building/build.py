"""`build`: from a benchmark or a user's files to a shard folder."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stoke_common.console import log
from stoke_common.facts import SPLITS, Facts
from stoke_common.options import optional_whole, takes
from stoke_common.resources import available_cores
from stoke_prep.building import output
from stoke_prep.building.card import card
from stoke_prep.building.parquet_files import write_tables
from stoke_prep.building.request import (
    Request,
)
from stoke_prep.building.reuse import is_up_to_date, key_of
from stoke_prep.building.split_rows import SplitRows
from stoke_prep.building.splits import latest
from stoke_prep.building.writer import UNLISTED, ShardWriter
from stoke_prep.indexing.compiling import numba_starting
from stoke_prep.options import BuildOptions
from stoke_prep.shards import Manifest, Shards, StokeError
from stoke_prep.shards.manifest import MANIFEST, ShardFile, keys_of_interval_rows, keys_of_rows
from stoke_prep.trees.builder import longest_tree
from stoke_prep.trees.own import Strategy
from stoke_prep.trees.signature import signature
from stoke_read.graph import Graph

if TYPE_CHECKING:
    from stoke_prep.building.cluster import Cluster


@takes(BuildOptions)
def build(options: BuildOptions) -> Shards:
    """Build a shard folder, unless it is up to date, and open it. This is `stoke-prep build`."""
    threads = optional_whole("--threads", options.threads, 1)
    request = Request.of(options)
    folder = request.default_folder if options.out is None else Path(options.out)
    old = request.extends
    if old and folder.exists() and folder.samefile(old.folder):
        raise StokeError(f"The new shards would replace {old.folder}, which its runs still need. Give another --out.")
    _build_unless_up_to_date(request, folder, options.overwrite, threads, options.scheduler)
    return Shards(folder)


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
    if request.choose:
        threads = 1
    written = cluster.write(writer) if cluster else writer.in_threads(threads)
    with closing(written):
        return writer.listed(written)


def _manifest(
    request: Request, files: dict[str, list[ShardFile]], statistics: dict[str, dict[str, float]], tables: dict[str, str]
) -> Manifest:
    graph = request.graph
    visibility = request.visibility
    definition = request.definition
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
    old = Shards(folder)
    new = Shards(new_folder)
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
        share = f"{2 * len(train):,} of {2 * len(graph.facts['train']):,} train queries"
        log.info("Storing the latest %s (--max-train-queries). Earlier facts still count as their past.", share)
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
            "a finer --granularity.",
            manifest.time.unit,
        )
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
