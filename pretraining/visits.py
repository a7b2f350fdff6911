"""People who visit things, to the second: as in clicks, edits, plays or purchases. One thing leads to the next."""

from collections import defaultdict
from functools import partial

import numpy as np

from pretraining.draws import Draws, Fact
from pretraining.streams import Delay, Stream

# Where a visit goes.
WAYS = SAME_AGAIN, OWN_PAST, LINK, SAME_TOPIC, JUST_VISITED, ANYWHERE = range(6)
_SEASONS = 60  # the appeal of things changes so many times


class Site(Stream):
    """Every setting is drawn anew for each graph. Some then vary from person to person."""

    def __init__(self, draw: Draws, size: int) -> None:
        super().__init__(draw, size, people=max(20, int(size / draw.scale(5, 150))), days=draw.scale(10, 400))
        self.only_once = draw.random() < 0.12  # no one comes back to a thing
        self.relations = draw.popularity(draw.choice([1, 1, 1, 2, 4]), draw.uniform(0.7, 2)).cumsum().tolist()
        self._draw_things(max(20, int(size / draw.scale(8, 300))))
        self._draw_where_they_go()
        self._draw_when_they_go()
        self.own: dict[int, list[int]] = defaultdict(list)
        self.visitors: dict[int, list[int]] = defaultdict(list)
        self.visited: list[int] = []

    def _draw_things(self, things: int) -> None:
        draw = self.draw
        topics = draw.arrays.integers(0, max(1, int(things / draw.scale(3, 40))), things)
        self.topic = topics.tolist()
        self.on_topic = {topic: np.flatnonzero(topics == topic).tolist() for topic in set(self.topic)}
        appeal = draw.popularity(things, draw.uniform(0.2, 1.1))
        self.appeal = (appeal * draw.moods(_SEASONS, things, draw.uniform(0.1, 1.2))).cumsum(1).tolist()
        self.links = [[self._like(thing) for _ in range(1 + draw.geometric(2))] for thing in range(things)]

    def _draw_where_they_go(self) -> None:
        draw = self.draw
        rng = self.draw.arrays
        of_all = np.array([draw.scale(0.3, 30), draw.scale(0.5, 6), 0.5, 0.4, 0.3, 0.6])
        of_all *= rng.lognormal(0, 0.6, len(WAYS))
        ways = of_all * rng.lognormal(0, draw.uniform(0.4, 1.2), (self.people, len(WAYS)))
        if self.only_once:
            ways[:, [SAME_AGAIN, OWN_PAST]] = 0
        self.ways = ways.cumsum(1).tolist()
        self.first_ways = (ways * [draw.scale(0.02, 0.5), 1.5, 0.3, 0.7, 1, 1]).cumsum(1).tolist()  # of a session
        self.memory = draw.uniform(0.3, 1)
        self.visits_seen = draw.scale(10, 2000)

    def _draw_when_they_go(self) -> None:
        draw = self.draw
        rng = self.draw.arrays
        self.going_on = (draw.uniform(0.4, 0.85) ** rng.lognormal(0, 0.5, self.people)).clip(max=0.95).tolist()
        self.pause = Delay(draw.scale(15, 400), draw.uniform(0.9, 1.7))
        self.slowness = rng.lognormal(0, 0.5, self.people).tolist()
        self.watching = draw.scale(0.01, 0.3)  # the chance that a visit brings an earlier visitor back
        self.watch_delay = Delay(draw.scale(200, 20_000), draw.uniform(1.3, 2.5))
        self.basket = draw.choice([0, 0, 0, 0.2, 0.7])  # the chance that the next visit has the same time

    def _like(self, thing: int) -> int:
        return self.draw.choice(self.on_topic[self.topic[thing]])

    def _choose(self, person: int, way: int) -> int:
        draw = self.draw
        their_own = self.own[person]
        if way == SAME_AGAIN and their_own:
            return their_own[-1]
        if way == OWN_PAST and their_own:
            return draw.lately(their_own, self.memory)
        if way == LINK and their_own:
            return draw.lately(self.links[their_own[-1]], 1)
        if way == SAME_TOPIC and their_own:
            return self._like(draw.lately(their_own, 1))
        if way == JUST_VISITED and self.visited:
            return self.visited[-min(int(draw.scale(1, self.visits_seen)), len(self.visited))]
        return draw.pick(self.appeal[min(int(_SEASONS * self.now / self.span), _SEASONS - 1)])

    def _visit(self, person: int, thing: int) -> None:
        draw = self.draw
        visitors = self.visitors[thing]
        if not (self.only_once and thing in self.own[person]):
            self.facts.append((person, draw.pick(self.relations), self.people + thing, int(self.now)))
            if visitors and visitors[-1] != person and draw.random() < self.watching:
                self.later(self.watch_delay.drawn(draw), partial(self._visit, draw.lately(visitors, 0.7), thing))
            self.own[person].append(thing)
            self.visited.append(thing)
            visitors.append(person)
        if draw.random() < self.going_on[person] * (1 - self.watching):
            way = draw.pick(self.ways[person])
            seconds = self.pause.drawn(draw) * self.slowness[person] * (1 if way == SAME_AGAIN else 2)
            self.later(0 if draw.random() < self.basket else seconds, partial(self._go, person, way))

    def _go(self, person: int, way: int) -> None:
        self._visit(person, self._choose(person, way))

    def begin_session(self, person: int) -> None:
        self._go(person, self.draw.pick(self.first_ways[person]))


def visits(draw: Draws, size: int) -> list[Fact]:
    return Site(draw, size).run(sessions=size / 3)
