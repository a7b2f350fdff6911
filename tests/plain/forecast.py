"""A forecast's candidates, features and baselines, from lists of facts. This is their exact definition.

Every function is given the facts that the query sees and no others, in both directions: a Counter of (s, r, o, t).
"""

from collections import Counter, defaultdict
from math import inf, log2, sqrt

from tests.plain.layers import best, fading, layers
from tests.plain.pace import Pace, on_grid

LIVES = {"1": 1, "4": 4, "16": 16, "128": 128, "all": inf}
TURNS = (0.5, 2, 8)


def seen_by(facts, num_relations, time, horizon):
    past = [fact for fact in facts if fact[3] <= time - horizon]
    return Counter(fact for s, r, o, t in past for fact in ((s, r, o, t), (o, r + num_relations, s, t)))


def byte(value):
    return min(255, round(12 * log2(1 + 32 * value)))


def relation_features(known, r, size, most_lift):
    """Each relation's lift and prompt for `r`, and the features of `r` itself."""
    counted = set()
    for step in sorted({fact[3] for fact in known}):
        so_far = {fact for fact in known if fact[3] <= step}
        counted = so_far if len(so_far) > 1.1 * len(counted) else counted
    facts, events, met, continued = Counter(fact[1] for fact in counted), [], 0, 0
    of_pair = defaultdict(list)
    for s, p, o, when in counted:
        of_pair[s, o].append((p, when))
    for s, later, o, t in counted:
        before = [(p, when) for p, when in of_pair[s, o] if when < t]
        met += later == r and bool(before)
        before = [(p, when) for p, when in before if when in sorted({when for _, when in before})[-4:]]
        if len(before) <= 32:
            events += [(p, later, 0.5 ** ((t - when - 1) / 2)) for p, when in before]
            continued += later == r and (r, t - 1) in before
    ours, lift, prompt = [event for event in events if event[1] == r], {}, {}
    for p in range(size):
        expected = len(ours) / (len(events) + 1) * sum(event[0] == p for event in events)
        lift[p] = min(most_lift, (0.5 + sum(event[0] == p for event in ours)) / (0.5 + expected))
        expected = sum(event[2] for event in ours) / (len(counted) + 1) * facts[p]
        prompt[p] = min(most_lift, (0.5 + sum(event[2] for event in ours if event[0] == p)) / (0.5 + expected))
    own = {"relation_share": 100 * (facts[r] + 1) / (len(counted) + 2), "relation_lift": lift[r]}
    own["relation_met_before"] = (met + 1) / (facts[r] - met + 1)
    return lift, prompt, own | {"relation_continued": (continued + 0.1) / (facts[r] - continued + 1)}


