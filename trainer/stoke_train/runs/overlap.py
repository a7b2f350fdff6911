"""Whether a model is about to be ranked on facts that it was trained on."""

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.console import counted, log
from stoke_common.facts import Facts
from stoke_common.packed_ids import fact_hashes
from stoke_prep.shards import Catalog
from stoke_train.runs.folder import Run, Trained


def warn_of_overlap(trained: Trained, other: Catalog) -> None:
    """Facts are compared by their names and by how their times are written."""
    ours, theirs = trained.manifest.time, other.manifest.time
    if not isinstance(trained, Run) or ours.unit != theirs.unit:
        why = f"its unit of time is the {ours.unit}" if isinstance(trained, Run) else "it holds no facts"
        log.info("We cannot tell whether %s was trained on these valid or test facts, since %s.", trained.name, why)
        return
    entity, relation = _ids_in(trained.entities, other.entities), _ids_in(trained.relations, other.relations)
    for split in ("valid", "test"):
        facts = Facts.from_array(other.facts(split))
        steps = {theirs.label(step): step for step in np.unique(facts.time).tolist()}
        hashes, is_seen = fact_hashes(facts), np.zeros(len(facts), bool)
        for chunk in map(Facts.from_array, trained.fact_chunks("train")):
            distinct, of_fact = np.unique(chunk.time, return_inverse=True)
            time = np.array([steps.get(ours.label(step), -1) for step in distinct], np.int64)[of_fact]
            mapped = Facts(entity[chunk.subject], relation[chunk.relation], entity[chunk.object], time)
            is_seen |= np.isin(hashes, fact_hashes(mapped[np.flatnonzero(mapped.to_array().min(axis=1) >= 0)]))
        if count := int(is_seen.sum()):
            log.warning(
                "%s was trained on %s of these %s, so the figures on %s will be too good.",
                trained.name, f"{count:,}", counted(len(facts), f"{split} fact"), split,
            )  # fmt: skip


def _ids_in(names: list[str], others: list[str]) -> Ints:
    """Each name's id among the others, or -1."""
    ids = {name: i for i, name in enumerate(others)}
    return np.array([ids.get(name, -1) for name in names], np.int64)
