"""People who write to one another, to the second: as in chat, e-mail, payments, or ratings that are given once."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from pretraining.draws import Draws, Fact
from pretraining.streams import DAY, HOUR, Delay, Stream
from stoke_common.arrays import Doubles

# Where someone who starts a conversation finds the other.
WAYS = WRITTEN_TO, HEARD_FROM, CONTACTS_CONTACT, OWN_GROUP, JUST_ACTIVE, ANYONE = range(6)
_Range = tuple[float, float]


class Style(NamedTuple):
    """A graph's settings are drawn from these ranges."""

    events_per_person: _Range
    ways: tuple[float, ...]  # a weight for each of WAYS
    memory: _Range  # as `Draws.lately` takes it
    answering: _Range  # the chance of an answer
    answer_seconds: _Range
    patience: _Range  # the chance of waiting for an answer, rather than write to the same person again
    adding: _Range  # the chance of a second message, with no answer between
    pause_seconds: _Range  # between the messages of one session
    copying: _Range = (0, 0)  # the chance that a message goes to several people
    only_once: bool = False  # no one writes to the same person twice


CHAT = Style(
    events_per_person=(6, 80),
    ways=(0.4, 1, 0.1, 0.05, 0.6, 0.5),
    memory=(0.7, 1),
    answering=(0.35, 0.9),
    answer_seconds=(100, 10_000),
    patience=(0.6, 0.98),
    adding=(0.03, 0.25),
    pause_seconds=(30, 600),
)
MAIL = Style(
    events_per_person=(30, 600),
    ways=(5, 1.5, 0.4, 0.4, 0.05, 0.1),
    memory=(0.3, 1),
    answering=(0.1, 0.5),
    answer_seconds=(600, 20_000),
    patience=(0, 0.5),
    adding=(0.04, 0.3),
    pause_seconds=(100, 2500),
    copying=(0, 0.45),
)
RATINGS = CHAT._replace(events_per_person=(3, 15), ways=(0, 0.1, 0.5, 0.1, 1, 0.7), only_once=True)


