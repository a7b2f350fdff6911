"""Warnings about questions whose answers deserve less trust than their probabilities claim."""

from functools import cached_property

import numpy as np

from stoke_apps.prediction.context import Context
from stoke_common.console import counted, printable
from stoke_common.facts import inverse_of
from stoke_read.questions import UNKNOWN, Question
from stoke_train.counting.history import NEVER

_TELLING = 10  # so many facts on one side alone say which side an entity is on
_ONE_SIDED = 0.1  # a single fact says so where at most this fraction of a relation's entities are on both sides
_USUAL = 0.9  # the fraction of all gaps between an entity's facts that count as near
_ALWAYS_NEAR = 3  # steps

KINDS = ("outside_span", "reversed", "no_facts_near")


class QuestionWarnings:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._catalog = context.catalog
        self._manifest = context.catalog.manifest
        self._overlap_of_relation: dict[int, float] = {}

    def of(self, question: Question) -> dict[str, str]:
        """Return the question's warnings, by their kind."""
        if question.unknown_role == "time":
            return {}
        texts = (self.of_outside_span(question), self.of_reversal(question), self.of_no_facts_near(question))
        return {kind: text for kind, text in zip(KINDS, texts, strict=True) if text}

    def of_outside_span(self, question: Question) -> str | None:
        """Return the warning, if the question's time is before the data, or later than the model can speak of."""
        first = self._context.first_step
        last = self._context.last_step
        axis = self._manifest.time
        horizon = self._context.visibility.horizon
        if not self._context.visibility.sees_only_the_past:
            if self._manifest.shards["train"]:  # a run's context may be only a part of its data
                first = min(first, 0)
                last = max(last, axis.steps - 1)
            advice = "The model learned to fill gaps. To predict what comes next, use one made with --task forecast."
        else:
            advice = (
                f"The model learned to look {horizon} {axis.unit}(s) ahead, and takes a longer gap for a time in which "
                "nothing happened. Add the latest facts, or build with a longer --horizon."
            )
        if first <= question.first and question.last <= last + horizon:
            return None
        outside = axis.label(question.first if question.first < first else question.last)
        return f"{outside} is outside the data's span, {axis.label(first)} to {axis.label(last)}. {advice}"

    def of_reversal(self, question: Question) -> str | None:
        """Return the warning, if the named entity is only ever on the other side of the relation."""
        if question.relation == UNKNOWN:
            return None
        entity = question.subject
        side = "subject"
        other_side = "object"
        asked = question.relation
        if question.subject == UNKNOWN:
            entity = question.object
            side = "object"
            other_side = "subject"
            asked = inverse_of(asked, self._manifest.num_relations)
        had = self._context.facts_seen_of(entity, question.last).relation
        on_other_side = int(np.count_nonzero(had == inverse_of(asked, self._manifest.num_relations)))
        if on_other_side == 0 or asked in had:
            return None
        if on_other_side < _TELLING and self._overlap(question.relation) > _ONE_SIDED:
            return None
        return (
            f"{self._name(entity)} is never the {side} of {printable(self._catalog.relations[question.relation])}, and "
            f"is its {other_side} in {counted(on_other_side, 'fact')}. Is the question reversed?"
        )

    def _overlap(self, relation: int) -> float:
        """Return the fraction of the relation's subjects and objects that are on both of its sides."""
        if relation not in self._overlap_of_relation:
            facts = self._context.facts[self._context.facts.relation == relation]
            on_both = np.isin(facts.subject, facts.object).mean() + np.isin(facts.object, facts.subject).mean()
            self._overlap_of_relation[relation] = float(on_both) / 2
        return self._overlap_of_relation[relation]

    def of_no_facts_near(self, question: Question) -> str | None:
        """Return the warning, if the model sees no fact of a named entity near the question's time."""
        if self._manifest.has_intervals:  # One may hold then, however long ago it began.
            return None
        label = self._manifest.time.label
        horizon = self._context.visibility.horizon
        for entity in (question.subject, question.object):
            if entity == UNKNOWN:
                continue
            times = self._context.facts_seen_of(entity, question.last).time.astype(np.int64)
            distances = np.maximum(question.first - horizon - times, times - question.last)
            if not len(times) or distances.min() > self._near:
                nearest = "it has none before then" if horizon else "it has none"
                if len(times):
                    nearest = f"its nearest is at {label(times[distances.argmin()])}"
                return (
                    f"The model sees no facts of {self._name(entity)} near {label(question.first)}: {nearest}. "
                    "The answers have little to rest on, whatever their probabilities."
                )
        return None

    @cached_property
    def _near(self) -> int:
        """Return how many steps count as near. Past its window, a tree is empty."""
        history = self._context.history
        window = self._manifest.tree.window
        time = history.facts.time
        previous = history.groups("subject").previous_step
        ends_gap = (previous != NEVER) & (previous < time)
        gaps = time[ends_gap] - previous[ends_gap]
        usual = max(_ALWAYS_NEAR, int(np.quantile(gaps, _USUAL))) if len(gaps) else _ALWAYS_NEAR
        return usual if window is None else min(usual, window)

    def _name(self, entity: int) -> str:
        return printable(self._catalog.entities[entity])
