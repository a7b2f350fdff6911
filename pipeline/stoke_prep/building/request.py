"""Checking what a build was asked for, and filling in its defaults."""

import hashlib
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from stoke_common import limits
from stoke_common.intervals import Intervals
from stoke_common.options import keywords_for, one_of, optional_whole, real, whole
from stoke_common.own_code import imported, name_of
from stoke_common.task import COMPLETION, Task, Visibility
from stoke_prep import candidates
from stoke_prep.building.benchmarks import BY_TASK, FORECASTS, Benchmark, fetch
from stoke_prep.building.extending import extended, with_settings_of
from stoke_prep.building.splits import read_splits
from stoke_prep.options import BuildOptions
from stoke_prep.shards import Shards, StokeError
from stoke_prep.shards.manifest import TASKS, TreeSettings
from stoke_prep.trees.builder import STRATEGIES
from stoke_prep.trees.own import Strategy
from stoke_prep.walks.definition import WalkDefinition
from stoke_read.graph import Graph
from stoke_read.options import READER_REVISION, SplitOptions
from stoke_read.sources import WHOLE, Source, find_source

if TYPE_CHECKING:
    from stoke_prep.candidates import CandidateDefinition

_MOST_TRAIN_QUERIES = 400_000


@dataclass(frozen=True)
class Request:
    """What a build is asked for: all that decides the content of its folder."""

    dataset: str | None
    source: Source
    options: SplitOptions
    visibility: Visibility  # what a query may see
    # What a row holds:
    tree_of_events: TreeSettings
    tree_of_intervals: TreeSettings  # Which of the two it is may be known only once the input is read.
    choose: Strategy | None  # the user's own function, if it chooses the trees
    definition_of_events: "CandidateDefinition | None"  # of the candidates, if they have any
    most_train_queries: int | None  # None stores all
    extends: Shards | None  # those whose facts, ids and splits it keeps

    @classmethod
    def of(cls, asked: BuildOptions) -> Self:
        """Check the options of `build`, and fill in their defaults."""
        old = None if asked.extend is None else Shards(asked.extend)
        if old:
            asked = with_settings_of(old, asked)
        options = split_options(asked)
        task = Task.COMPLETE if asked.task is None else Task(one_of("--task", asked.task, TASKS))
        visibility, most_train_queries = task_settings(task, asked.horizon, asked.max_train_queries, options.split_by)
        if old:
            source = source_to_extend(asked.dataset, asked.input)
        else:
            source = source_of(asked.dataset, asked.input, options, task)

        choose = own_strategy(asked.strategy)
        default_strategy, definition = default_contents(task)
        strategy = name_of(choose) if choose else str(asked.strategy or default_strategy)
        benchmark = BY_TASK[task].get(asked.dataset or "")
        tree = tree_settings(benchmark, strategy, asked.window, asked.facts_per_step, asked.budget)
        tree_of_intervals = tree
        if (asked.strategy, asked.window, asked.facts_per_step) == (None, None, None):
            # Intervals lie far apart, so that a window of steps would hold few.
            tree_of_intervals = tree_settings(benchmark, "wide", None, None, None)
        return cls(
            dataset=asked.dataset,
            source=source,
            options=options,
            visibility=visibility,
            tree_of_events=tree,
            tree_of_intervals=tree_of_intervals,
            choose=choose,
            definition_of_events=definition,
            most_train_queries=most_train_queries,
            extends=old,
        )

    @property
    def default_folder(self) -> Path:
        ending = "-forecast" if self.visibility.sees_only_the_past else ""
        return Path("artifacts", self.source.name + ending)

    @property
    def tree(self) -> TreeSettings:
        return self.tree_of_intervals if self.graph.has_whole_intervals else self.tree_of_events

    @cached_property
    def definition(self) -> "CandidateDefinition | WalkDefinition | None":
        if self.graph.has_whole_intervals:
            return WalkDefinition.for_facts(Intervals.of(self.graph.facts["train"]))
        return self.definition_of_events

    @cached_property
    def inputs(self) -> dict[str, str]:
        """Return the checksum of each input file."""
        return self.source.checksums()

    @property
    def recorded_options(self) -> dict[str, Any]:
        """Return the options, as a manifest has them."""
        recorded = asdict(self.options) | {"reader": READER_REVISION, "extend": None}
        if self.extends:
            recorded["extend"] = hashlib.sha256(repr(self.extends.manifest.tables).encode()).hexdigest()[:16]
        if self.most_train_queries:
            recorded["max_train_queries"] = self.most_train_queries
        return recorded

    @cached_property
    def graph(self) -> Graph:
        """Return the input's facts in their splits. They are read when they are first needed."""
        if self.extends:
            return extended(self.extends, self.source, self.options, self.visibility.task)
        return read_splits(self.dataset, self.source, self.options, self.visibility.task)


