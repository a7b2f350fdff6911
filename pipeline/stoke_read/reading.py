"""From an input to a graph."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import polars as pl

from stoke_common.console import StokeError, log
from stoke_common.facts import Facts
from stoke_common.time_axis import TimeAxis
from stoke_read import intervals, names, steps
from stoke_read.amounts import AMOUNT, read_amounts
from stoke_read.doubts import asking_at_once
from stoke_read.endings import ending_of
from stoke_read.graph import Graph
from stoke_read.options import LogOptions, ReadOptions
from stoke_read.rows import check_are_one_side, read_parts
from stoke_read.sources import WHOLE, Source
from stoke_read.summary import HARMLESS, summarise
from stoke_read.table import Table
from stoke_read.times import Times


def read_graph(
    source: Source, options: ReadOptions, most: int | None = None, *, to_forecast: bool = False, unroll: bool = False
) -> Graph:
    """Return a user's input, with word of what was read and of names that look alike.

    Only a graph that is read `to_forecast` from has its `ending` and its `lost_order` worked out. Unless the
    options say otherwise, intervals stay whole. With `unroll`, such ones become a fact for each step.
    """

    def read(options: ReadOptions, most: int | None) -> tuple[Graph, list[Table]]:
        return to_graph(read_tables(source, options, most), source, options, to_forecast, unroll)

    graph, tables = asking_at_once(read, options, most)
    summary = summarise(tables, list(graph.facts.values()), graph.entities, graph.relations, graph.time)
    names.warn_of_lookalikes("entities", graph.entities)
    names.warn_of_lookalikes("relations", graph.relations)
    return replace(graph, summary=summary, title=source.title, headers=tables[0].headers)


def read_tables(source: Source, options: ReadOptions, most: int | None = None) -> dict[str, list[Table]]:
    if options.two_sided and "entities" in source.maps:
        raise StokeError(f"--two-sided does not go with {source.maps['entities']}, which has one id for each name.")
    tables = iter(read_parts(source.parts, options, most=most))
    return {split: list(islice(tables, len(parts))) for split, parts in source.facts.items()}


def check_filled(tables: Sequence[Table], what: str = "facts") -> None:
    if not any(len(table.frame) for table in tables):
        reasons = "; ".join(f"{count:,} {reason}" for reason, (count, _) in tables[0].left_out.items())
        cause = f"its rows were all left out ({reasons})" if reasons else "it is empty, or holds a header alone"
        raise StokeError(f"{tables[0].source} has no {what}: {cause}.")


def is_quiet(tables: Sequence[Table], what: str) -> bool:
    """Return whether the tables have no rows, as a feed's file has none on a quiet day, and say so."""
    if any(len(table.frame) or table.left_out.keys() - set(HARMLESS) for table in tables):
        return False
    log.info("%s has no %s: it is empty, or holds a header alone.", tables[0].source, what)
    return True


def to_graph(
    by_split: dict[str, list[Table]],
    source: Source,
    options: ReadOptions,
    to_forecast: bool = False,
    unroll: bool = False,
) -> tuple[Graph, list[Table]]:
    """Return the graph of some tables.

    Its facts are in the splits that the input came in. The tables are those that they were made from.
    """
    main = "train" if "train" in by_split else WHOLE
    tables = in_one_list(by_split)
    check_filled(by_split[main])
    times, axis = steps.times_and_axis(tables, options)
    if options.two_sided is None and not source.maps:
        check_are_one_side(tables)
    by_split = with_steps(by_split, times, axis, options)
    check_filled(by_split[main])
    graph = graph_on_axis(by_split, times, axis, source, options, unroll)
    tables = in_one_list(by_split)
    if "end" in tables[0].frame:
        graph = graph.with_fitting_axis()  # rows that were left out may have had the earliest or the latest time
    if to_forecast:
        graph = replace(graph, ending=ending_of(tables, times, axis), lost_order=steps.lost_order(times, axis))
    return graph, tables


def in_one_list(by_split: dict[str, list[Table]]) -> list[Table]:
    return [table for part in by_split.values() for table in part]


def with_steps(
    by_split: dict[str, list[Table]], times: Times, axis: TimeAxis, options: ReadOptions
) -> dict[str, list[Table]]:
    """Give intervals their first and last steps. Other tables stay as they are."""
    if "end" not in in_one_list(by_split)[0].frame:
        return by_split
    return {
        split: [intervals.with_steps(table, times, axis, options.keeps_every_interval) for table in part]
        for split, part in by_split.items()
    }


def graph_on_axis(
    by_split: dict[str, list[Table]], times: Times, axis: TimeAxis, source: Source, options: ReadOptions, unroll: bool
) -> Graph:
    """Give ids to the names of tables `with_steps`, and put their facts on the axis, within its span or not."""
    tables = in_one_list(by_split)
    entities, entity_ids = names.number("entities", tables, source.maps.get("entities"), options.encoding)
    relations, relation_ids = names.number("relations", tables, source.maps.get("relations"), options.encoding)
    step = names.Lookup(times.text, steps.to_steps(times, axis))

    def numbered(table: Table) -> Facts:
        frame = table.frame
        starts = frame["first"].to_numpy() if "end" in frame else step(frame["time"])
        return names.to_facts(table, entity_ids, relation_ids, starts)

    facts = {split: Facts.concatenate(map(numbered, part)) for split, part in by_split.items()}
    graph = Graph(entities, relations, facts, axis)
    labels = {role: _labels(tables, role) for role in options.extra_columns if role != AMOUNT}
    if "end" in tables[0].frame:
        graph = replace(graph, facts={split: intervals.of_tables(facts[split], by_split[split]) for split in facts})
        kind = options.intervals or "whole"
        if kind != "whole" or unroll:
            if AMOUNT in options.extra_columns:
                raise StokeError(
                    "--amount does not go with --intervals, or a start and an end, which make several facts of one row."
                )
            graph, row = intervals.spread_out(graph, kind)
            labels = {role: of_rows.gather(row) for role, of_rows in labels.items()}
    amounts = None
    if isinstance(options, LogOptions) and AMOUNT in options.extra_columns:
        amounts = read_amounts(tables, options.decimal)
    return replace(graph, labels=labels, amounts=amounts)


def _labels(tables: list[Table], role: str) -> pl.Series:
    return pl.concat(table.frame[role].cast(pl.String).str.normalize("NFC") for table in tables)
