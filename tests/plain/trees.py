"""The slow, obvious tree builder that the kernels must equal. It follows docs/trees.md line by line."""

from collections import Counter, defaultdict


def neighbours_by_subject(facts, num_relations):
    found = defaultdict(set)
    for s, r, o, t in facts:
        found[s].add((r, o, t))
        found[o].add((r + num_relations, s, t))
    return found


def plain_tree(neighbours, query, settings, num_entities, num_relations, without=None):
    """`query` is (s, r, t), and `without` a neighbour (r, o, t) of s to do without."""
    s, r, t = query
    known = set(neighbours.get(s, ()))
    if without:
        known.discard(tuple(without))
        if without[1] == s:
            known.discard(((without[0] + num_relations) % (2 * num_relations), s, without[2]))
    layers = (
        wide_layers(known, r, t, settings, num_relations) if settings.budget else window_layers(known, r, t, settings)
    )
    rows, branch = [(1, 0, 0, 0)], 0
    for k, time in enumerate(sorted(layers)):
        rows.append((4 + s, 3 * k + 1, time - t, 0))
        for relation, target in layers[time]:
            branch += 1
            rows.append((4 + num_entities + relation, 3 * k + 2, time - t, branch))
            rows.append((3 if target is None else 4 + target, 3 * k + 3, time - t, branch))
    rows.append((2, rows[-1][1] + 1, 0, 0))
    return [list(column) for column in zip(*rows, strict=True)]


def window_layers(known, r, t, settings):
    near = [fact for fact in known if abs(fact[2] - t) <= settings.window]
    count = Counter((relation, target) for relation, target, _ in near)
    near.sort(key=lambda f: (settings.strategy == "rff" and f[0] != r, -count[f[:2]], f[0], f[1]))
    layers = defaultdict(list, {t: [(r, None)]})
    for relation, target, time in near:
        if len(layers[time]) < settings.facts_per_step:
            layers[time].append((relation, target))
    return layers


def wide_layers(known, r, t, settings, num_relations):
    def cost(fact):
        relation, target, time = fact
        kind = 0 if relation == r else 1 if abs(relation - r) == num_relations else 2
        return (1 + 2 * abs(time - t)) * (3, 5, 22)[kind], kind, time >= t, relation, target

    pool, seen, priced = sorted(known, key=cost)[: 8 * settings.budget], Counter(), []
    for place, fact in enumerate(pool):
        seen[fact[1]] += 1
        priced.append((cost(fact)[0] * seen[fact[1]], place))
    layers = defaultdict(list, {t: [(r, None)]})
    for place in sorted(place for _, place in sorted(priced)[: settings.budget]):
        layers[pool[place][2]].append(pool[place][:2])
    return layers
