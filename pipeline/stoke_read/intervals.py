"""Rows with a start and an end: as whole intervals, as a fact for each step, or as an event for each end."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl

from stoke_common import limits, resources
from stoke_common.arrays import Ints
from stoke_common.facts import Facts
from stoke_common.intervals import Bounds, Intervals
from stoke_common.time_axis import TimeAxis
from stoke_read.graph import Graph
from stoke_read.steps import to_steps
from stoke_read.table import Table
from stoke_read.times import MARKED_UNKNOWN, Times

MARKS = (" (begins)", " (ends)")
_BYTES_PER_FACT = 100  # of a build


def with_steps(table: Table, times: Times, axis: TimeAxis, keeps_every_row: bool) -> Table:
    """Add the columns `first`, `last` and `bounds`, as `Intervals` has them.

    Rows that hold at no time are left out. With `keeps_every_row`, reversed bounds are swapped, and undated rows stay.
    """

    def steps(column: str, last: bool) -> pl.Expr:
        known = to_steps(times, axis, last)
        return pl.col(column).cast(pl.String).replace_strict(times.text, known, default=None, return_dtype=pl.Int64)

    first = pl.col("first")
    last = pl.col("last")
    table = replace(table, frame=table.frame.with_columns(first=steps("time", False), last=steps("end", True)))
    if not keeps_every_row:
        table = table.without(first.is_null() & last.is_null(), "with neither a start nor an end")
        table = table.without((last < first).fill_null(False), "with the end before the start")

    is_open = first.is_not_null() & last.is_null() & ~pl.col("end").cast(pl.String).str.contains(MARKED_UNKNOWN)
    unknown = first.is_null() * int(Bounds.START_UNKNOWN) + last.is_null() * int(Bounds.END_UNKNOWN)
    frame = table.frame.with_columns(
        first=pl.min_horizontal(first, last).fill_null(0),
        last=pl.max_horizontal(first, last, pl.when(is_open).then(_latest_step(times, axis))).fill_null(0),
        bounds=pl.when(is_open).then(int(Bounds.STILL_HOLDS)).otherwise(unknown),
    )
    return replace(table, frame=frame)


def _latest_step(times: Times, axis: TimeAxis) -> int:
    """Return the step up to which an open interval holds: the data's last, and no later than today."""
    latest = max(axis.steps - 1, int(to_steps(times, axis, last=True).max()))
    if not times.calendar:
        return latest
    today = np.array([date.today()], "datetime64[s]").astype(np.int64)
    return min(latest, int(to_steps(Times(times.text[:1], today, True, "day"), axis)[0]))


def of_tables(starts: Facts, tables: list[Table]) -> Intervals:
    """Return the tables' rows as intervals. `starts` has a fact for each row of the tables `with_steps`."""
    end, bounds = pl.concat(table.frame.select("last", "bounds").cast(pl.Int32) for table in tables)
    return Intervals(**starts.by_name(), end=end.to_numpy(), bounds=bounds.to_numpy())


def at_each_step(intervals: Intervals) -> tuple[Ints, Facts]:
    """Return `Intervals.unrolled`, unless that is too much for this machine."""
    count = int((intervals.end.astype(np.int64) - intervals.time + 1).sum())
    most = min(limits.FACTS, resources.free_memory() // _BYTES_PER_FACT)
    remedy = "Choose a coarser --granularity, or --intervals ends."
    limits.check("facts in the spans of the intervals for this machine", count, most, remedy)
    return intervals.unrolled()


def _at_each_end(intervals: Intervals, num_relations: int) -> tuple[Ints, Facts]:
    """Return an event for each known bound, with the row of its interval. An end has a relation of its own."""
    has_start = intervals.bounds != Bounds.START_UNKNOWN
    has_end = np.isin(intervals.bounds, (Bounds.KNOWN, Bounds.START_UNKNOWN))
    row, is_end = np.nonzero(np.stack([has_start, has_end], axis=1))
    bounded = intervals[row]
    relation = bounded.relation + num_relations * is_end.astype(np.int32)
    return row, Facts(bounded.subject, relation, bounded.object, np.where(is_end, bounded.end, bounded.time))


def spread_out(whole: Graph, kind: str) -> tuple[Graph, Ints]:
    """Return the graph of events that --intervals span or ends makes, with each one's row among all splits."""
    relations = whole.relations
    facts = {}
    origins = {}
    rows = []
    first_row = 0
    for split, part in whole.facts.items():
        intervals = Intervals.of(part)
        row, facts[split] = _at_each_end(intervals, len(relations)) if kind == "ends" else at_each_step(intervals)
        origins[split] = intervals.at_start[row]
        rows.append(first_row + row)
        first_row += len(intervals)
    if kind == "ends":
        limits.check("relations, with their two ends", 2 * len(relations), limits.RELATIONS, "Merge rare ones.")
        relations = [name + mark for mark in MARKS for name in relations]
    return Graph(whole.entities, relations, facts, whole.time, origins), np.concatenate(rows)