class Correspondence(Stream):
    """Every setting is drawn anew for each graph. Some then vary from person to person."""

    def __init__(self, draw: Draws, size: int, style: Style) -> None:
        people = max(30, int(size / draw.scale(*style.events_per_person)))
        super().__init__(draw, size, people, days=draw.scale(30, 1500))
        self.only_once = style.only_once
        self.relations = draw.popularity(draw.choice([1, 1, 1, 2, 5]), draw.uniform(1, 3)).cumsum().tolist()
        self._draw_whom_they_choose(style)
        self._draw_how_they_answer(style)
        self._draw_how_they_copy(style)

        self.sent: dict[int, list[tuple[int, ...]]] = defaultdict(list)  # the recipients of each message
        self.senders: dict[int, list[int]] = defaultdict(list)
        self.contacts: dict[int, list[int]] = defaultdict(list)
        self.active: list[int] = []
        self.written: set[tuple[int, int]] = set()
        self.unanswered: set[tuple[int, int]] = set()
        self._period = -1
        self._charm_now: dict[int | None, list[float]] = {}  # cumulative, by group

    def _by_person(self, spread: float) -> Doubles:
        return self.draw.arrays.lognormal(0, spread, self.people)

    def _draw_whom_they_choose(self, style: Style) -> None:
        draw = self.draw
        rng = self.draw.arrays
        groups = rng.integers(0, max(1, int(self.people / draw.scale(6, 100))), self.people)
        self.group = groups.tolist()
        self.members = {None: np.arange(self.people)} | {g: np.flatnonzero(groups == g) for g in set(self.group)}
        self.charm = self.zeal ** draw.uniform(0.4, 1) * self._by_person(draw.uniform(0.3, 1))
        ways_of_all = np.array(style.ways) * rng.lognormal(0, 0.6, len(WAYS))
        self.ways = (ways_of_all * rng.lognormal(0, 0.6, (self.people, len(WAYS)))).cumsum(1).tolist()
        self.memory = draw.uniform(*style.memory)
        self.active_seen = draw.scale(20, 1000)

    def _draw_how_they_answer(self, style: Style) -> None:
        draw = self.draw
        answering = draw.uniform(*style.answering) * (0.1 if draw.random() < 1 / 8 else 1)
        self.answering = (answering * self._by_person(0.4)).clip(max=0.92).tolist()
        self.answer_delay = Delay(draw.scale(*style.answer_seconds), draw.uniform(1.5, 3))
        self.pause = Delay(draw.scale(*style.pause_seconds), draw.uniform(1, 1.8))
        self.patience = draw.uniform(*style.patience)
        self.going_on = draw.uniform(0.15, 0.6)
        self.adding = draw.scale(*style.adding)
        self.forwarding = draw.scale(0.01, 0.15)

    def _draw_how_they_copy(self, style: Style) -> None:
        draw = self.draw
        self.copying = (draw.uniform(*style.copying) * self._by_person(0.7)).tolist()
        self.list_tail = draw.uniform(1.1, 2.2)
        self.answering_all = draw.uniform(0.1, 0.7)
        # A message may be recorded several times, as when it lies in several mailboxes.
        duplicates = draw.scale(0.3, 3) if style is MAIL and draw.random() < 0.35 else 0
        self.duplicates = (duplicates * self._by_person(0.6)).tolist()

    def _anyone(self, group: int | None) -> int:
        """Draw someone by charm, and mostly among those who have come and not yet gone."""
        if (period := int(200 * self.now / self.span)) != self._period:
            self._period = period
            self._charm_now = {}
        members = self.members[group]
        if group not in self._charm_now:
            is_early = self.now < self.arrives[members]
            is_late = self.now > self.leaves[members]
            presence = np.select([is_early, is_late], [0.001, 0.05], 1)
            self._charm_now[group] = (self.charm[members] * presence).cumsum().tolist()
        return int(members[self.draw.pick(self._charm_now[group])])

    def _someone(self, person: int) -> int:
        draw = self.draw
        way = self.draw.pick(self.ways[person])
        if way == WRITTEN_TO and self.sent[person]:
            return draw.choice(draw.lately(self.sent[person], self.memory))
        if way == HEARD_FROM and self.senders[person]:
            owed = [other for other in self.senders[person][-12:] if (other, person) in self.unanswered]
            if owed and draw.random() < self.patience:
                return draw.lately(owed, 1)
            return draw.lately(self.senders[person], self.memory)
        if way == CONTACTS_CONTACT and self.contacts[person]:
            return draw.lately(self.contacts[draw.lately(self.contacts[person], 1)], self.memory)
        if way == JUST_ACTIVE and self.active:
            return self.active[-min(int(draw.scale(1, self.active_seen)), len(self.active))]
        return self._anyone(None if way in (JUST_ACTIVE, ANYONE) else self.group[person])

    def _recipients(self, person: int) -> list[int]:
        draw = self.draw
        if draw.random() >= self.copying[person]:
            other = self._someone(person)
            while (person, other) in self.unanswered and draw.random() < self.patience:
                other = self._someone(person)
            return [other]
        lists = [earlier for earlier in self.sent[person][-60:] if len(earlier) > 1]
        if lists and draw.random() < 0.55:
            kept = [other for other in draw.lately(lists, self.memory) if draw.random() < 0.9]
            return kept + [self._someone(person) for _ in range(draw.geometric(0.3))]
        return [self._someone(person) for _ in range(min(40, 1 + int(draw.paretovariate(self.list_tail))))]

    def _send(self, person: int, recipients: list[int], relation: int) -> None:
        draw = self.draw
        others = [other for other in dict.fromkeys(recipients) if other != person]
        if self.only_once:
            others = [other for other in others if (person, other) not in self.written]
        if not others:
            return
        rows = 1 + draw.geometric(self.duplicates[person]) if self.duplicates[person] else 1
        self.sent[person].append(tuple(others))
        self.active += [person, others[0]] if self.only_once else [person]
        for other in others:
            self.facts += [(person, relation, other, int(self.now))] * rows
            self.written.add((person, other))
            self.unanswered.add((person, other))
            self.unanswered.discard((other, person))
            self.senders[other].append(person)
            self.contacts[other].append(person)
            self.contacts[person].append(other)
            self._receive(other, person, others, relation)
        if draw.random() < self.adding * (1 - self.patience / 2):
            self.later(self.pause.drawn(draw) * draw.choice([1, 1, 30]), partial(self._send, person, others, relation))

    def _receive(self, person: int, sender: int, recipients: list[int], relation: int) -> None:
        """Perhaps answer, or pass the message on."""
        draw = self.draw
        presence = 1 if self.now < self.leaves[person] else 0.3
        if draw.random() < presence * self.answering[person] / len(recipients):
            others = [sender, *recipients] if draw.random() < self.answering_all else [sender]
            relation = relation if draw.random() < 0.8 else draw.pick(self.relations)
        elif draw.random() < self.forwarding / len(recipients):
            others = [self._someone(person)]
        else:
            return
        seconds = self.answer_delay.drawn(draw)
        while seconds > HOUR / 2 and not self.is_awake(person, self.now + seconds):
            seconds += draw.random() * DAY / 4
        self.later(seconds, partial(self._react, person, others, relation))

    def _react(self, person: int, recipients: list[int], relation: int) -> None:
        has_answered = (person, recipients[0]) in self.unanswered
        if has_answered and self.draw.random() < self.patience:
            return
        self._send(person, recipients, relation)
        self._perhaps_go_on(person, 0.3 * self.going_on)

    def begin_session(self, person: int) -> None:
        self._send(person, self._recipients(person), self.draw.pick(self.relations))
        self._perhaps_go_on(person, self.going_on)

    def _perhaps_go_on(self, person: int, chance: float) -> None:
        if self.draw.random() < chance:
            self.later(self.pause.drawn(self.draw), partial(self.begin_session, person))


def conversations(draw: Draws, size: int) -> list[Fact]:
    style = draw.choice([CHAT, CHAT, CHAT, MAIL, MAIL, MAIL, RATINGS])
    return Correspondence(draw, size, style).run(sessions=size / 4)
