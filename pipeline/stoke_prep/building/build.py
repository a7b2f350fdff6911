"""`build`: from a benchmark or a user's files to a shard folder."""

import math
import os
from dataclasses import asdict, replace
from pathlib import Path

from stoke_common.console import log
from stoke_common.files import sha256
from stoke_common.values import one_of, real, whole
from stoke_prep.building import output
from stoke_prep.building.benchmarks import BENCHMARKS, fetch
from stoke_prep.building.demo import demo_table
from stoke_prep.building.describe import card
from stoke_prep.building.splits import split_graph
from stoke_prep.building.writer import UNLISTED, available_cores, write_tables, write_trees
from stoke_prep.inputs import limits
from stoke_prep.inputs.files import WHOLE, Source, find_source, stem
from stoke_prep.inputs.names import warn_of_lookalikes
from stoke_prep.inputs.reading import Options, read_tables, to_graph
from stoke_prep.shards import Manifest, Shards, StokeError
from stoke_prep.shards.manifest import MANIFEST, TreeSettings
from stoke_prep.trees.builder import STRATEGIES, longest_tree


def build(
    *,
    dataset: str | None = None,
    input: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    strategy: str = "rff",
    window: int | None = None,
    facts_per_step: int | None = None,
    budget: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    columns: str | None = None,
    encoding: str = "utf-8",
    time_format: str | None = None,
    granularity: str | None = None,
    split: str | None = None,
    split_by: str | None = None,
    valid_fraction: float | None = None,
    threads: int | None = None,
) -> Shards:
    """Build a shard folder, unless it is up to date, and open it. The arguments are the flags of `stoke-prep build`."""
    seed, threads = whole("--seed", seed, 0, math.inf), _optional("--threads", threads, 1)
    fraction = None if valid_fraction is None else real("--valid-fraction", valid_fraction, 0)
    granularity = None if granularity is None else str(granularity)
    for flag, text in (("--columns", columns), ("--time-format", time_format), ("--split", split)):
        if not isinstance(text, str | None):
            raise StokeError(f"{flag} must be a string, as on the command line, not {text!r}.")
    options = Options(seed, columns, encoding, time_format, granularity, split, split_by, fraction)
    tree = _tree_settings(dataset, strategy, window, facts_per_step, budget)
    source = _source(dataset, input, options)
    folder = Path(out if out is not None else Path("artifacts", dataset or stem(Path(input or "").resolve())))
    inputs = {path.name: sha256(path) for path in source.paths}

    def up_to_date() -> bool:
        old = output.existing(folder, source.paths)
        if old is None or overwrite:
            return False
        changes = [
            f"{name} {old.options.get(name)}, not {value}"
            for name, value in asdict(options).items()
            if old.options.get(name) != value
        ]
        changes += [f"trees '{old.tree}', not '{tree}'"] * (old.tree != tree)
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
    graph = to_graph({WHOLE: demo_table()} if dataset == "demo" else read_tables(source, options), source, options)
    graph = split_graph(graph, options)
    longest_tree(tree, graph.time.steps)  # refused before the folder is made
    if dataset is None:
        warn_of_lookalikes("entities", graph.entities)
        warn_of_lookalikes("relations", graph.relations)
    with output.locked(folder):
        if up_to_date():  # another build may have finished meanwhile
            return Shards(folder)
        with output.staging(folder) as new:
            files, statistics = write_trees(new, graph, tree, seed, threads or available_cores())
            manifest = Manifest(
                dataset=dataset,
                num_entities=len(graph.entities),
                num_relations=len(graph.relations),
                tree=tree,
                time=graph.time,
                inputs=inputs,
                shards=files,
                tables=write_tables(new, graph),
                options=asdict(options),
                statistics=statistics,
                synthetic=dataset == "demo",
                format_version=2 if any(UNLISTED in numbers for numbers in statistics.values()) else 1,
            )
            (new / output.CARD).write_text(card(manifest), encoding="utf-8")
            manifest.write(new / MANIFEST)
        _warn_if_unusable(manifest)
        return Shards(folder)


def _optional(flag: str, value: int | None, least: int) -> int | None:
    return None if value is None else whole(flag, value, least, math.inf)


def _tree_settings(
    dataset: str | None, strategy: str, window: int | None, facts_per_step: int | None, budget: int | None
) -> TreeSettings:
    window, budget = _optional("--window", window, 0), _optional("--budget", budget, 1)
    facts_per_step = _optional("--facts-per-step", facts_per_step, 1)
    one_of("--strategy", strategy, STRATEGIES)
    if strategy == "wide":
        if window is not None or facts_per_step is not None:
            raise StokeError("--window and --facts-per-step belong to rff and aff. For wide trees, give --budget.")
        limits.check("facts in the --budget", budget or 0, limits.BUDGET, "Lower it.")
        return TreeSettings(strategy, budget=budget or 64)
    if budget is not None:
        raise StokeError("--budget belongs to wide trees: add --strategy wide.")
    if window is None:
        window = BENCHMARKS[dataset].window if dataset in BENCHMARKS else 10
    return TreeSettings(strategy, window, facts_per_step or 2)


def _source(dataset: str | None, path: str | os.PathLike[str] | None, options: Options) -> Source:
    if (dataset is None) == (path is None):
        raise StokeError("Give either --dataset (icews14, icews05-15, gdelt or demo) or --input, and not both.")
    if path is not None:
        return find_source(Path(path))
    if dataset != "demo" and dataset not in BENCHMARKS:
        raise StokeError(f"There is no dataset {dataset!r}: choose from {', '.join(BENCHMARKS)} and demo.")
    if replace(options, seed=0) != Options():
        raise StokeError("A --dataset is read and split as published. To change that, give its folder as --input.")
    return Source({} if dataset == "demo" else fetch(str(dataset)))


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
        log.warning("%.0f%% of the train trees are empty, so a model has little to read. %s", 100 * empty, remedy)
    if not manifest.rows("valid"):
        log.warning("There is no valid split, so training keeps its last weights. --valid-fraction 0.1 makes one.")
