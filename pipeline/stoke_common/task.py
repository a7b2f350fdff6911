"""The two tasks, and which facts a query may see in each. Shards, counts, baselines and prediction all follow this.

A task says nothing else. What a row holds, such as candidates, is a matter of the manifest's `row_contents`.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stoke_common.facts import Facts, Queries

_WHOLE_AXIS = 2_000_000_000  # steps: no query lies farther than this from a fact


class Task(StrEnum):
    COMPLETE = "complete"
    FORECAST = "forecast"


@dataclass(frozen=True)
class Visibility:
    """This says which facts a query may see.

    In completion, a query sees the train facts, and a train query does without its own.

    In a forecast, it sees every fact of any split that is at least `horizon` steps before it.
    """

    task: Task
    horizon: int = 0  # at least 1 in a forecast

    @property
    def sees_only_the_past(self) -> bool:
        """Return whether a query sees nothing of its own step, or of a later one."""
        return self.task == Task.FORECAST

    @property
    def hides_own_fact(self) -> bool:
        """Return whether a query's own fact may be among those that it sees, and must then be left out."""
        return not self.sees_only_the_past

    @property
    def split(self) -> str | None:
        """Return the split whose facts a query sees, or None for all of them."""
        return None if self.sees_only_the_past else "train"

    @property
    def steps_ahead(self) -> int:
        """Return how many steps after a query the latest fact that it sees may be. In a forecast it is negative."""
        return -self.horizon if self.sees_only_the_past else _WHOLE_AXIS

    def cut(self, time: Any) -> Any:
        """Return the last step that a query at `time` sees. `time` is a number or an array."""
        import numpy as np  # `--help` needs this module, and does not wait for NumPy

        return np.int64(time) + self.steps_ahead

    def left_out(self, split: str, queries: "Queries") -> "Facts | None":
        """Return the fact that each query of a split must do without, although it is among those that queries see."""
        if self.hides_own_fact and split == "train":
            return queries.as_facts()
        return None


COMPLETION = Visibility(Task.COMPLETE)
