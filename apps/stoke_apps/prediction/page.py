"""One self-contained HTML page for a question. It has no script."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from stoke_apps.output.pages import fill
from stoke_apps.prediction.explanation import Answer, Explanation
from stoke_prep.shards import FIRST_ENTITY, Catalog


def render(
    run: Catalog,
    question: tuple[str, str, str, str],
    answers: list[Answer],
    explanation: Explanation,
    *,
    data: str,
    model: str,
    paths: Sequence[Path],
    warnings: Sequence[str],
) -> str:
    """`data` and `model` are what they are called, and `paths` what was read."""
    tree, names = explanation.tree, run.decode(explanation.tree.tokens)
    mask, drops = int(tree.mask_position[0]), explanation.drops
    strength = (drops / drops.max(axis=1, initial=1e-30, keepdims=True)) ** 0.5
    branches: list[dict[str, Any]] = []
    for branch, at in enumerate(np.flatnonzero(tree.branch_id)[1::2]):
        inverse, relation = divmod(tree.tokens[at - 1] - FIRST_ENTITY - len(run.entities), len(run.relations))
        fact = branch - 1 if at > mask else branch  # the query's own branch is no fact
        supports = [] if at == mask else enumerate(strength[:, fact])
        branches.append(
            {
                "shift": int(tree.displacement[at]),
                "relation": run.relations[relation],
                "inverse": inverse,
                "object": "?" if at == mask else names[at],
                "query": at == mask,
                "supports": [(answer, value) for answer, value in supports if value],
            }
        )
    layers = [
        {"time": run.manifest.time.label(explanation.time + shift), "shift": shift, "branches": list(group)}
        for shift, group in groupby(branches, key=lambda branch: branch["shift"])
    ]
    times = [run.manifest.time.label(explanation.time + int(shift)) for shift in tree.displacement]
    return fill(
        "prediction/page.html",
        paths,
        warnings,
        question=question,
        data=data,
        model=model,
        unit=run.manifest.time.unit,
        answers=answers,
        layers=layers,
        names=names,
        times=["", *times[1:-1], ""],
        attention=explanation.attention(),
    )
