"""Warnings about questions whose answers deserve less trust than their probabilities claim."""

from functools import cached_property

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.console import log, printable
from stoke_prep.inputs.questions import UNKNOWN
from stoke_prep.shards import Catalog
from stoke_train.prediction.context import Context

_TELLING = 10  # so many facts on one side alone say which side an entity is on
_ONE_SIDED = 0.1  # a single fact says so where at most this share of a relation's entities are on both sides
_USUAL = 0.9  # the share of all gaps between an entity's facts that count as near


class Cautions:
    def __init__(self, catalog: Catalog, context: Context) -> None:
        self._catalog, self._context, self._manifest = catalog, context, catalog.manifest
        self._shares: dict[int, float] = {}

    def warn(self, questions: Ints) -> None:
        """`questions` are as in `odds`. Each kind of warning is given once."""
        self._of_times(questions[:, 3:])
        for judge in (self.reversed, self.remote):
            if found := [(number, text) for number, row in enumerate(questions.tolist(), 1) if (text := judge(*row))]:
                more = f" (and {len(found) - 1:,} more)" * (len(found) > 1)
                log.warning("%s%s", f"Question {found[0][0]}{more}: " * (len(questions) > 1), found[0][1])

    def _of_times(self, times: Ints) -> None:
        (first, last), axis, horizon = self._context.span, self._manifest.time, self._manifest.horizon
        if horizon is None:
            first, last = min(first, 0), max(last, axis.steps - 1)
            advice = "The model learned to fill gaps. To predict what comes next, build with --task forecast."
        else:
            advice = (
                f"The model learned to look {horizon} {axis.unit}(s) ahead, and takes a longer gap for a time in which "
                "nothing happened. Add the latest facts, or build with a longer --horizon."
            )
        times = np.where(times[:, 0] < first, times[:, 0], times[:, 1])
        if len(outside := times[(times < first) | (times > last + (horizon or 0))]):
            log.warning(
                "%s%s is outside the data's span, %s to %s. %s",
                axis.label(outside[0]), f" (and {len(outside) - 1} more)" * (len(outside) > 1),
                axis.label(first), axis.label(last), advice,
            )  # fmt: skip

    def reversed(self, subject: int, relation: int, target: int, _: int, last: int) -> str:
        if relation == UNKNOWN:
            return ""
        entity, sides = (target, ("object", "subject")) if subject == UNKNOWN else (subject, ("subject", "object"))
        asked, opposite = (relation + self._manifest.num_relations * (side == "object") for side in sides)
        had = self._context.seen_of(entity, last)[:, 1]
        count = int((had == opposite).sum())
        if not count or asked in had or (count < _TELLING and self._on_both_sides(relation) > _ONE_SIDED):
            return ""
        return (
            f"{self._name(entity)} is never the {sides[0]} of {printable(self._catalog.relations[relation])}, and is "
            f"its {sides[1]} in {count:,} fact{'s' * (count > 1)}. Is the question reversed?"
        )

    def _on_both_sides(self, relation: int) -> float:
        """The share of its facts' ends whose entity is on both of its sides."""
        if relation not in self._shares:
            subject, kind, target, _ = self._context.directed.T
            own, other = subject[kind == relation], target[kind == relation]
            self._shares[relation] = float(np.isin(own, other).mean() + np.isin(other, own).mean()) / 2
        return self._shares[relation]

    def remote(self, subject: int, _: int, target: int, first: int, last: int) -> str:
        axis, horizon = self._manifest.time, self._manifest.horizon or 0
        for entity in (entity for entity in (subject, target) if entity != UNKNOWN):
            times = self._context.seen_of(entity, last)[:, 3].astype(np.int64)
            distances = np.maximum(first - horizon - times, times - last)
            if not len(times) or distances.min() > self._near:
                nearest = f"its nearest is at {axis.label(times[distances.argmin()])}" if len(times) else "it has none"
                return (
                    f"The model sees no facts of {self._name(entity)} near {axis.label(first)}: {nearest}. "
                    "The answers have little to rest on, whatever their probabilities."
                )
        return ""

    @cached_property
    def _near(self) -> int:
        """In steps. Past its window, a tree is empty."""
        entity, _, _, time = self._context.directed.T
        gaps, window = np.diff(time)[(np.diff(entity) == 0) & (np.diff(time) > 0)], self._manifest.tree.window
        usual = max(3, int(np.quantile(gaps, _USUAL))) if len(gaps) else 3
        return usual if window is None else min(usual, window)

    def _name(self, entity: int) -> str:
        return printable(self._catalog.entities[entity])
