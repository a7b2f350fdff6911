"""Reading more facts for a dataset that exists already, under its ids and on its time axis.

They come as a feed does. So a file without rows is a quiet day, and a name that cannot be taken costs only its facts.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stoke_common.arrays import Bools, Ints
from stoke_common.console import StokeError, counted, log
from stoke_common.facts import Facts
from stoke_common.intervals import Intervals
from stoke_read.doubts import asking_at_once
from stoke_read.endings import ending_of
from stoke_read.graph import Graph
from stoke_read.names import warn_of_lookalikes
from stoke_read.options import ReadOptions
from stoke_read.questions import UNKNOWN
from stoke_read.reading import check_filled, graph_on_axis, in_one_list, is_quiet, read_tables, with_steps
from stoke_read.sources import WHOLE, find_source
from stoke_read.summary import summarise
from stoke_read.table import Table
from stoke_read.times import Times
from stoke_read.vocabulary import Vocabulary, times_by_first_clock

_ROLES = {"entity": ("subject", "object"), "relation": ("relation",)}
_MOST_NAMED = 20


def read_more_facts(vocabulary: Vocabulary, given: Any, options: ReadOptions, *, may_be_none: bool = True) -> Graph:
    """Return the facts in the splits that they came in. The vocabulary gains the names that it can."""
    source = find_source(given)
    axis = vocabulary.axis

    def read(options: ReadOptions, most: int | None) -> tuple[dict[str, list[Table]], Times | None]:
        by_split = read_tables(source, vocabulary.settled(options), most)
        tables = in_one_list(by_split)
        if may_be_none and is_quiet(tables, "facts"):
            return by_split, None
        check_filled(tables)
        return by_split, times_by_first_clock(axis, tables, vocabulary.clocks(options))

    by_split, times = asking_at_once(read, options)
    if times is None:
        return Graph(vocabulary.entities, vocabulary.relations, {WHOLE: Facts.from_rows([])}, axis, title=source.title)
    by_split = with_steps(by_split, times, axis, options)
    tables = in_one_list(by_split)
    check_filled(tables)

    graph = graph_on_axis(by_split, times, axis, source, options, unroll=not vocabulary.keeps_intervals_whole)
    if vocabulary.keeps_intervals_whole:
        graph = replace(graph, facts={split: Intervals.of(facts) for split, facts in graph.facts.items()})
    for kind in ("relation", "entity"):
        if kind not in vocabulary.grows:
            graph = _without_unknown(vocabulary, kind, graph, tables, may_be_none)
    for kind in vocabulary.grows:
        _add_names(vocabulary, kind, graph, tables[0].source)
    graph = _under_its_ids(vocabulary, graph)
    if not any(map(len, graph.facts.values())):
        return replace(graph, title=source.title)
    summary = summarise(tables, list(graph.facts.values()), graph.entities, graph.relations, axis)
    return replace(
        graph, summary=summary, title=source.title, headers=tables[0].headers, ending=ending_of(tables, times, axis)
    )


def _names(graph: Graph, kind: str) -> Sequence[str]:
    return graph.entities if kind == "entity" else graph.relations


def _used(graph: Graph, kind: str) -> Ints:
    """Return the ids that the graph's facts and intervals have."""
    is_used = np.zeros(len(_names(graph, kind)), bool)
    for facts in (*graph.facts.values(), *graph.intervals.values()):
        for role in _ROLES[kind]:
            is_used[getattr(facts, role)] = True
    return np.flatnonzero(is_used)


def _unknown(vocabulary: Vocabulary, kind: str, graph: Graph) -> dict[int, str]:
    """Return the names that the graph uses and the vocabulary lacks, by their ids in the graph."""
    names = _names(graph, kind)
    return {i: names[i] for i in _used(graph, kind).tolist() if vocabulary.find(kind, names[i]) is None}


def _without_unknown(vocabulary: Vocabulary, kind: str, graph: Graph, tables: list[Table], may_be_none: bool) -> Graph:
    unknown = _unknown(vocabulary, kind, graph)
    if not unknown:
        return graph
    is_kept: dict[str, Bools] = {}
    for split, facts in graph.facts.items():
        is_unknown = [np.isin(getattr(facts, role), list(unknown)) for role in _ROLES[kind]]
        is_kept[split] = ~np.any(is_unknown, axis=0)
    of_all = np.concatenate(list(is_kept.values()))

    names = list(unknown.values())
    places = (table.where(role, names[0]) for table in tables for role in _ROLES[kind])
    place = next(filter(None, places), tables[0].source)
    cause = f"{place}: {vocabulary.holder} knows no {kind} {names[0]!r}. {vocabulary.closest_in_words(kind, names[0])}"
    if len(names) > 1:
        rest = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        cause += f" Nor does it know {', '.join(map(repr, names[1:_MOST_NAMED]))}{rest}."
    if not (may_be_none or of_all.any()):
        raise StokeError(f"{cause} That leaves no fact. {vocabulary.remedy(kind)}")
    lost = f"{np.count_nonzero(~of_all):,} of {counted(len(of_all), 'fact')}"
    log.warning("%s So we leave out %s. %s", cause, lost, vocabulary.remedy(kind))
    return replace(
        graph,
        facts={split: facts[is_kept[split]] for split, facts in graph.facts.items()},
        intervals={split: facts[is_kept[split]] for split, facts in graph.intervals.items()},
        labels={role: labels.filter(of_all) for role, labels in graph.labels.items()},
        amounts=None if graph.amounts is None else graph.amounts[of_all],
    )


def _add_names(vocabulary: Vocabulary, kind: str, graph: Graph, source: str) -> None:
    new = list(_unknown(vocabulary, kind, graph).values())
    if new:
        vocabulary.add(kind, new)
        log.info("%s: %s, such as %r.", source, counted(len(new), f"new {kind} name"), new[0])
        names = vocabulary.names[kind]
        warn_of_lookalikes(f"{kind} names", names, known=len(names) - len(new))


def _under_its_ids(vocabulary: Vocabulary, graph: Graph) -> Graph:
    def ids_of(kind: str) -> Ints:
        names = _names(graph, kind)
        used = _used(graph, kind)
        ids = np.full(len(names), UNKNOWN, np.int32)
        ids[used] = np.array([vocabulary.find(kind, names[i]) for i in used.tolist()], np.int32)
        return ids

    entity_id = ids_of("entity")
    relation_id = ids_of("relation")

    def renumbered(facts: Facts) -> Facts:
        ends = {role: entity_id[getattr(facts, role)] for role in _ROLES["entity"]}
        return replace(facts, relation=relation_id[facts.relation], **ends)

    return replace(
        graph,
        entities=vocabulary.entities,
        relations=vocabulary.relations,
        facts={split: renumbered(facts) for split, facts in graph.facts.items()},
        intervals={split: renumbered(facts) for split, facts in graph.intervals.items()},
    )
