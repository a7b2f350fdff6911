"""A shard folder in words: its summary, its dataset card, and one tree drawn."""

from itertools import groupby

import numpy as np

from stoke_common.console import printable
from stoke_common.facts import SPLITS
from stoke_prep.building.benchmarks import BY_TASK
from stoke_prep.shards import Manifest, Shards


def summary(manifest: Manifest) -> str:
    time = manifest.time
    lines = [
        f"dataset  {manifest.title}: {manifest.num_entities:,} entities, {manifest.num_relations:,} relations",
        f"time     {time.label(0)} to {time.label(time.steps - 1)}: {time.steps:,} steps, unit {time.unit_in_words}",
        f"trees    {manifest.tree}",
    ]
    for split, numbers in manifest.statistics.items():
        found = f", answer in the tree for {numbers['answer_in_tree']:.1%}" if split == "valid" else ""
        if found and manifest.has_candidates:
            found += (
                f", among the {numbers['mean_candidates']:.0f} candidates for {numbers['answer_in_candidates']:.1%}"
            )
        lines.append(
            f"{split:8} {manifest.rows(split):,} queries, {numbers['mean_length']:.1f} tokens on average{found}"
        )
    return "\n".join(map(printable, lines))


def card(manifest: Manifest) -> str:
    files = "".join(f"  - split: {split}\n    path: {split}/*.parquet\n" for split in SPLITS if manifest.shards[split])
    benchmark, seen = BY_TASK[manifest.task].get(manifest.dataset or ""), "train facts"
    origin = benchmark.credit if benchmark else ""
    if manifest.visibility.sees_only_the_past:
        seen = f"facts at least {manifest.horizon} step(s) before it"
    if manifest.has_candidates:
        seen += ", with its `candidates` and their `features`"
    if manifest.synthetic:
        origin = "This data is synthetic: its names and events are invented."
    return f"""---
configs:
- config_name: default
  data_files:
{files}---

# Event evolution trees: {manifest.title}

Built by `stoke-prep` (stoke-tkg), shard format {manifest.format_version}. {origin}

```
{summary(manifest)}
```

Each row is a query `(subject, relation, ?, time)`, its `answer`, and its tree of {seen}.
In `tokens`, 0 to 3 are
`[PAD]`, `[CLS]`, `[SEP]` and `[MASK]`, entity `e` is `4 + e`, and relation `r` is `{4 + manifest.num_entities} + r`.
The inverse of relation `r` is `r + {manifest.num_relations}`. Names are in `entities.parquet` and `relations.parquet`.
`other_answers` is for the ranking filter alone: never give it to a model.
"""


def draw_tree(shards: Shards, split: str, row: int) -> str:
    manifest = shards.manifest
    tree = shards.take(split, [row])
    names, mask, time = shards.decode(tree.tokens), int(tree.mask_position[0]), int(tree.time[0])
    lines = [
        f"{manifest.title}, {split} row {row}",
        f"({names[1]}, {names[mask - 1]}, ?, {manifest.time.label(time)})  answer: {shards.entities[tree.answer[0]]}",
    ]
    objects = np.flatnonzero(tree.branch_id)[1::2]
    for shift, group in groupby(objects, key=lambda at: int(tree.displacement[at])):
        lines += ["│", f"● {manifest.time.label(time + shift)} ({shift:+})  {names[1]}"]
        for at in group:
            branch = f"├── {names[at - 1]} → {names[at]}"
            lines.append(f"{branch}   ◀ the query" if at == mask else branch)
    return "\n".join(map(printable, lines))
