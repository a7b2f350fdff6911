"""People who touch things in sessions, as in file histories or shopping: two-sided, bursty and sparse in time."""

from collections import defaultdict

import numpy as np

from pretraining.draws import Draws, Fact

FIRST, LAST, TOUCHES = range(3)  # the relations. There may be several for touching.


class Workshop:
    """Every setting is drawn anew for each graph. Things lie in folders, and folders in areas."""

    def __init__(self, draw: Draws, size: int) -> None:
        self.draw = draw
        self.size = size
        rng = draw.arrays
        self.steps = int(draw.scale(300, 4000))
        folders = int(draw.scale(8, 120))
        self.area = rng.integers(0, draw.randint(2, 8), folders)
        self.appeal = draw.popularity(folders, draw.uniform(0.6, 1.4))
        self.moods = draw.moods(self.steps // 8 + 1, folders, draw.uniform(0.2, 1))
        self.spread = draw.uniform(0.7, 1.8)
        self.memory = draw.uniform(0.3, 1)
        self.things: list[list[int]] = [[] for _ in range(folders)]
        self.folder: list[int] = []
        self.heat: list[float] = []
        self.gone: set[int] = set()
        for folder in range(folders):
            for _ in range(draw.geometric(8) + 1):
                self._make(folder)
        self.staples = [(self._make(0), draw.uniform(0.05, 0.6)) for _ in range(draw.randint(0, 3))]
        self.everyone: list[int] = []
        self.together: dict[int, list[int]] = {}  # the last small session of each thing
        self.own: dict[int, list[int]] = defaultdict(list)
        self.marks_ends = draw.random() < 0.75
        self.touches = draw.popularity(1 if draw.random() < 0.6 else draw.randint(2, 6), 1).cumsum().tolist()
        self.making = draw.scale(0.015, 0.15)
        self.ending = draw.scale(0.003, 0.03)
        self.sweeping = draw.scale(0.002, 0.05)
        self.length = draw.uniform(1, 2.2)
        # Where the next thing comes from: one's own past, everyone's, the last thing's company, its folder, anywhere.
        self.ways = np.array([1, 0.6, 0.7, 1, 0.7]) * rng.lognormal(0, 0.6, 5)

    def _make(self, folder: int) -> int:
        self.things[folder].append(len(self.folder))
        self.folder.append(folder)
        self.heat.append(self.draw.lognormvariate(0, self.spread))
        return len(self.folder) - 1

    def _in(self, folder: int) -> int:
        things = self.things[folder]
        return self.draw.choices(things, [self.heat[thing] for thing in things])[0]

    def _session(self, person: int, taste: list[float], ways: list[float]) -> list[tuple[int, int]]:
        draw = self.draw
        touched = []
        last = self._in(self.draw.pick(taste))
        for _ in range(min(60, int(draw.paretovariate(self.length) + draw.geometric(0.8)))):
            way = draw.pick(ways)
            relation = TOUCHES + draw.pick(self.touches)
            if draw.random() < self.making:
                last = self._make(self.folder[last])
                relation = FIRST
            elif way < 2 and (past := (self.own[person], self.everyone)[way]):
                last = draw.lately(past, self.memory)
            elif way == 2 and last in self.together:
                last = draw.choice(self.together[last])
            else:
                last = self._in(self.folder[last] if way == 3 else draw.pick(taste))
            touched.append((LAST if relation != FIRST and draw.random() < self.ending else relation, last))
        things = [thing for _, thing in touched]
        self.own[person] += things
        self.everyone += things
        self.together |= dict.fromkeys(things, things)
        return touched + [(TOUCHES, thing) for thing, share in self.staples if draw.random() < share]

    def _sweep(self, folder: int, share: float, whole_area: bool) -> list[tuple[int, int]]:
        folders = np.flatnonzero(self.area == self.area[folder]) if whole_area else [folder]
        return [(TOUCHES, thing) for f in folders for thing in self.things[f] if self.draw.random() < share][:400]

    def _move(self, folder: int) -> list[tuple[int, int]]:
        old = [thing for thing in self.things[folder] if thing not in self.gone]
        return [(LAST, thing) for thing in old] + [(FIRST, self._make(folder)) for _ in old]

    def _days(self, rate: float, first: float, length: float) -> list[int]:
        """Return when someone works: in bursts."""
        draw = self.draw
        steps = np.arange(max(0, int(first)), int(min(self.steps, max(0, first + length))))
        if not len(steps):
            return []
        busy = draw.moods(len(steps), 1, draw.uniform(0.5, 1.4))[:, 0]
        return np.repeat(steps, draw.arrays.poisson((rate * busy / busy.mean()).clip(max=5))).tolist()

    def facts(self) -> list[Fact]:
        draw = self.draw
        rng = self.draw.arrays
        sessions = self.size / 2.5
        regulars = int(draw.scale(3, 80))
        visiting = draw.uniform(0.08, 0.5)
        shares = draw.popularity(regulars, draw.uniform(0.8, 2))
        days = []
        for share in shares / shares.sum():
            length = self.steps * draw.uniform(0.1, 0.7)
            first = draw.uniform(-length / 2, self.steps - length / 2)
            days.append(self._days(sessions * (1 - visiting) * share / length, first, length))
        for _ in range(int(sessions * visiting / 2)):
            gaps = [int(draw.scale(1, 400)) for _ in range(int(draw.paretovariate(1.6)) - 1)]
            days.append(np.cumsum([draw.randrange(self.steps), *gaps]).tolist())
        chores = {}  # the same folder, again and again
        for _ in range(draw.geometric(1)):
            person = draw.randrange(regulars) if draw.random() < 0.5 else len(days)
            if person == len(days):
                days.append([])
            folder = draw.randrange(len(self.things))
            share = draw.uniform(0.3, 1)
            first = draw.randrange(self.steps)
            for _ in range(draw.geometric(30)):
                self._make(folder)
            period = draw.choice([7, 7, 14, 30, 90])
            exact = draw.random() < 0.5
            for _ in range(draw.geometric(25)):
                first += period if exact else 1 + draw.geometric(period)
                days[person].append(first)
                chores[first, person] = folder, share
        tastes = rng.lognormal(0, draw.uniform(0.3, 1.5), (len(days), len(self.things))) * self.appeal
        facts: list[Fact] = []
        for step, person in sorted((step, person) for person, active_days in enumerate(days) for step in active_days):
            if step >= self.steps or len(facts) > 2 * self.size:
                break
            taste = (tastes[person] * self.moods[step // 8]).cumsum().tolist()
            if (step, person) in chores:
                touched = self._sweep(*chores[step, person], whole_area=False)
            elif draw.random() < self.sweeping * (1 if person < regulars else 0.4):
                folder = draw.pick(taste)
                area = draw.random() < 0.5
                touched = self._move(folder) if draw.random() < 0.1 else self._sweep(folder, draw.scale(0.1, 1), area)
            else:
                touched = self._session(person, taste, self.ways.cumsum().tolist())
            for relation, thing in touched:
                if thing not in self.gone:
                    facts.append((person, relation if self.marks_ends else TOUCHES, len(days) + thing, step))
                    if relation == LAST:
                        self.gone.add(thing)
                        self.heat[thing] = 1e-9
        return facts


def sessions(draw: Draws, size: int) -> list[Fact]:
    return Workshop(draw, size).facts()
