"""A few invented trees, on which a run keeps its model's outputs. They follow from a manifest's sizes alone.

So they are stored nowhere, and a model folder that keeps such outputs gives no fact away. Stored outputs are of these
very trees, so nothing here ever changes.
"""

from dataclasses import replace

import numpy as np

from stoke_common.invented import numbers
from stoke_prep.shards import CLS, FIRST_ENTITY, MASK, SEP, Batch, Manifest, PaddedTrees

_TREES = 4
_DISPLACEMENTS = (-40, -7, -2, -1, 0, 1, 3, 9)
_BRANCHES_IN_A_LAYER = 2
ENTITIES = 16  # the trees have the first so many


def invented_trees(manifest: Manifest) -> Batch:
    """Return trees that keep the rules of the format, each with a time and an answer."""
    time = (manifest.time.steps - 1) // 2
    trees = [_tree(manifest, number, time) for number in range(_TREES)]
    longest = max(map(len, trees))
    padded = np.array([tree + [(0, 0, 0, 0)] * (longest - len(tree)) for tree in trees], np.int32)
    batch = Batch.of_trees(PaddedTrees(*padded.transpose(2, 0, 1)), manifest.num_entities)
    return replace(batch, time=batch.time + time, answer=np.arange(_TREES, dtype=np.int32) % manifest.num_entities)


def _tree(manifest: Manifest, number: int, time: int) -> list[tuple[int, int, int, int]]:
    """Return each token with its temporal index, its displacement and its branch."""
    draw = numbers(number)
    entities = min(ENTITIES, manifest.num_entities)
    relations = manifest.num_relations
    subject = draw(entities)
    asked = draw(2 * relations)
    tokens = [(CLS, 0, 0, 0)]
    branch = 0
    for layer, (displacement, branches) in enumerate(_layers(manifest, number, time)):
        tokens.append((FIRST_ENTITY + subject, 3 * layer + 1, displacement, 0))
        for place in range(branches):
            branch += 1
            relation = (asked, (asked + relations) % (2 * relations), draw(2 * relations))[draw(3)]
            target = FIRST_ENTITY + draw(entities)
            if displacement == place == 0:
                relation = asked
                target = MASK
            tokens.append((FIRST_ENTITY + manifest.num_entities + relation, 3 * layer + 2, displacement, branch))
            tokens.append((target, 3 * layer + 3, displacement, branch))
    return [*tokens, (SEP, tokens[-1][1] + 1, 0, 0)]


def _layers(manifest: Manifest, number: int, time: int) -> list[tuple[int, int]]:
    """Return each layer's displacement and number of branches, within all that the manifest allows."""
    tree = manifest.tree
    layers = {0: 1}  # the query's own branch
    facts_left = tree.budget or len(_DISPLACEMENTS) * _BRANCHES_IN_A_LAYER
    for displacement in sorted(_DISPLACEMENTS, key=abs)[: len(_DISPLACEMENTS) - number]:
        is_in_window = tree.window is None or abs(displacement) <= tree.window
        is_seen = displacement <= manifest.visibility.steps_ahead and 0 <= time + displacement < manifest.time.steps
        room = min(tree.facts_per_step or _BRANCHES_IN_A_LAYER, _BRANCHES_IN_A_LAYER) - layers.get(displacement, 0)
        facts = min(room, facts_left)
        if is_in_window and is_seen and facts:
            layers[displacement] = layers.get(displacement, 0) + facts
            facts_left -= facts
    return sorted(layers.items())
