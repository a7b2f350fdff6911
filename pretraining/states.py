"""Facts that hold for a while, and are stated again at each step: as in posts, memberships or subscriptions."""

from pretraining.draws import Draws, Fact


def growing_states(draw: Draws, size: int) -> list[Fact]:
    """Invent states whose number grows. After a long time with few facts, most come in the last steps."""
    return states(draw, size, most_steps=300, lateness=draw.scale(2, 12))


def lasting_states(draw: Draws, size: int) -> list[Fact]:
    """Invent states that last. Few hold for good, but the longer one has held, the less likely it is to end."""
    return states(draw, size, most_steps=300, lateness=draw.scale(1, 8), longest=60, most_for_good=0.1)


def states(
    draw: Draws,
    size: int,
    most_steps: int = 120,
    lateness: float = 1,
    longest: float = 15,
    most_for_good: float = 0.4,
) -> list[Fact]:
    """Invent states that begin and end.

    `longest` bounds a relation's median duration, and `most_for_good` the share of its states that never end.
    """
    steps = int(draw.scale(15, most_steps))
    relations = draw.randint(2, 20)
    holders = int(size / draw.scale(6, 40))
    places = int(size / draw.scale(15, 300))
    common = draw.popularity(relations, draw.uniform(0.5, 1.5)).cumsum().tolist()
    lasts = [draw.scale(0.4, longest) for _ in range(relations)]
    spread = draw.uniform(0.7, 1.8)
    growth = draw.uniform(0.3, 1) / lateness
    for_good = [draw.uniform(0, most_for_good) for _ in range(relations)]
    pools = [draw.randrange(4) for _ in range(relations)]  # which quarter of the places; 0 is other holders
    fame = draw.popularity(places, draw.uniform(0.4, 1.1)).cumsum().tolist()
    moving = draw.uniform(0.2, 0.85)
    returning = draw.scale(0.02, 0.3)
    following = draw.uniform(0, 0.5)
    went: dict[int, list[int]] = {}  # where others moved to from each place
    facts: list[Fact] = []
    while len(facts) < size:
        holder = draw.randrange(holders)
        relation = draw.pick(common)
        step = int((steps + 5) * draw.random() ** growth) - 5
        been: list[int] = []
        while step < steps:
            if been and draw.random() < returning:
                place = draw.choice(been)
            elif been and been[-1] in went and draw.random() < following:
                place = draw.choice(went[been[-1]])
            else:
                place = holders + pools[relation] * places + draw.pick(fame)
                place = place if pools[relation] else draw.randrange(holders)
            if been:
                went.setdefault(been[-1], []).append(place)
            been.append(place)
            end = step + 1 + int(lasts[relation] * draw.lognormvariate(0, spread))
            end = steps if draw.random() < for_good[relation] else end
            held = range(max(0, step), min(end, steps))
            facts += [(holder, relation, place, t) for t in held]
            facts += [(place, relation, holder, t) for t in held if not pools[relation] and relation % 2]
            step = end + draw.choice([-1, 0, 0, draw.geometric(3)]) if draw.random() < moving else steps
    return facts
