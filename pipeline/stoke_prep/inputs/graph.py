"""A temporal knowledge graph as ids, ready to be indexed."""

from dataclasses import dataclass

from stoke_common.arrays import Ints
from stoke_prep.shards.time_axis import TimeAxis


@dataclass(frozen=True)
class Graph:
    entities: list[str]
    relations: list[str]
    facts: dict[str, Ints]  # int32 [F, 4] of subject, relation, object and time, by split
    time: TimeAxis