def split_options(asked: BuildOptions) -> SplitOptions:
    """Return the options that say how the input is read and split."""
    valid_fraction = asked.valid_fraction
    return SplitOptions(
        **keywords_for(SplitOptions, asked),
        split=asked.split,
        split_by=asked.split_by,
        seed=optional_whole("--seed", asked.seed, 0) or 0,
        valid_fraction=None if valid_fraction is None else real("--valid-fraction", valid_fraction, 0),
    )


def default_contents(task: Task) -> tuple[str, "CandidateDefinition | None"]:
    """Return the strategy of a task's trees, and the definition of its candidates. Nothing else ties the two."""
    return ("wide", candidates.CURRENT) if task == Task.FORECAST else ("rff", None)


def own_strategy(strategy: Any) -> Strategy | None:
    """Return the user's function, or None if the strategy is one of ours or is left to the default."""
    if strategy is None or (isinstance(strategy, str) and strategy in STRATEGIES):
        return None
    if isinstance(strategy, str) and ":" not in strategy:
        raise StokeError(
            f"--strategy must be one of {', '.join(STRATEGIES)}, or a function as module:name, not {strategy!r}."
        )
    choose: Strategy = imported("--strategy", strategy)
    return choose


def tree_settings(
    benchmark: Benchmark | None, strategy: str, window: int | None, facts_per_step: int | None, budget: int | None
) -> TreeSettings:
    window = optional_whole("--window", window, 0)
    budget = optional_whole("--budget", budget, 1)
    facts_per_step = optional_whole("--facts-per-step", facts_per_step, 1)
    if strategy not in ("rff", "aff"):
        if window is not None or facts_per_step is not None:
            raise StokeError("--window and --facts-per-step belong to rff and aff. For other trees, give --budget.")
        limits.check("facts in the --budget", budget or 0, limits.BUDGET, "Lower it.")
        return TreeSettings(strategy, budget=budget or 64)
    if budget is not None:
        raise StokeError("--budget belongs to wide trees: add --strategy wide.")
    if window is None:
        window = benchmark.window if benchmark else 10
    return TreeSettings(strategy, window, facts_per_step or 2)


def source_of(dataset: str | None, path: Any, options: SplitOptions, task: Task) -> Source:
    if (dataset is None) == (path is None):
        raise StokeError("Give either --dataset (such as icews14 or demo) or --input, and not both.")
    if path is not None:
        return _with_its_splits(find_source(path), options)
    if dataset != "demo" and dataset not in BY_TASK[task]:
        if dataset in FORECASTS:
            raise StokeError(f"{dataset} is a benchmark for forecasts: add --task forecast.")
        raise StokeError(f"There is no dataset {dataset!r}: choose from {', '.join(BY_TASK[task])} and demo.")
    benchmark = BY_TASK[task].get(str(dataset))
    published_split = benchmark.split_by if benchmark and benchmark.split_by else "time"
    as_published = SplitOptions(split_by=published_split if task == Task.FORECAST else None)
    given = replace(options, seed=0, two_sided=options.two_sided or None)
    if given not in (SplitOptions(), as_published):
        raise StokeError("A --dataset is read and split as published. To change that, give its folder as --input.")
    return Source({}, name="demo") if dataset == "demo" else fetch(str(dataset), task)


def source_to_extend(dataset: str | None, path: Any) -> Source:
    """Find the new facts. Files that are named as splits keep those, and others may stand beside them."""
    if dataset is not None or path is None:
        raise StokeError("--extend adds the facts of --input to some shards. Give --input, and no --dataset.")
    return find_source(path)


def _with_its_splits(source: Source, options: SplitOptions) -> Source:
    """Return the source in its splits.

    Files that are given one by one keep the splits that their names say, unless they are to be split anew.
    """
    if source.is_listed and (options.split or (options.split_by and options.valid_fraction is None)):
        return source.pooled()
    if WHOLE in source.facts and len(source.facts) > 1:
        raise StokeError(
            f"Some files are named as train, valid or test, and {source.facts[WHOLE][0]} is not. Leave it out to keep "
            "those splits, or add --split 80/10/10 to pool all files and split them anew."
        )
    return source


def task_settings(
    task: Task, horizon: int | None, most_queries: int | None, split_by: str | None
) -> tuple[Visibility, int | None]:
    """Return what a query may see, and how many train queries are stored, where that is not all."""
    if task == Task.COMPLETE and (horizon, most_queries) != (None, None):
        raise StokeError("--horizon and --max-train-queries belong to a forecast: add --task forecast.")
    if task == Task.FORECAST and split_by == "random":
        raise StokeError("A forecast is split by time. Leave --split-by out.")
    if task == Task.COMPLETE and split_by == "tgb":
        raise StokeError("--split-by tgb belongs to a forecast: add --task forecast.")
    steps = whole("--horizon", 1 if horizon is None else horizon, 1, limits.TIME_STEPS)
    stored = optional_whole("--max-train-queries", most_queries, 2) or _MOST_TRAIN_QUERIES
    return (Visibility(task, steps), stored) if task == Task.FORECAST else (COMPLETION, None)
