"""`build`: from a benchmark or a user's files to a shard folder."""

import math
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from stoke_common.console import log
from stoke_common.values import one_of, real, whole
from stoke_prep.building import output
from stoke_prep.building.benchmarks import BY_TASK
from stoke_prep.building.demo import demo_table
from stoke_prep.building.describe import card
from stoke_prep.building.request import optional, source_of, task_settings, tree_settings
from stoke_prep.building.splits import latest, split_graph
from stoke_prep.building.tables import write_tables
from stoke_prep.building.writer import UNLISTED, available_cores, write_trees
from stoke_prep.inputs.files import WHOLE
from stoke_prep.inputs.form import Options
from stoke_prep.inputs.reading import read_graph, read_tables, to_graph
from stoke_prep.shards import Manifest, Shards, StokeError
from stoke_prep.shards.manifest import MANIFEST, TASKS
from stoke_prep.trees.builder import longest_tree
from stoke_prep.trees.rows import DEFINITION, can_repeat


def build(
    *,
    dataset: str | None = None,
    input: Any = None,
    out: str | os.PathLike[str] | None = None,
    task: str = "complete",
    horizon: int | None = None,
    max_train_queries: int | None = None,
    strategy: str | None = None,
    window: int | None = None,
    facts_per_step: int | None = None,
    budget: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    columns: str | None = None,
    encoding: str = "utf-8",
    time_format: str | None = None,
    granularity: str | None = None,
    header: bool | None = None,
    missing: str | None = None,
    two_sided: bool = False,
    intervals: str | None = None,
    split: str | None = None,
    split_by: str | None = None,
    valid_fraction: float | None = None,
    threads: int | None = None,
) -> Shards:
    """Build a shard folder, unless it is up to date, and open it. The arguments are the flags of `stoke-prep build`.

    `input` is a path; a Polars, pandas or Arrow table; or a list of these.
    """
    seed, threads = whole("--seed", seed, 0, math.inf), optional("--threads", threads, 1)
    fraction = None if valid_fraction is None else real("--valid-fraction", valid_fraction, 0)
    form = (columns, encoding, time_format, granularity, header, missing, two_sided, intervals)
    options = Options(*form, seed, split, split_by, fraction)
    horizon, most_queries = task_settings(one_of("--task", task, TASKS), horizon, max_train_queries, split_by)
    source, benchmark = source_of(dataset, input, options, task), BY_TASK[task].get(dataset or "")
    tree = tree_settings(benchmark, strategy or ("wide" if horizon else "rff"), window, facts_per_step, budget)
    recorded = asdict(options) | ({"max_train_queries": most_queries} if horizon else {})
    if benchmark:
        options = replace(options, time_format=benchmark.time_format, granularity=benchmark.granularity)
    folder = Path(out if out is not None else Path("artifacts", source.name + "-forecast" * bool(horizon)))
    inputs = source.checksums()

    def up_to_date() -> bool:
        old = output.existing(folder, source.paths)
        if old is None or overwrite:
            return False
        changes = [
            f"{name} {old.options.get(name)}, not {value}"
            for name, value in recorded.items()
            if old.options.get(name) != value
        ]
        changes += [f"trees '{old.tree}', not '{tree}'"] * (old.tree != tree)
        changes += [f"horizon {old.horizon}, not {horizon}"] * (old.horizon != horizon)
        changes += ["other features"] * (not can_repeat(old))
        changes = [f"task {old.task}, not {task}"] if old.task != task else changes
        changes += ["other input files"] * ((old.dataset, old.inputs) != (dataset, inputs))
        if changes:
            raise StokeError(
                f"{folder} was built with {'; '.join(changes)}. Replace it with --overwrite, or choose another --out."
            )
        try:
            Shards(folder).verify()
        except StokeError as error:
            log.warning("Building again: %s", str(error).splitlines()[0])
            return False
        log.info("%s is up to date.", folder)
        return True

    if up_to_date():
        return Shards(folder)
    if dataset is None:
        graph = read_graph(source, options)
    else:
        graph, _ = to_graph(
            {WHOLE: [demo_table()]} if dataset == "demo" else read_tables(source, options), source, options
        )
    graph = split_graph(graph, options, task, benchmark.ends if benchmark else None)
    train = latest(graph.facts["train"], most_queries // 2) if horizon else graph.facts["train"]
    if len(train) < len(graph.facts["train"]):
        log.info(
            "Storing the latest %s of %s train queries (--max-train-queries). Earlier facts still count as their past.",
            f"{2 * len(train):,}", f"{2 * len(graph.facts['train']):,}",
        )  # fmt: skip
    longest_tree(tree, graph.time.steps)  # refused before the folder is made
    with output.locked(folder):
        if up_to_date():  # another build may have finished meanwhile
            return Shards(folder)
        with output.staging(folder) as new:
            files, statistics = write_trees(new, graph, tree, horizon, train, seed, threads or available_cores())
            manifest = Manifest(
                dataset=dataset,
                num_entities=len(graph.entities),
                num_relations=len(graph.relations),
                tree=tree,
                time=graph.time,
                inputs=inputs,
                shards=files,
                tables=write_tables(new, graph),
                options=recorded,
                statistics=statistics,
                synthetic=dataset == "demo",
                format_version=2 if horizon or any(UNLISTED in numbers for numbers in statistics.values()) else 1,
                task=task,
                horizon=horizon,
                **(DEFINITION if horizon else {}),
            )
            (new / output.CARD).write_text(card(manifest), encoding="utf-8")
            manifest.write(new / MANIFEST)
        _warn_if_unusable(manifest)
        return Shards(folder)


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
        if manifest.horizon and manifest.horizon > 1:
            remedy += " Or lower --horizon."
        log.warning("%.0f%% of the train trees are empty, so a model has little to read. %s", 100 * empty, remedy)
    if not manifest.rows("valid"):
        log.warning("There is no valid split, so training keeps its last weights. --valid-fraction 0.1 makes one.")
