"""Rows with a start and an end, as rows with one step each."""

from dataclasses import replace

import numpy as np
import polars as pl
import psutil

from stoke_common import limits
from stoke_common.arrays import Ints, ranges
from stoke_common.facts import Facts
from stoke_common.time_axis import TimeAxis
from stoke_read.graph import Graph
from stoke_read.steps import to_steps
from stoke_read.table import Table
from stoke_read.times import Times

MARKS = (" (begins)", " (ends)")
_BYTES_PER_FACT = 100  # of a build


def with_steps(table: Table, times: Times, axis: TimeAxis) -> Table:
    """Adds `first` and `last`, null where unknown, and leaves out the rows that hold at no time."""

    def steps(column: str, last: bool) -> pl.Expr:
        known = to_steps(times, axis, last)
        return pl.col(column).cast(pl.String).replace_strict(times.text, known, default=None, return_dtype=pl.Int64)

    table = replace(table, frame=table.frame.with_columns(first=steps("time", False), last=steps("end", True)))
    table = table.without(pl.col("first").is_null() & pl.col("last").is_null(), "with neither a start nor an end")
    return table.without((pl.col("last") < pl.col("first")).fill_null(False), "with the end before the start")


def events(table: Table, kind: str) -> tuple[Ints, Ints, Ints]:
    """For each fact that a table `with_steps` makes: its row, its step, and the place of its mark."""
    first, last = table.frame["first"], table.frame["last"]
    if kind == "ends":
        row, mark = np.nonzero(np.stack([first.is_not_null(), last.is_not_null()], axis=1))
        return row, np.stack([first.fill_null(0), last.fill_null(0)], axis=1)[row, mark], mark
    # With one end unknown, nothing is known but that it held at the other.
    start, end = first.fill_null(last).to_numpy(), last.fill_null(first).to_numpy()
    lengths, most = end - start + 1, min(limits.FACTS, psutil.virtual_memory().total // _BYTES_PER_FACT)
    remedy = "Choose a coarser --granularity, or --intervals ends."
    limits.check(f"facts in the spans of {table.source} for this machine", int(lengths.sum()), most, remedy)
    return np.repeat(np.arange(len(start)), lengths), ranges(start, lengths), np.zeros(lengths.sum(), np.int8)


def spread_out(starts: Graph, by_split: dict[str, list[Table]], kind: str) -> Graph:
    """`starts` has a fact for each row of the tables, at its start."""
    relations, facts, origins = starts.relations, {}, {}
    for split, tables in by_split.items():
        ends = pl.concat(table.frame.select("first", "last") for table in tables)
        row, step, mark = events(replace(tables[0], frame=ends), kind)
        origin = origins[split] = starts.facts[split][row]
        marked_relation = origin.relation + len(relations) * mark.astype(np.int32)
        facts[split] = Facts(origin.subject, marked_relation, origin.object, step.astype(np.int32))
    if kind == "ends":
        limits.check("relations, with their two ends", 2 * len(relations), limits.RELATIONS, "Merge rare ones.")
        relations = [name + mark for mark in MARKS for name in relations]
    return Graph(starts.entities, relations, facts, starts.time, origins)