def plain_candidates(known, query, horizon, num_relations, limits, most_objects=256):
    """For `query`, (s, r, t): each candidate's features by name, and the query's own. `limits` is as in a manifest."""
    (s, r, t), size = query, 2 * num_relations
    cut, inverse = t - horizon, (r + num_relations) % size
    if limits["revision"] >= 2:
        known, t, cut = on_grid(known, t, cut)
    pace = Pace(known, (s, r, t), cut, num_relations)
    lift, prompt, own = relation_features(known, r, size, limits["most_lift"])
    own, pool = Counter(own), defaultdict(Counter)

    def facts_of(entity, relation=None):
        return [fact for fact in pace.facts_of[entity] if relation in (None, fact[1])]

    def read(facts, limit):
        return layers(facts, cut, limits[limit], min(limits["crowd"], 16 * limits[limit]))

    def summed(name, facts):
        ages = [cut - fact[3] for fact in facts]
        found = {f"{name}_{label}": sum(0.5 ** (age / life) for age in ages) for label, life in LIVES.items()}
        return found | {f"{name}_idle": 1 + min(ages, default=-1), f"{name}_age": 1 + max(ages, default=-1)}

    history, asked = read(facts_of(s), "of_subject"), read(facts_of(s, r), "of_asked")
    steps, via_steps = {age: fading(turn) for turn, (age, _) in enumerate(history)}, Counter()
    for turn, (age, layer) in enumerate(history):
        met_since = len(pool)
        for _, p, o, _ in layer:
            f = pool[o]
            f["nearness"] = f["nearness"] or 1 / (1 + met_since)
            f["closeness"] += fading(turn)
            f.update(own=fading(age) * (0.3 + lift[p]), bond=fading(age), affine_turns=0.5 ** (turn / 2) * lift[p])
            for name, weight in {
                "pair": 1,
                "affine": lift[p],
                "prompt": prompt[p],
                "inverse": int(p == inverse),
            }.items():
                f.update({f"{name}_{label}": weight * 0.5 ** (age / life) for label, life in LIVES.items()})
            f.update({f"pair_turns_{life}": 0.5 ** (turn / life) for life in TURNS})
            f["pair_outward"] += 0.5 ** (age / 128) if p // num_relations == r // num_relations else 0
            f["best_lift"] = max(f["best_lift"], lift[p] * fading(age))
    for o, f in pool.items():
        ages = [age for age, layer in history if any(fact[2] == o for fact in layer)]
        f.update(pair_idle=1 + ages[0], pair_idle_before=1 + [*ages, -1][1], pair_age=1 + ages[-1])
        f.update(pair_steps_all=len(ages), pair_steps_16=sum(0.5 ** (age / 16) for age in ages))
        f["pair_weekly"] = sum(0.5 ** (age / 16) for age in ages if (age + t - cut) % 7 == 0)
    own["partners"] = len(pool)
    for turn, (age, layer) in enumerate(asked):
        for _, _, o, _ in layer:
            f = pool[o]
            f.update({f"same_{label}": 0.5 ** (age / life) for label, life in LIVES.items()}, answered=fading(turn))
            f.update({f"same_turns_{life}": 0.5 ** (turn / life) for life in TURNS})
            f["same_idle"], f["same_age"] = f["same_idle"] or 1 + age, 1 + age
    last_answers = {fact[2] for _, layer in asked[:1] for fact in layer}
    own.update(answers=sum(f["answered"] > 0 for f in pool.values()), last_answers=len(last_answers))

    vias = best({o: f["bond"] + f["answered"] / 2 for o, f in pool.items() if o != s}, limits["vias"])
    for via, score in vias.items():
        onward, of_via = read(facts_of(via), "of_via"), pool[via]
        share = 16 * sqrt(score) / sum(map(sqrt, vias.values()))
        mass = 1 + sum(fading(age) * len(layer) for age, layer in onward)
        for _, layer in read([fact for fact in facts_of(via) if cut + 1 - fact[3] == of_via["pair_idle"]], "of_via"):
            for o in (fact[2] for fact in layer if fact[2] != s):
                pool[o]["paths_together"] += share / len(layer)
        via_steps.update({age: share / sqrt(len(onward)) for age, _ in onward})
        ends = [(age, p, o) for age, layer in onward for _, p, o, _ in layer if o != s]
        for age, p, o in ends:
            weight = share / mass * fading(age)
            pool[o].update(paths=weight, paths_affine=weight * lift[p], paths_same=8 * weight if p == r else 0)
            pool[o]["paths_recent"] += sqrt(of_via["pair_4"] / mass) * 0.5**age
            pool[o]["paths_from_answers"] += 8 * of_via["answered"] / mass * fading(age)
        for o in {o for _, _, o in ends}:
            pool[o]["paths_vias"] += 1

    def objects_of(relation):
        entries = []
        for step in {fact[3] for fact in known}:
            counts = Counter(fact[2] for fact in known if (fact[1], fact[3]) == (relation, step))
            floor = sorted([*counts.values(), *[0] * (most_objects + 1)], reverse=True)[most_objects]
            entries += [(count, relation, o, step) for o, count in counts.items() if count > floor]
        return entries

    latest, popular = layers(objects_of(r), cut, limits["of_relation"], inf), Counter()
    for turn, (_, layer) in enumerate(latest):
        popular.update({o: count * fading(turn) for count, _, o, _ in layer})
    for o, weight in popular.items():
        pool[o]["popular"] = 100 * weight / (1 + popular.total())
    own.update(relation_spread=len(popular), relation_idle=1 + latest[0][0] if latest else 0)

    total = 1 + sum(f["own"] + 4 * f["answered"] for f in pool.values())
    rough = {
        o: (f["own"] + 4 * f["answered"]) / total
        + 0.2 * (f["paths"] + (f["paths_affine"] + f["paths_same"] + f["paths_together"]) / 2) / 16
        + 0.001 * f["popular"]
        for o, f in pool.items()
    }
    of_stream, replies = pace.of_stream()
    if limits["revision"] >= 2:
        pace.follow_leads(pool)
        for turn, (_, layer) in enumerate(layers(objects_of(inverse), cut, 48, 4)):
            for _, _, o, _ in layer:
                pool[o]["about"] += fading(turn) / len(layer)
        one_sided = min(1, 20 * (replies + 0.1) / (len(pace.outs) + 1))
        closeness = 1 + sum(f["closeness"] for f in pool.values())
        for o, f in pool.items():
            near = f["hops_out"] + f["hops_back"] + f["hops_together"] + f["hops_fresh"] / 4 + f["about"]
            from_leads = (f["next"] + f["company"]) / 4 + one_sided * near / 2
            rough[o] = rough.get(o, 0) + 0.5 * f["closeness"] / closeness + 0.1 * from_leads / 16
    fit = {
        o: score * sqrt((len(facts_of(o, inverse)) + 0.5) / (own["relation_share"] / 100 * len(facts_of(o)) + 0.5))
        for o, score in best(rough, limits["shortlist"]).items()
    }
    found = {o: Counter(pool[o]) for o in last_answers | best(fit, limits["candidates"]).keys()}
    for c, f in found.items():
        f.update(summed("active", facts_of(c)) | summed("role", facts_of(c, inverse)), is_subject=4 if c == s else 0)
        f.update(summed("inverse_role", facts_of(c, r)) | dict(pace.of_activity(c)))
        recent = read(facts_of(c), "of_candidate")
        f["in_step_subject"] = 4 * sum(steps.get(age, 0) for age, _ in recent if age < 4095) / len(recent)
        f["in_step_vias"] = sum(via_steps[age] for age, _ in recent if age < 4095) / len(recent)
        others = [(fading(age), p, o) for age, layer in recent for _, p, o, _ in layer if o != s]
        scale = 4 / (0.5 + sum(weight for weight, _, _ in others))
        f["suits"] = scale * sum(weight * lift[(p + num_relations) % size] for weight, p, _ in others)
        kinds = {"": "bond", "_recent": "pair_4", "_answered": "answered", "_of_friends": "paths"}
        for name, column in (kinds | {"_together": "paths_together"}).items():
            f["friends" + name] = scale * sum(weight * pool[o][column] for weight, _, o in others)
    own.update(summed("subject", facts_of(s)) | summed("asked", facts_of(s, r)), candidates=len(found))
    contacts = layers(facts_of(s), cut, min(512, limits["of_subject"]), min(limits["crowd"], 16 * limits["of_subject"]))
    contacts = [layer for _, layer in contacts]
    pace.describe_contacts(contacts, found)
    own.update(of_stream | pace.describe_habits(contacts, found, pool))
    return found, own


