"""From an input's tables to a graph."""

from dataclasses import dataclass

import numpy as np

from stoke_prep import limits
from stoke_prep.graph import Graph
from stoke_prep.inputs import names, splits, times
from stoke_prep.inputs.files import WHOLE, Source
from stoke_prep.inputs.table import Table, read_table
from stoke_prep.shards import StokeError
from stoke_prep.shards.batch import Ints
from stoke_prep.shards.manifest import SPLITS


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
    facts = splits.without_train_repeats(_three_splits(facts, options))
    splits.warn_if_split_by_time(facts)
    return Graph(entities, relations, facts, axis)


def _three_splits(facts: dict[str, Ints], options: Options) -> dict[str, Ints]:
    by, fraction = options.split_by or "random", options.valid_fraction
    if by not in ("random", "time"):
        raise StokeError(f"--split-by must be random or time, not {by!r}.")
    if WHOLE in facts and fraction is None:
        return splits.divide(facts[WHOLE], splits.parse_shares(options.split or "80/10/10"), by, options.seed)
    if options.split or (options.split_by and fraction is None):
        raise StokeError(
            "--split and --split-by divide a single file. For a missing valid split, give --valid-fraction alone."
        )
    result = {split: facts.get(split, np.empty((0, 4), np.int32)) for split in SPLITS}
    if fraction is not None:
        if len(result["valid"]):
            raise StokeError("The input has a valid split already. Leave --valid-fraction out.")
        if not 0 < fraction < 1:
            raise StokeError(f"--valid-fraction must lie between 0 and 1, as in 0.1, not {fraction}.")
        taken = splits.divide(facts.get(WHOLE, result["train"]), [1 - fraction, fraction, 0], by, options.seed)
        result |= {"train": taken["train"], "valid": taken["valid"]}
    return result
