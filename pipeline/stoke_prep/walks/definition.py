"""What the rows of intervals hold: the limits of their walks, and their features. docs/intervals.md explains each.

A manifest records its definition, and rows for a stored run are built by that. Features are only ever added, at the
end of their list, and a name keeps its formula.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from stoke_common.intervals import Bounds, Intervals
from stoke_prep.shards import Manifest, StokeError

HOPS = 4
# Each *weighting* says what a fact counts for, by its time or its relation. There is one walk for each.
WEIGHTINGS = ("any", "era", "near", "matching", "adjoining", "asked")
ANY, ERA, NEAR, MATCHING, ADJOINING, ASKED = range(len(WEIGHTINGS))
LAST_RELATIONS = ("same", "inverse", "other")  # of a walk's last fact, beside the query's
SAME, INVERSE, OTHER = range(len(LAST_RELATIONS))
OF_TIME = ASKED  # how many weightings go by time alone

_OF_WALKS = [f"hop_{hop + 1}_{last}_{name}" for hop, last, name in product(range(HOPS), LAST_RELATIONS, WEIGHTINGS)]
_OF_OWN_FACTS = [f"{kind}_{name}" for kind, name in product(("as_answer", "own"), WEIGHTINGS[:OF_TIME])]
_SINGLE = ("degree", "after_first", "before_first", "after_last", "nearest_start", "is_subject", "guess")
FEATURES = (*_OF_WALKS, *_OF_OWN_FACTS, *_SINGLE)
AS_ANSWER = len(_OF_WALKS)
OWN = AS_ANSWER + OF_TIME
DEGREE, AFTER_FIRST, BEFORE_FIRST, AFTER_LAST, NEAREST_START, IS_SUBJECT, GUESS = range(OWN + OF_TIME, len(FEATURES))

QUERY_FEATURES = (
    "length",
    "end_unknown",
    "start_unknown",
    "still_holds",
    "subject_degree",
    "subject_asked",
    "subject_asked_near",
    "subject_near",
    "candidates",
)
LENGTH, END_UNKNOWN, START_UNKNOWN, STILL_HOLDS, SUBJECT_DEGREE = range(5)
SUBJECT_ASKED, SUBJECT_ASKED_NEAR, SUBJECT_NEAR, CANDIDATES = range(5, len(QUERY_FEATURES))

_PACES_IN_AN_INTERVAL = 4


class WalkRules(NamedTuple):
    """The limits of the walks, which bound a query's cost whatever the graph. A manifest records them all."""

    revision: int = 1  # of the kernels' formulas
    pace: int = 1  # the steps that count as one unit of time
    candidates: int = 200  # how many are kept
    beam: int = 128  # how many entities each hop goes on from
    pool: int = 8192  # how many entities can be reached
    # How many facts are read. They are those that start nearest to the query.
    of_subject: int = 1024
    of_via: int = 128
    of_relation: int = 256
    of_candidate: int = 32


@dataclass(frozen=True)
class WalkDefinition:
    features: tuple[str, ...]
    query_features: tuple[str, ...]
    rules: WalkRules

    @classmethod
    def for_facts(cls, intervals: Intervals) -> Self:
        """Return this release's definition, with a pace that suits how long these facts last."""
        lengths = (intervals.end - intervals.time)[np.isin(intervals.bounds, (Bounds.KNOWN, Bounds.STILL_HOLDS))]
        pace = int(np.median(lengths)) // _PACES_IN_AN_INTERVAL if len(lengths) else 1
        return cls(FEATURES, QUERY_FEATURES, WalkRules(pace=max(pace, 1)))

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        """Return the definition that a manifest records. One that this release cannot follow is refused."""
        are_known = set(manifest.features) <= set(FEATURES) and set(manifest.query_features) <= set(QUERY_FEATURES)
        rules = manifest.candidates
        if not are_known or rules.keys() != set(WalkRules._fields) or rules["revision"] > WalkRules().revision:
            raise StokeError("This data has walks or features that this release lacks. Upgrade stoke-tkg.")
        limits = {name: max(int(value), 1) for name, value in rules.items()}
        return cls(tuple(manifest.features), tuple(manifest.query_features), WalkRules(**limits))

    def manifest_keys(self) -> dict[str, Any]:
        return {
            "features": list(self.features),
            "query_features": list(self.query_features),
            "candidates": self.rules._asdict(),
        }
