"""From a benchmark or a user's input to a graph in its three splits."""

from dataclasses import asdict, replace

from stoke_common.task import Task
from stoke_prep.building.benchmarks import BY_TASK
from stoke_prep.building.demo import demo_table
from stoke_prep.building.dividing import by_shuffle, shares_of
from stoke_prep.building.splits import in_splits, split_graph, with_splits
from stoke_prep.building.tgb_sets import TGB_SETS, check_rows
from stoke_read.graph import Graph
from stoke_read.options import BenchmarkOptions, BuildOptions
from stoke_read.reading import read_graph, read_tables, to_graph
from stoke_read.sample import MAY_MEAN_NOTHING
from stoke_read.sources import WHOLE, Source


def read_splits(dataset: str | None, source: Source, options: BuildOptions, task: Task) -> Graph:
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


def _read(dataset: str | None, source: Source, options: BuildOptions, task: Task) -> Graph:
    """Only a user's own input is described as it is read."""
    if dataset is None:
        return read_graph(source, options, to_forecast=task == Task.FORECAST, unroll=task == Task.FORECAST)
    tables = {WHOLE: [demo_table()]} if dataset == "demo" else read_tables(source, options)
    graph, _ = to_graph(tables, source, options)
    if dataset in TGB_SETS:
        check_rows(dataset, len(graph.facts[WHOLE]), source.paths[0])
    return graph
