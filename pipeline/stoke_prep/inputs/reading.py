"""From an input's tables to a graph."""

from dataclasses import dataclass

from stoke_prep.inputs import limits, names, times
from stoke_prep.inputs.files import WHOLE, Source
from stoke_prep.inputs.graph import Graph
from stoke_prep.inputs.table import Table, read_table
from stoke_prep.shards import StokeError


@dataclass(frozen=True)
class Options:
    """How an input is read and split. The manifest keeps them, to tell whether a folder is up to date."""

    seed: int = 0
    columns: str | None = None
    encoding: str = "utf-8"
    time_format: str | None = None
    granularity: str | None = None
    split: str | None = None
    split_by: str | None = None
    valid_fraction: float | None = None


def read_tables(source: Source, options: Options) -> dict[str, Table]:
    return {split: read_table(path, options.columns, options.encoding) for split, path in source.facts.items()}


def to_graph(by_split: dict[str, Table], source: Source, options: Options) -> Graph:
    """Its facts are in the parts that the input came in."""
    tables = list(by_split.values())
    main = by_split.get("train") or by_split[WHOLE]
    if main.frame.is_empty():
        raise StokeError(f"{main.source} has no facts: it is empty, or holds a header alone.")
    limits.check("facts", sum(len(table.frame) for table in tables), limits.FACTS, "Build a part of the graph.")
    parsed = times.read_times(tables, options.time_format)
    axis = times.choose_axis(parsed, options.granularity)
    steps = names.Lookup(parsed.text, times.to_steps(parsed, axis))
    entities, entity_ids = names.number("entities", tables, source.maps.get("entities"), options.encoding)
    relations, relation_ids = names.number("relations", tables, source.maps.get("relations"), options.encoding)
    facts = {split: names.to_facts(table, entity_ids, relation_ids, steps) for split, table in by_split.items()}
    return Graph(entities, relations, facts, axis)
