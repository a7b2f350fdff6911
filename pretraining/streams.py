"""What the invented streams share: a clock with days and nights, people who come and go, and a queue of events."""

import heapq
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pretraining.draws import Draws, Fact

HOUR = 3600
DAY = 86_400


class Delay(NamedTuple):
    """Log-normal, in seconds."""

    median: float
    spread: float

    def drawn(self, draw: Draws) -> float:
        return 1 + self.median * math.exp(draw.gauss(0, self.spread))


class Stream:
    """Times are seconds. A subclass says how a session begins, and what each event sets off."""

    def __init__(self, draw: Draws, size: int, people: int, days: float) -> None:
        self.draw = draw
        self.size = size
        self.people = people
        self.span = days * DAY
        self.facts: list[Fact] = []
        self.now = 0.0
        self._queue: list[tuple[float, int, Callable[[], None]]] = []
        self._tickets = itertools.count()  # what is due at one time keeps its order

        rng = draw.arrays
        self.zeal = rng.lognormal(0, draw.uniform(0.9, 2), people).clip(max=60)  # how active each person is
        is_passing = rng.random(people) < draw.uniform(0.1, 1) ** 0.5
        arrival = (1.3 * rng.random(people) ** draw.scale(0.6, 2.5) - 0.3) * self.span
        stay = draw.scale(0.03, 0.5) * self.span * rng.lognormal(0, 1, people) * self.zeal**0.4
        self.arrives = np.where(is_passing, arrival, -self.span)
        self.leaves = np.where(is_passing, arrival + stay, 2 * self.span)
        self._at_night = draw.uniform(0.02, 0.5)
        self._at_weekends = draw.uniform(0.1, 1)
        self._hours_ahead = rng.normal(0, draw.scale(1, 6), people).tolist()

    def is_awake(self, person: int, time: float) -> bool:
        """Draw whether someone is awake, by the person's hour of the day, and by the day of the week."""
        by_hour = 1 if 8 <= (time / HOUR + self._hours_ahead[person]) % 24 < 22 else self._at_night
        by_day = 1 if time // DAY % 7 < 5 else self._at_weekends
        return self.draw.random() < by_hour * by_day

    def later(self, seconds: float, act: Callable[[], None]) -> None:
        heapq.heappush(self._queue, (self.now + seconds, next(self._tickets), act))

    def begin_session(self, person: int) -> None:
        raise NotImplementedError

    def run(self, sessions: float) -> list[Fact]:
        """Start about so many sessions, and play out all that follows from them."""
        rng = self.draw.arrays
        first = self.arrives.clip(0, self.span)
        last = self.leaves.clip(0, self.span)
        weight = self.zeal * (last - first) ** 0.6
        people = rng.choice(self.people, int(1.5 * sessions), p=weight / weight.sum())
        times = first[people] + (last - first)[people] * rng.random(len(people)) ** self.draw.uniform(1, 2)
        for person, time in zip(people.tolist(), times.tolist(), strict=True):
            if self.is_awake(person, time):
                self.later(time, partial(self.begin_session, person))
        while self._queue and len(self.facts) < 2 * self.size and self.now < self.span:
            self.now, _, act = heapq.heappop(self._queue)
            act()
        return self.facts
