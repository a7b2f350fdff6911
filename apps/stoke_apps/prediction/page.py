"""One self-contained HTML page for a question. It has no script."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from stoke_apps.output.pages import fill
from stoke_apps.prediction.explanation import Answer, Explanation
from stoke_common.intervals import span_in_words
from stoke_prep.shards import FIRST_ENTITY, Catalog


def render(
    catalog: Catalog,
    question: tuple[str, str, str, str],
    answers: list[Answer],
    explanations: list[Explanation],
    *,
    data: str,
    model: str,
    paths: Sequence[Path],
    warnings: Sequence[str],
) -> str:
    """Return the page of a question.

    `explanations` has one for all the answers, or one for each.
    `data` and `model` are names, and `paths` are the files that were read.
    """
    trees = []
    for first_answer, explanation in enumerate(explanations):
        subject = catalog.decode(explanation.tree.tokens)[1]
        trees.append({"subject": subject, "layers": _layers(catalog, explanation, first_answer)})
    return fill(
        "prediction/page.html",
        paths,
        warnings,
        question=question,
        data=data,
        model=model,
        unit=catalog.manifest.time.unit,
        answers=answers,
        trees=trees,
        span_in_words=span_in_words,
        **(_attention(catalog, explanations[0]) if len(explanations) == 1 else {}),
    )


def _attention(catalog: Catalog, explanation: Explanation) -> dict[str, Any]:
    tree = explanation.tree
    times = [catalog.manifest.time.label(explanation.time + int(shift)) for shift in tree.displacement]
    return {"names": catalog.decode(tree.tokens), "times": ["", *times[1:-1], ""], "attention": explanation.attention()}


def _layers(catalog: Catalog, explanation: Explanation, first_answer: int) -> list[dict[str, Any]]:
    """Return the tree's layers, in which each branch says how much it supports each of the explanation's answers."""
    tree = explanation.tree
    names = catalog.decode(tree.tokens)
    mask = int(tree.mask_position[0])
    strength = (explanation.losses / explanation.losses.max(axis=1, initial=1e-30, keepdims=True)) ** 0.5
    branches: list[dict[str, Any]] = []
    for branch, at in enumerate(np.flatnonzero(tree.branch_id)[1::2]):
        inverse, relation = divmod(tree.tokens[at - 1] - FIRST_ENTITY - len(catalog.entities), len(catalog.relations))
        fact = branch - 1 if at > mask else branch  # the query's own branch is no fact
        supports = [] if at == mask else enumerate(strength[:, fact], first_answer)
        branches.append(
            {
                "shift": int(tree.displacement[at]),
                "relation": catalog.relations[relation],
                "inverse": inverse,
                "object": "?" if at == mask else names[at],
                "query": at == mask,
                "supports": [(answer, value) for answer, value in supports if value],
            }
        )
    return [
        {"time": catalog.manifest.time.label(explanation.time + shift), "shift": shift, "branches": list(group)}
        for shift, group in groupby(branches, key=lambda branch: branch["shift"])
    ]
