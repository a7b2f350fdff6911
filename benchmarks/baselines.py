"""Baselines that need no training: `python -m benchmarks.baselines SHARDS [SPLIT]`."""

import sys
from collections import defaultdict

import numpy as np

from stoke_prep.shards import Shards, both_directions
from stoke_train import Evaluator
from stoke_train.cli.text import metrics_table
from stoke_train.features.sight import known_facts


def baselines(shards: Shards, split: str) -> dict[str, dict[str, float]]:
    """`frequency` counts how often a candidate is the object of the query's relation in train.

    `recurrence` sums 1 / (1 + distance in time) over the subject's train facts with the candidate. Facts with another
    relation than the query's count a tenth, and frequency breaks ties. Neither was tuned.
    """
    entities, relations = shards.manifest.num_entities, shards.manifest.num_relations
    facts = both_directions(np.concatenate(list(known_facts(shards))), relations)
    frequency = np.zeros((2 * relations, entities))
    np.add.at(frequency, (facts[:, 1], facts[:, 2]), 1 / len(facts))
    history = defaultdict(list)
    for i, subject in enumerate(facts[:, 0].tolist()):
        history[subject].append(i)
    known = {subject: facts[rows].T for subject, rows in history.items()}
    evaluators = {name: Evaluator(shards, split) for name in ("frequency", "recurrence")}
    for batch in shards.batches(split):
        scores = frequency[batch.relation]
        evaluators["frequency"].add(scores)
        scores *= 1e-6
        for row, subject, asked, when in zip(scores, batch.subject, batch.relation, batch.time, strict=True):
            if subject in known:
                _, relation, target, time = known[subject]
                row += np.bincount(target, np.where(relation == asked, 1, 0.1) / (1 + abs(time - when)), entities)
        evaluators["recurrence"].add(scores)
    return {name: evaluator.result().metrics() for name, evaluator in evaluators.items()}


if __name__ == "__main__":
    data, wanted = Shards(sys.argv[1]), (sys.argv[2:] or ["test"])[0]
    print(metrics_table(f"{data.manifest.title}, {wanted}", baselines(data, wanted)))
