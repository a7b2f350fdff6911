"""From a benchmark or a user's input to a graph in its three splits."""

from dataclasses import asdict, replace
from datetime import date
from itertools import pairwise

import numpy as np

from stoke_common.arrays import Ints, changes
from stoke_common.console import counted, log
from stoke_common.facts import SPLITS, Facts
from stoke_common.packed_ids import distinct_rows, row_keys
from stoke_common.task import Task
from stoke_common.time_axis import TimeAxis
from stoke_prep.building import dividing
from stoke_prep.building.benchmarks import BY_TASK
from stoke_prep.building.demo import demo_table
from stoke_prep.building.dividing import by_shuffle, shares_of
from stoke_prep.building.downloads import TGB_SETS, check_rows
from stoke_prep.shards import StokeError
from stoke_read.graph import Graph
from stoke_read.options import BenchmarkOptions, SplitOptions
from stoke_read.reading import read_graph, read_tables, to_graph
from stoke_read.sample import MAY_MEAN_NOTHING
from stoke_read.sources import WHOLE, Source


def read_splits(dataset: str | None, source: Source, options: SplitOptions, task: Task) -> Graph:
    if benchmark := BY_TASK[task].get(dataset or ""):
        options = replace(
            BenchmarkOptions(**asdict(options)),
            intervals=benchmark.intervals,
            time_format=benchmark.time_format,
            granularity=benchmark.granularity,
            split_by=benchmark.split_by or options.split_by,
            not_missing=",".join(MAY_MEAN_NOTHING),
            split_lists=False,
        )
    graph = _read(dataset, source, options, task)
    if dataset == "demo" and task == Task.COMPLETE:
        facts = graph.facts[WHOLE]
        return with_splits(graph, in_splits(facts, by_shuffle(facts, shares_of(options), options.seed)), task)
    return split_graph(graph, options, task, benchmark.ends if benchmark else None)


def _read(dataset: str | None, source: Source, options: SplitOptions, task: Task) -> Graph:
    """Read the graph. Only a user's own input is described as it is read."""
    if dataset is None:
        return read_graph(source, options, to_forecast=task == Task.FORECAST, unroll=task == Task.FORECAST)
    tables = {WHOLE: [demo_table()]} if dataset == "demo" else read_tables(source, options)
    graph, _ = to_graph(tables, source, options)
    if dataset in TGB_SETS:
        check_rows(dataset, len(graph.facts[WHOLE]), source.paths[0])
    return graph


def split_graph(graph: Graph, options: SplitOptions, task: Task, ends: tuple[str, str] | None = None) -> Graph:
    """Return the graph in its three splits. `ends` cuts a benchmark's facts anew, after these days."""
    if not ends:
        return with_splits(graph, _three_splits(graph, options, task), task)
    together = Facts.concatenate(graph.facts.values())
    together = together[np.argsort(together.time, kind="stable")]
    last_steps = [(date.fromisoformat(day) - date.fromisoformat(str(graph.time.origin))).days for day in ends]
    return with_splits(graph, in_splits(together, np.searchsorted(last_steps, together.time)), task)


def in_splits(facts: Facts, places: Ints) -> dict[str, Facts]:
    """Return the facts of each split, in their order. `places` has each fact's place in SPLITS."""
    return {split: facts[places == place] for place, split in enumerate(SPLITS)}


def with_splits(graph: Graph, facts: dict[str, Facts], task: Task) -> Graph:
    """Return the graph with these as its splits, once they are checked and train holds each fact once."""
    if task == Task.FORECAST:
        _check_in_order(facts, graph.time)
    else:
        warn_if_split_by_time(facts)
    events = np.ones(len(facts["train"]), np.int32)
    if "train" in _report_repeats(facts, task):  # Train is a set. Valid and test stay as given.
        events = _rows_of_each_first(row_keys(facts["train"].columns()))
        facts = facts | {"train": facts["train"][events > 0]}
        events = events[events > 0]
    return replace(graph, facts=facts, train_events=events if task == Task.FORECAST else None)


def _rows_of_each_first(keys: Ints) -> Ints:
    """Return, for the first row with each key, how many rows have it. For a later one, 0."""
    order = np.argsort(keys)
    starts = np.flatnonzero(changes([keys[order]]))
    counts = np.zeros(len(keys), np.int32)
    counts[np.minimum.reduceat(order, starts)] = np.diff(starts, append=len(keys))
    return counts


def _check_in_order(facts: dict[str, Facts], axis: TimeAxis) -> None:
    spans = [(split, part.time.min(), part.time.max()) for split, part in facts.items() if len(part)]
    for (earlier, _, end), (later, start, _) in pairwise(spans):
        if start <= end:
            raise StokeError(
                f"The splits overlap in time: {earlier} runs to {axis.label(end)}, and {later} starts at "
                f"{axis.label(start)}. A forecast needs train before valid before test, in whole steps. Give all "
                "facts as one file, which is then split by time."
            )


