"""A temporal knowledge graph as ids, ready to be indexed."""

from dataclasses import dataclass

from stoke_prep.shards.batch import Ints
from stoke_prep.shards.time_axis import TimeAxis


@dataclass(frozen=True)
class Graph:
    entities: list[str]
    relations: list[str]
    facts: dict[str, Ints]  # for each split, int32 [F, 4]: subject, relation, object, time. Train has no repeats.
    time: TimeAxis
