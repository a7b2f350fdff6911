"""A small synthetic graph of invented countries, whose regularities a model can learn.

Dealings come in episodes between two countries: one kind of event recurs for some days, and most get a reply on
the same day. A few events are noise.
"""

import random
from datetime import date, timedelta
from itertools import product

from stoke_read.table import Table, from_rows

_COUNTRIES = [
    start + end
    for start, end in product(
        ("Avel", "Bront", "Cald", "Dorv", "Esk", "Fenn", "Galv", "Hyl", "Ist", "Jorv", "Kest", "Lum"),
        ("ania", "mark", "oria", "stan", "ovia", "heim", "essa", "land"),
    )
]
_REPLIES = {
    "Make a visit": "Host a visit",
    "Propose talks": "Agree to talks",
    "Appeal for aid": "Provide aid",
    "Accuse": "Deny responsibility",
    "Threaten": "Protest",
    "Sign agreement": "Sign agreement",
}
_DAYS = 180
_EPISODES = 1100
_NOISE = 300


def demo_table() -> Table:
    # `random.random` is the one draw that Python promises to keep the same from version to version.
    draw = random.Random(0).random

    def pick(count: int, skew: float = 1.0) -> int:
        return int(count * draw() ** skew)

    def other_than(country: int) -> int:
        return (country + 1 + pick(len(_COUNTRIES) - 1)) % len(_COUNTRIES)

    relations = list(_REPLIES)
    partners = [[other_than(country) for _ in range(12)] for country in range(len(_COUNTRIES))]
    events = set()
    for _ in range(_EPISODES):
        subject = pick(len(_COUNTRIES), 1.5)
        target = partners[subject][pick(12)]
        relation = relations[pick(len(relations))]
        day = pick(_DAYS)
        for _ in range(2 + pick(5)):
            events.add((subject, relation, target, day))
            if draw() < 0.7:
                events.add((target, _REPLIES[relation], subject, day))
            day += 1 + pick(3)
    for _ in range(_NOISE):
        subject = pick(len(_COUNTRIES))
        target = other_than(subject)
        events.add((subject, relations[pick(len(relations))], target, pick(_DAYS)))
    rows = [
        (_COUNTRIES[subject], relation, _COUNTRIES[target], str(date(2024, 1, 1) + timedelta(day)))
        for subject, relation, target, day in sorted(events)
        if day < _DAYS
    ]
    return from_rows("the demo", rows)