def latest(train: Facts, count: int) -> Facts:
    """Return the last `count` facts, in the order given."""
    if len(train) <= count:
        return train
    late = train[train.time >= np.partition(train.time, -count)[-count]]
    return late[np.sort(np.argsort(late.time, kind="stable")[-count:])]


def way_to_split(options: SplitOptions, task: Task) -> str:
    way = options.split_by or ("time" if task == Task.FORECAST else "random")
    if way not in ("random", "time", "tgb"):
        raise StokeError(f"--split-by must be random, time or tgb, not {way!r}.")
    return way


def _three_splits(graph: Graph, options: SplitOptions, task: Task) -> dict[str, Facts]:
    way = way_to_split(options, task)
    is_whole = WHOLE in graph.facts
    takes_valid = options.valid_fraction is not None
    if way == "tgb" and (options.split or takes_valid or not is_whole):
        raise StokeError(
            "--split-by tgb divides one table, in TGB's own shares. Give all facts as one input, without --split "
            "or --valid-fraction."
        )
    if is_whole and not takes_valid:
        return _divided(graph, WHOLE, options, task)
    if options.split or (options.split_by and not takes_valid):
        raise StokeError(
            "--split and --split-by divide a single file. For a missing valid split, give --valid-fraction alone."
        )
    given = {split: graph.facts.get(split, Facts.from_rows([])) for split in SPLITS}
    if not takes_valid:
        return given
    if len(given["valid"]):
        raise StokeError("The input has a valid split already. Leave --valid-fraction out.")
    return _divided(graph, WHOLE if is_whole else "train", options, task) | {"test": given["test"]}


def _divided(graph: Graph, part: str, options: SplitOptions, task: Task) -> dict[str, Facts]:
    """Divide one part of the graph's facts. Every copy of a fact goes to the same split."""
    facts = graph.facts[part]
    way = way_to_split(options, task)
    if way == "tgb":
        return in_splits(facts, dividing.as_tgb(facts))
    shares = dividing.shares_of(options)
    # One step of an interval would give the others away. At random, so would an overlapping interval.
    by_interval = task == Task.COMPLETE and (bool(graph.intervals) or graph.has_whole_intervals)
    deciding = graph.intervals.get(part, facts) if by_interval else facts
    if way == "time":
        return in_splits(facts, dividing.by_time(deciding, shares))
    splits = in_splits(facts, dividing.at_random(graph, deciding, shares, options.seed, dated=not by_interval))
    if empty := [split for split, share in zip(SPLITS, shares, strict=True) if share and not len(splits[split])]:
        distinct = distinct_rows(deciding.triples.columns() if by_interval else deciding.columns())
        dividing.check_enough(len(distinct[0]), "distinct facts", shares)
        cause = f"Each fact draws its own split, and none of these drew {' or '.join(empty)}."
        if "train" in empty:
            raise StokeError(f"{cause} Add facts, or give another --seed or --split.")
        log.warning("%s More facts, or another --seed, would change that.", cause)
    return splits


def _report_repeats(splits: dict[str, Facts], task: Task) -> set[str]:
    """Say what is repeated within a split, or shared by two. Returns the splits that repeat a row of their own."""
    in_train = "asked once, but all counted as events" if task == Task.FORECAST else "counted once"
    parts = [splits[split] for split in SPLITS]
    all_keys = row_keys(Facts.concatenate(parts).columns())
    ends = np.cumsum([len(part) for part in parts])
    keys = dict(zip(SPLITS, np.split(all_keys, ends[:-1]), strict=True))
    ordered = {split: np.sort(keys[split]) for split in SPLITS}
    with_repeats = set()
    for place, split in enumerate(SPLITS):
        if repeats := int((ordered[split][1:] == ordered[split][:-1]).sum()):
            log.warning(
                "%s: %s, %s.", split, counted(repeats, "repeated row"), in_train if split == "train" else "kept"
            )
            with_repeats.add(split)
        for earlier in SPLITS[:place]:
            low = np.searchsorted(ordered[earlier], ordered[split], "left")
            high = np.searchsorted(ordered[earlier], ordered[split], "right")
            if shared := int((high > low).sum()):
                log.warning("%s: %d rows overlap with %s, and are kept.", split, shared, earlier)
    return with_repeats


def warn_if_split_by_time(splits: dict[str, Facts]) -> None:
    train = splits["train"].time
    held_out = np.concatenate([splits["valid"].time, splits["test"].time])
    if len(held_out) and train.max() <= held_out.min() and train.min() < held_out.max():
        log.warning(
            "The data is split by time, but in completion a query sees train facts alone, so figures on it do not "
            "compare with forecasting papers. To predict what comes next, build with --task forecast."
        )
