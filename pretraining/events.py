"""Events that beget events, among actors in groups: as in news, messages or trade."""

from collections import defaultdict

import numpy as np

from pretraining.draws import Draws, Fact


class Society:
    """Every setting is drawn anew for each graph."""

    def __init__(self, draw: Draws, size: int) -> None:
        self.draw = draw
        self.size = size
        rng = draw.arrays
        self.steps = int(draw.scale(80, 900))
        actors = int(size / draw.scale(2.5, 30))
        groups = int(draw.scale(6, 150))
        kinds = draw.randint(2, 8)
        relations = int(draw.scale(1, 12) if draw.random() < 0.15 else draw.scale(20, 250))
        # The first actor of each group stands for it, and is of kind 0.
        might = draw.popularity(groups, draw.uniform(0.5, 1.2))
        self.group = np.append(np.arange(groups), rng.choice(groups, actors, p=might**0.8 / (might**0.8).sum()))
        self.kind = np.append(np.zeros(groups, int), rng.integers(1, kinds, actors))
        self.fame = rng.lognormal(0, draw.uniform(1.2, 2.2), len(self.group))
        self.members = [np.flatnonzero(self.group == group) for group in range(groups)]
        head = draw.scale(0.05, 1)
        for group, members in enumerate(self.members):
            self.fame[group] = (1 + self.fame[members[1:]].sum()) * head * rng.lognormal(0, 0.5)
            self.fame[members] *= might[group] / self.fame[members].sum()
        passing = (rng.random(len(self.group)) < draw.uniform(0.05, 0.6)) & (self.kind > 0)
        self.born = np.where(passing, rng.uniform(-0.3, 1, len(passing)) * self.steps, -1)
        self.gone = np.where(passing, self.born + rng.lognormal(-1, 1, len(passing)) * self.steps, np.inf)
        self.unrest = draw.random() ** 1.5  # at 0, who does what with whom hardly drifts
        self.mood = draw.moods(self.steps, len(self.group), 0.1 + self.unrest * draw.uniform(0.3, 1))
        self.group_mood = draw.moods(self.steps, groups, self.unrest * draw.uniform(0.1, 0.6))
        place = rng.normal(size=(groups, 2))
        near = np.exp(-draw.uniform(0, 2.5) * np.linalg.norm(place[:, None] - place, axis=2))
        ties = rng.lognormal(0, draw.uniform(0.7, 1.6), (groups, groups))
        self.abroad = (ties * ties.T * near * might * (1 - np.eye(groups))).cumsum(1).tolist()
        self.at_home = rng.beta(1, 1, kinds) ** draw.scale(0.3, 1.5)
        self.at_home[0] *= 0.3
        self.liking = rng.lognormal(0, draw.uniform(0.3, 1.3), (2, kinds, kinds))
        self.liking[0, :, 0] *= draw.scale(1, 6)
        self.liking[1, :, 0] *= draw.scale(0.1, 1)

        # Relations lie on a few topics. Which one a pair uses depends on their kinds, and on the pair's own topic.
        common = draw.popularity(relations, draw.uniform(1, 1.7))
        topics = draw.randint(2, 8)
        topic = rng.integers(0, topics, relations)
        self.on_topic = np.where(topic == np.arange(topics)[:, None], 1 + draw.scale(2, 30), 1)
        suited = rng.lognormal(0, draw.uniform(0.5, 1.4), (3, max(2, kinds), relations))
        self.suited = common * suited[0, :kinds, None, None] * suited[1, None, :kinds, None] * suited[2, None, None, :2]
        self.next = self.on_topic[topic] * common * rng.lognormal(0, draw.uniform(0.5, 1.5), (2, relations, relations))
        self.next = self.next.cumsum(2).tolist()
        mirrored = np.where(rng.random(relations) < draw.uniform(0, 0.35), rng.uniform(0.5, 1, relations), 0)
        self.mirrored = mirrored.tolist()
        self.mirror = [draw.pick(row) for row in self.next[1]]
        self.mirror = [r if draw.random() < 0.6 else other for r, other in enumerate(self.mirror)]
        self.fertility = (draw.uniform(0.2, 0.7) * rng.lognormal(0, 0.4, relations)).clip(max=0.9).tolist()
        self.pace = (draw.scale(0.3, 3) * rng.lognormal(0, 0.6, relations)).tolist()
        self.tail = draw.uniform(0.6, 1.3)
        self.memory = draw.uniform(0, 0.9) * self.unrest
        # How a new event finds its object: a past partner, a partner's partner, a habit, or anew.
        self.ways = (np.array([0.7, 0.25, 0.5, 2]) * rng.lognormal(0, 0.7, 4)).cumsum().tolist()
        # What an event begets: the same again, another relation, an answer, or one of three changes of cast.
        self.sequels = (np.array([0.8, 1.3, 0.9, 0.9, 0.5, 0.3]) * rng.lognormal(0, 0.5, 6)).cumsum().tolist()
        # Some graphs have routines that come back whatever the mood, and pairs that keep to their own relations.
        self.routine = draw.uniform(0, 0.5) * (1 - self.unrest)
        self.novelty = draw.scale(1, 30)
        self.used: dict[tuple[int, int], list[int]] = defaultdict(list)
        self.past: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self.topic_of: dict[tuple[int, ...], int] = {}
        self._relations: dict[tuple[int, ...], list[float]] = {}

    def _begin(self, step: int) -> None:
        self.weight = self.fame * self.mood[step] * self.group_mood[step, self.group]
        self.weight *= 1e-6 + np.where((self.born <= step) & (step < self.gone), 1, 0)
        self._members: dict[tuple[int, ...], list[float]] = {}

    def _member(self, group: int, towards: int) -> int:
        key = (group, int(self.group[towards] == group), self.kind[towards])
        if key not in self._members:
            members = self.members[group]
            self._members[key] = (self.weight[members] * self.liking[key[1], key[2], self.kind[members]]).cumsum()
        return int(self.members[group][self.draw.pick(self._members[key])])

    def _relation(self, subject: int, target: int) -> int:
        used = self.used[subject, target]
        keeps = self.draw.random() * (len(used) + self.novelty) < len(used)
        used.append(self.draw.choice(used) if keeps else self._suited(subject, target))
        return used[-1]

    def _suited(self, subject: int, target: int) -> int:
        groups = sorted((self.group[subject], self.group[target]))
        pair = tuple(sorted((subject, target))) if groups[0] == groups[1] else (-groups[0], -groups[1])
        if pair not in self.topic_of or self.draw.random() < 0.1 * self.unrest**2:
            self.topic_of[pair] = self.draw.randrange(len(self.on_topic))
        key = (self.kind[subject], self.kind[target], int(groups[0] == groups[1]), self.topic_of[pair])
        if key not in self._relations:
            self._relations[key] = (self.suited[key[:3]] * self.on_topic[key[3]]).cumsum().tolist()
        return self.draw.pick(self._relations[key])

    def _partner(self, actor: int) -> int:
        return self.draw.lately(self.past[actor], self.memory)[1] if self.past[actor] else actor

    def _new(self, subject: int) -> tuple[int, int, int]:
        draw = self.draw
        way = self.draw.pick(self.ways) if self.past[subject] else 3
        if way == 3:
            group = self.group[subject]
            at_home = draw.random() < self.at_home[self.kind[subject]]
            target = self._member(group if at_home else draw.pick(self.abroad[group]), subject)
        else:
            relation, target = draw.lately(self.past[subject], self.memory)
            if way == 2:
                return (subject, relation, target) if relation >= 0 else (target, ~relation, subject)
            target = self._partner(target) if way == 1 else target
        subject, target = (subject, target) if draw.random() < 0.6 else (target, subject)
        return subject, self._relation(subject, target), target

    def _sequel(self, subject: int, relation: int, target: int) -> tuple[int, int, int]:
        draw = self.draw
        kind = self.draw.pick(self.sequels)
        if kind == 0:
            return subject, relation, target
        cast = [subject, target]
        side = draw.randrange(2)
        if kind == 3:
            cast[side] = self._member(self.group[cast[side]], cast[1 - side])
        elif kind == 4:
            cast[side] = self._partner(cast[draw.randrange(2)])
        elif kind == 5:
            cast[side] = self._member(draw.pick(self.abroad[self.group[cast[side]]]), cast[1 - side])
        answers = kind == 2 or (kind > 2 and draw.random() < 0.25)
        subject, target = cast[::-1] if answers else cast
        if kind > 2 and not answers and draw.random() < 0.45:
            return subject, relation, target
        follows = draw.random() < 0.55
        return subject, draw.pick(self.next[answers][relation]) if follows else self._relation(subject, target), target

    def facts(self) -> list[Fact]:
        draw = self.draw
        facts = []
        due: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        routines: list[tuple[int, int, int]] = []
        week = np.where(np.arange(7) < 2, draw.uniform(0.4, 1), 1)
        rate = self.size / self.steps * (1 - 0.8 * np.mean(self.fertility))
        for step in range(self.steps):
            self._begin(step)
            everyone = self.weight.cumsum()
            today = [self._new(draw.pick(everyone)) for _ in range(draw.arrays.poisson(rate * week[step % 7]))]
            if len(routines) > self.size / 50:
                today = [draw.choice(routines) if draw.random() < self.routine else event for event in today]
            routines += today
            today += [self._sequel(*event) for event in due.pop(step, [])]
            for subject, relation, target in today:  # it grows
                if subject == target:
                    continue
                facts.append((subject, relation, target, step))
                self.past[subject].append((relation, target))
                self.past[target].append((~relation, subject))
                if draw.random() < self.mirrored[relation]:
                    facts.append((target, self.mirror[relation], subject, step))
                for _ in range(draw.geometric(self.fertility[relation])):
                    if delay := int(self.pace[relation] * (draw.paretovariate(self.tail) - 1) + 0.5):
                        due[step + delay].append((subject, relation, target))
                    else:
                        today.append(self._sequel(subject, relation, target))
            if len(facts) > 2 * self.size:
                break
        return facts


def events(draw: Draws, size: int) -> list[Fact]:
    return Society(draw, size).facts()
