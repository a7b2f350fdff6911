"""What a forecast's rows hold: how candidates are chosen, and which features they have.

A manifest records its definition, and a run keeps a copy of that manifest. Rows for a stored run are built by the
recorded definition, never by the current one.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from stoke_prep.candidates import features
from stoke_prep.shards import Manifest, StokeError

_LATEST_REVISION = 2


class CandidateRules(NamedTuple):
    """The limits by which candidates are chosen. A manifest records them all."""

    revision: int  # of the kernels' formulas
    candidates: int  # how many are kept. Ties may add half as many again, here and in the next two.
    shortlist: int  # how many are scored a second time, for how well they suit the relation
    vias: int  # how many of the subject's partners lead on to theirs
    crowd: int  # a layer with more facts than this, or than 16 times what is to be read, is passed over
    most_lift: float
    # How many facts are read:
    of_subject: int
    of_asked: int  # of the subject, with the query's relation
    of_via: int
    of_relation: int
    of_candidate: int

    @property
    def counts_on_grids(self) -> bool:
        """Return whether ages count on the data's own grid of steps, and not in the unit of its times."""
        return self.revision >= 2

    @property
    def follows_leads(self) -> bool:
        """Return whether a subject's leads, and those who are active now, bring candidates."""
        return self.revision >= 2

    @property
    def scores_by_pace(self) -> bool:
        """Return whether the rough score adds what counts in turns."""
        return self.revision >= 2


@dataclass(frozen=True)
class CandidateDefinition:
    features: tuple[str, ...]
    query_features: tuple[str, ...]
    rules: CandidateRules

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        """Return the definition that a forecast's manifest records. Refuses one that this release cannot follow."""
        if unknown := unknown_parts(manifest):
            raise StokeError(
                f"This data has candidates or features from a later release ({', '.join(unknown)}). Upgrade stoke-tkg."
            )
        if missing := [name for name in CandidateRules._fields if name not in manifest.candidates]:
            raise StokeError(f"The data's manifest is damaged: its `candidates` lack {missing[0]}. Copy it again.")
        rules = {name: CandidateRules.__annotations__[name](value) for name, value in manifest.candidates.items()}
        return cls(tuple(manifest.features), tuple(manifest.query_features), CandidateRules(**rules))

    def manifest_keys(self) -> dict[str, Any]:
        return {
            "features": list(self.features),
            "query_features": list(self.query_features),
            "candidates": self.rules._asdict(),
        }


CURRENT = CandidateDefinition(
    tuple(features.OF_CANDIDATE.names),
    tuple(features.OF_QUERY.names),
    CandidateRules(
        revision=_LATEST_REVISION,
        candidates=64,
        shortlist=128,
        vias=12,
        crowd=2048,
        most_lift=30.0,
        of_subject=1024,
        of_asked=512,
        of_via=192,
        of_relation=384,
        of_candidate=32,
    ),
)


def unknown_parts(manifest: Manifest) -> list[str]:
    """Return the features and rules of a manifest that this release cannot compute."""
    unknown = [name for name in manifest.features if name not in CURRENT.features]
    unknown += [name for name in manifest.query_features if name not in CURRENT.query_features]
    for name, value in manifest.candidates.items():
        is_known = name in CandidateRules._fields and isinstance(value, int | float) and value >= 1
        if not is_known or (name == "revision" and value > CURRENT.rules.revision):
            unknown.append(f"{name} {value}")
    return unknown
