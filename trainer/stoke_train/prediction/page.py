"""One self-contained HTML page for a question. It has no script, and Jinja escapes every name."""

from itertools import groupby
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader

from stoke_prep.shards import FIRST_ENTITY
from stoke_train.prediction.explanation import Answer, Explanation
from stoke_train.runs.folder import Run


def render(run: Run, question: tuple[str, str, str, str], answers: list[Answer], explanation: Explanation) -> str:
    tree, names = explanation.tree, run.decode(explanation.tree.tokens)
    mask, drops = int(tree.mask_position[0]), explanation.drops
    strength = (drops / drops.max(axis=1, initial=1e-30, keepdims=True)) ** 0.5
    branches: list[dict[str, Any]] = []
    for branch, at in enumerate(np.flatnonzero(tree.branch_id)[1::2]):
        inverse, relation = divmod(tree.tokens[at - 1] - FIRST_ENTITY - len(run.entities), len(run.relations))
        supports = [] if at == mask else enumerate(strength[:, branch - int(at > mask)])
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
    template = Environment(
        loader=PackageLoader("stoke_train", "prediction"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return template.get_template("page.html").render(
        question=question,
        dataset=run.manifest.title,
        preset=run.settings.run.preset,
        unit=run.manifest.time.unit,
        answers=answers,
        layers=layers,
        names=names,
        times=["", *times[1:-1], ""],
        attention=explanation.attention(),
    )
