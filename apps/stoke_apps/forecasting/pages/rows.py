"""The rows of a page's list, each with what speaks for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from stoke_apps.forecasting.counts.smoothing import Quantity, Tally
from stoke_apps.forecasting.event_log import EventLog
from stoke_apps.forecasting.pages.timelines import Timelines
from stoke_common.arrays import Ints
from stoke_common.console import counted
from stoke_common.facts import Triples
from stoke_train.counting.history import NEVER, History

# Later rows have their figures alone, so that a page of very many stays light.
_FACTS_WITH_EVIDENCE = 2000
_GROUPS_WITH_A_TIMELINE = 5000
_FACTS_SHOWN = 6
_MOST_OF_THE_SAME = 3
_MOST_ELSEWHERE = 2

Row = dict[str, Any]


def group_rows(
    events: EventLog, tally: Tally, unit: Quantity, cut: int, frame: pl.DataFrame, columns: Sequence[str], groups: Ints
) -> list[Row]:
    """Return the page's row for each group.

    `frame` has the names of `groups` in its `columns`, and their forecast for the period after the cut.
    """
    timelines = Timelines(events, tally, cut)
    drawn = groups[:_GROUPS_WITH_A_TIMELINE]
    earlier = np.stack([tally.happened(before, unit)[drawn] for before in timelines.earlier_cuts], axis=1)
    rows = frame.drop(columns).to_dicts()
    names = frame.select(columns).rows() if columns else [("total",)] * len(rows)
    for row, of_group in zip(rows, names, strict=True):
        row["names"] = [name or "(none)" for name in of_group]
        row["kind"] = events.word(columns[0]) if of_group[0].isdecimal() else ""  # or its name would pass for a figure
    for row, values in zip(rows, earlier, strict=False):
        row["timeline"] = timelines.bars(values, row["low"], row["high"], row.get("seen", row.get("happened")))
    return rows


def fact_rows(events: EventLog, tally: Tally, frame: pl.DataFrame, facts: Triples, each: str | None) -> list[Row]:
    """Return the page's row for each fact.

    With a list for `each` name, evidence goes to all their first rows, and then to their second, and so on.
    """
    history = tally.history
    groups = tally.groups
    axis = events.axis
    rows = frame.to_dicts()
    timelines = Timelines(events, tally, events.cut)
    start, end = groups.span(facts, NEVER, events.cut)
    rows_before = np.append(0, history.rows[groups.in_order].cumsum())
    latest = history.facts.time[groups.in_order[end - 1]]
    for row, count, steps, last in zip(rows, rows_before[end] - rows_before[start], end - start, latest, strict=True):
        row["history"] = _so_far(int(count), int(steps), axis.unit, events.label(last))
        row["names"] = events.names(row["subject"], row["relation"], row["object"])
    place = frame.select(pl.int_range(pl.len()).over(each or pl.lit(0))).to_series().to_numpy()
    for at in np.argsort(place, kind="stable")[: max(_FACTS_WITH_EVIDENCE, np.count_nonzero(place == 0))]:
        row = rows[at]
        lanes = _related(history, facts[at : at + 1], events.cut)
        row["timeline"] = timelines.ticks({kind: history.facts.time[places] for kind, places in lanes.items()})
        row["facts"] = _latest_facts(events, **lanes)
        if others := int(history.rows[lanes["between"]].sum()):
            row["history"] += f"; {counted(others, 'other fact')} between the two"
    return rows


def _so_far(rows: int, steps: int, unit: str, last: str) -> str:
    if not rows:
        return "Never yet"
    if steps == 1:
        return f"Once, on {last}" if rows == 1 else f"{rows:,} times, on {last}"
    spread = "" if rows == steps else f" on {counted(steps, f'different {unit}')}"
    return f"{rows:,} times{spread}, last on {last}"


def _related(history: History, fact: Triples, cut: int) -> dict[str, Ints]:
    """Return places in the history: of the same fact, of others between the two, and of the same act elsewhere."""
    _, of_subject = history.groups("subject").members(fact, NEVER, cut)
    _, in_return = history.groups("subject", "object").members(fact.swapped(), NEVER, cut)
    places = np.union1d(of_subject, in_return)
    facts = history.facts[places]
    is_same_act = (facts.subject == fact.subject) & (facts.relation == fact.relation)
    is_between_the_two = (facts.subject != fact.subject) | (facts.object == fact.object)
    return {
        "same": places[is_same_act & is_between_the_two],
        "between": places[~is_same_act & is_between_the_two],
        "elsewhere": places[is_same_act & ~is_between_the_two],
    }


def _latest_facts(events: EventLog, same: Ints, between: Ints, elsewhere: Ints) -> list[tuple[str, list[str]]]:
    """Return the fact's own latest times, then other facts between the two, and then the same act elsewhere."""
    places = np.concatenate([same[::-1][:_MOST_OF_THE_SAME], between[::-1], elsewhere[::-1][:_MOST_ELSEWHERE]])
    catalog = events.loaded.catalog
    shown = []
    for subject, relation, target, time in events.history.facts[places[:_FACTS_SHOWN]].rows():
        names = events.names(catalog.entities[subject], catalog.relations[relation], catalog.entities[target])
        shown.append((events.label(time), names))
    return shown
