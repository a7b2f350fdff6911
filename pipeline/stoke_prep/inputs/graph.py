"""A temporal knowledge graph as ids, ready to be indexed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from stoke_common.facts import Facts
from stoke_prep.shards.time_axis import TimeAxis


@dataclass(frozen=True)
class Graph:
    entities: Sequence[str]
    relations: Sequence[str]
    facts: dict[str, Facts]  # by split, in int32
    time: TimeAxis
    intervals: dict[str, Facts] = field(default_factory=dict)  # for each fact, its interval as a fact at its start
    summary: list[tuple[str, str]] = field(default_factory=list)  # of what was read