def plain_baselines(known, query, num_entities, num_relations, settings):
    """Each entity's score under each baseline: a pair, whose second part breaks ties."""
    s, r, _ = query

    def decayed(life, c):
        facts = [fact for fact in known if fact[1:3] == (r, c)]
        own = [fact for fact in facts if fact[0] == s]
        return round(log_of_decayed_count(own, life), 10), round(log_of_decayed_count(facts, 6 * life), 10)

    def last_contact(c):
        either = settings["last_contact"]["either_direction"]
        facts = [fact for fact in known if fact[2] == c and (either or fact[1] // num_relations == r // num_relations)]
        return tuple(max([-1, *(fact[3] for fact in facts if own in (None, fact[0]))]) for own in (s, None))

    lives = {"recency": 5, "frequency": inf, "tuned_recency": settings["tuned_recency"]["half_life"]}
    scores = {name: [decayed(life, c) for c in range(num_entities)] for name, life in lives.items()}
    return scores | {"last_contact": list(map(last_contact, range(num_entities)))}


def log_of_decayed_count(facts, half_life):
    """As decayed back to step 0. A short half-life would take the count itself out of a float's range."""
    latest = max((fact[3] for fact in facts), default=None)
    return latest / half_life + log2(sum(0.5 ** ((latest - fact[3]) / half_life) for fact in facts)) if facts else -inf
