"""The shards as prompts for a language model, in JSON Lines: `python examples/prompts.py SHARDS SPLIT > FILE.jsonl`.

Each line has its question's `subject`, `relation`, `object` and `time`. With an `entity` and a `score` for each name
that the model gives, that is a file for `stoke-eval --scores`.
"""

import argparse
import json
from bisect import bisect_right
from collections import defaultdict

from stoke_prep.shards import Shards

FACT = "{time}: {subject} | {relation} | {object}"


def questions_with_facts(shards, split):
    """Yield each query's number, its question, its answer, and the facts of its tree, the nearest in time first."""
    first = 0
    for batch in shards.batches(split, 4096):
        rows = range(first, first + len(batch))
        facts_of_row = defaultdict(list)
        for fact in sorted(shards.trees(split, rows).to_pylist(), key=lambda fact: abs(fact["displacement"])):
            facts_of_row[fact["query"]].append(FACT.format_map(fact))
        for at, row in enumerate(rows):
            is_inverse, relation = divmod(batch.relation[at], len(shards.relations))
            time = shards.manifest.time.label(batch.time[at])
            question = {"subject": "?", "relation": shards.relations[relation], "object": "?", "time": time}
            question["object" if is_inverse else "subject"] = shards.entities[batch.subject[at]]
            yield row, question, shards.entities[batch.answer[at]], facts_of_row[row]
        first += len(batch)


def prompt_within(question, facts, length_of, max_length):
    """Return the prompt with as many of the first facts as fit."""

    def prompt(count):
        return "\n".join(["Known facts:", *facts[:count], "Fill in the ?:", FACT.format_map(question)])

    if max_length is None:
        return prompt(len(facts))
    too_many = bisect_right(range(len(facts) + 1), max_length, key=lambda count: length_of(prompt(count)))
    if too_many == 0:
        raise SystemExit(f"--max-length {max_length} is too short even for the question {FACT.format_map(question)}.")
    return prompt(too_many - 1)


def token_counter(name):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    return lambda text: len(tokenizer(text, verbose=False)["input_ids"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards")
    parser.add_argument("split")
    parser.add_argument("--max-length", type=int, help="of a prompt: in tokens, or without a tokenizer in characters")
    parser.add_argument("--tokenizer", help="its name on the Hugging Face hub, or its folder")
    given = parser.parse_args()
    length_of = token_counter(given.tokenizer) if given.tokenizer else len
    for row, question, answer, facts in questions_with_facts(Shards(given.shards), given.split):
        prompt = prompt_within(question, facts, length_of, given.max_length)
        print(json.dumps({"query": row, **question, "prompt": prompt, "completion": answer}))
