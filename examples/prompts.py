"""The shards as prompts for a language model, in JSON Lines: `python examples/prompts.py SHARDS SPLIT > FILE.jsonl`."""

import json
import sys
from collections import defaultdict

from stoke_prep.shards import Shards

shards, split = Shards(sys.argv[1]), sys.argv[2]
first = 0
for batch in shards.batches(split, 4096):
    rows, facts = range(first, first + len(batch)), defaultdict(str)
    for branch in shards.trees(split, rows).to_pylist():
        facts[branch["query"]] += "{time}: {subject} | {relation} | {object}\n".format_map(branch)
    for row, subject, relation, time, answer in zip(
        rows, batch.subject, batch.relation, batch.time, batch.answer, strict=True
    ):
        inverse, relation = divmod(relation, len(shards.relations))
        parts = [shards.entities[subject], shards.relations[relation], "?"][:: -1 if inverse else 1]
        prompt = f"Known facts:\n{facts[row]}Fill in the ?:\n{shards.manifest.time.label(time)}: {' | '.join(parts)}"
        print(json.dumps({"query": row, "prompt": prompt, "completion": shards.entities[answer]}))
    first += len(batch)
