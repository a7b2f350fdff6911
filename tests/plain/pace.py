"""The features of pace, from lists of facts. This is their exact definition.

`known` counts the events of each fact that the query sees, in both directions.
"""

from collections import Counter, defaultdict
from itertools import accumulate
from math import ceil, gcd

from tests.plain.layers import best, fading, layers


def on_grid(known, time, cut):
    """The facts, the query's time and its cut, counted in the greatest common divisor of the gaps so far."""
    steps = sorted({fact[3] for fact in known})
    stride = gcd(*(step - steps[0] for step in steps)) or 1
    origin = steps[0] % stride if steps else 0
    moved = Counter({(s, r, o, (t - origin) // stride): events for (s, r, o, t), events in known.items()})
    return moved, ceil((time - origin) / stride), (cut - origin) // stride


def odds(part, whole):
    return (part + 0.1) / (whole - part + 1)


class Pace:
    """As one query sees the stream."""

    def __init__(self, known, query, cut, num_relations):
        self.known, (self.subject, self.relation, self.time), self.cut = known, query, cut
        self.num_relations, self.facts_of = num_relations, defaultdict(list)
        for fact in known:
            self.facts_of[fact[0]].append(fact)
        self.outs = [fact for fact in known if self.is_out(fact)]
        self.events_at = Counter(fact[3] for fact in known.elements() if self.is_out(fact))
        self.events = self.events_at.total()
        steps = sorted({fact[3] for fact in known})
        self.events_until = dict(zip(steps, accumulate(self.events_at[step] for step in steps), strict=True))
        self.steps = {entity: sorted({fact[3] for fact in own}) for entity, own in self.facts_of.items()}
        first = min((fact[3] for fact in known), default=0)
        self.pace = (self.time - first) * len({fact[0] for fact in self.outs}) / self.events if known else 1

    def is_out(self, fact):
        return fact[1] // self.num_relations == self.relation // self.num_relations

    def fresh(self, facts):
        return max((self.pace / (self.time - fact[3]) for fact in facts), default=0)

    def steps_of(self, entity):
        return self.steps.get(entity, [])

    def of_stream(self):
        """The query's features, and how many facts are replies."""
        counts = Counter()
        meetings = defaultdict(list)
        for fact in self.known:
            meetings[fact[0], fact[2]].append(fact)
        for s, _, o, t in self.outs:
            earlier = [fact for fact in meetings[s, o] if fact[3] < t]
            previous = max((step for step in self.steps_of(s) if step < t), default=None)
            met = max((fact[3] for fact in earlier), default=-1)
            met_out = max((fact[3] for fact in earlier if self.is_out(fact)), default=-1)
            counts.update(repeats=int(met_out >= 0), stays=int(met_out == previous), replies=int(met > met_out))
            counts.update(quick_replies=int(met > met_out and met == previous))
        facts, own = len(self.outs), self.facts_of[self.subject]
        features = {
            f"stream_{name}": odds(counts[name], facts) for name in ("repeats", "stays", "replies", "quick_replies")
        }
        return features | {
            "asks_for_object": 4 if self.relation < self.num_relations else 0,
            "stream_events_per_step": self.events / max(1, len({fact[3] for fact in self.known})),
            "stream_copies": odds(self.events - facts, self.events),
            "stream_together": odds(facts - len({(fact[0], fact[3]) for fact in self.outs}), facts),
            "stream_new_answers": odds(len({fact[2] for fact in self.outs}), facts),
            "subject_out_fresh": self.fresh(filter(self.is_out, own)),
            "subject_back_fresh": self.fresh(fact for fact in own if not self.is_out(fact)),
        }, counts["replies"]

    def follow_leads(self, pool):
        """Note in `pool` what the leads bring. Its partners have their `nearness` and `closeness`."""
        scores = {o: f["nearness"] + f["closeness"] / 1000 for o, f in pool.items() if o != self.subject}
        leads = best(scores, 8)
        for lead in leads:
            weight = 16 * pool[lead]["nearness"] / sum(pool[other]["nearness"] for other in leads)
            read = [layer for _, layer in layers(self.facts_of[lead], self.cut, 48, 64)]
            mass = 1 + sum(fading(turn) * len(layer) for turn, layer in enumerate(read))
            meeting = next((layer for layer in read if any(fact[2] == self.subject for fact in layer)), None)
            for turn, layer in enumerate(read):
                for fact in (fact for fact in layer if fact[2] != self.subject):
                    f, share = pool[fact[2]], weight * fading(turn) / mass
                    f["hops_fresh"] += weight / (1 + 30 / self.fresh([fact])) ** 2
                    f["hops_together"] += weight / len(layer) if layer is meeting else 0
                    f["hops_out" if self.is_out(fact) else "hops_back"] += share
                    if not self.is_out(fact):
                        self._follow_sequels(pool, fact, share)

    def _follow_sequels(self, pool, fact, share):
        lead, _, other, then = fact
        for later, step in enumerate([step for step in self.steps_of(other) if step >= then][:5]):
            layer = [fact for fact in self.facts_of[other] if fact[3] == step]
            for o in (fact[2] for fact in layer if self.is_out(fact) and fact[2] != lead):
                if later == 0 and len(layer) <= 16:
                    pool[o]["company"] += 4 * share / len(layer)
                elif later > 0 and len(layer) <= 4:
                    pool[o]["next"] += 4 * share / len(layer) / later

    def of_activity(self, candidate):
        features = Counter()
        for fact in self.facts_of[candidate]:
            role = "asker" if self.is_out(fact) else "answer"
            since = self.events - self.events_until[fact[3]]
            features.update({f"{role}_events_{life}": self.known[fact] * 0.5 ** (since / life) for life in (100, 3000)})
            features[f"{role}_fresh"] = max(features[f"{role}_fresh"], self.fresh([fact]))
        return features

    def describe_contacts(self, read, candidates):
        """`read` are the subject's layers, the latest first."""
        for way in ("out", "back"):
            of_way = [[fact for fact in layer if self.is_out(fact) == (way == "out")] for layer in read]
            met = set()
            for turn, layer in enumerate(filter(None, of_way)):
                for fact in (fact for fact in layer if fact[2] in candidates):
                    f, events, fresh = candidates[fact[2]], self.known[fact], self.fresh([fact])
                    their_turn = sum(step > fact[3] for step in self.steps_of(fact[2]))
                    f.update({f"{way}_paces_{p}": events / (1 + 1 / (p * fresh)) ** 2 for p in (0.003, 0.1, 3)})
                    f.update({f"{way}_turns_{life}": events * 0.5 ** (turn / life) for life in (1, 16)})
                    f.update({f"their_turns_{life}": 0.5 ** (their_turn / life) for life in (1, 16)})
                    if fact[2] not in met:
                        f[f"{way}_fresh"], f[f"{way}_nearness"] = fresh, 16 / (1 + len(met))
                met |= {fact[2] for fact in layer}

    def describe_habits(self, read, candidates, pool):
        """Returns the query's own features."""
        sums = Counter()
        for turn, layer in enumerate(read):
            weight, before = fading(turn // 4), [*read, []][turn + 1]
            cue = sum(pool[fact[2]]["nearness"] ** 2 / len(before) for fact in before)
            chosen = {fact[2] for earlier in read[turn + 1 :] for fact in earlier if self.is_out(fact)}
            for o in (fact[2] for fact in layer if self.is_out(fact)):
                ways = {self.is_out(fact) for fact in before if fact[2] == o}
                sums.update(all=weight, repeats=weight * (o in chosen))
                sums.update(stays=weight * (True in ways), replies=weight * (False in ways))
                if o in candidates:
                    candidates[o]["own_next"] += 4 * weight * cue
        return {f"subject_{name}": odds(sums[name], sums["all"]) for name in ("repeats", "stays", "replies")}
