"""A shard folder in words: its summary, and one tree drawn."""

from itertools import groupby

import numpy as np

from stoke_common.console import printable
from stoke_prep.shards import Manifest, Shards


def summary(manifest: Manifest) -> str:
    time = manifest.time
    lines = [
        f"dataset  {manifest.title}: {manifest.num_entities:,} entities, {manifest.num_relations:,} relations",
        f"time     {time.label(0)} to {time.label(time.steps - 1)}: {time.steps:,} steps, unit {time.unit_in_words}",
        f"trees    {manifest.tree}",
    ]
    for split, numbers in manifest.statistics.items():
        coverage = f", answer in the tree for {numbers['answer_in_tree']:.1%}" if split == "valid" else ""
        if coverage and manifest.has_candidates:
            coverage += (
                f", among the {numbers['mean_candidates']:.0f} candidates for {numbers['answer_in_candidates']:.1%}"
            )
        lines.append(
            f"{split:8} {manifest.rows(split):,} queries, {numbers['mean_length']:.1f} tokens on average{coverage}"
        )
    return "\n".join(map(printable, lines))


def draw_tree(shards: Shards, split: str, row: int) -> str:
    manifest = shards.manifest
    tree = shards.take(split, [row])
    names = shards.decode(tree.tokens)
    mask = int(tree.mask_position[0])
    time = int(tree.time[0])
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
