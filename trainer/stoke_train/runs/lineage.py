"""What a model was trained on, with all the models that it started from. Its figures must not rest on those facts.

A run has its facts, and keeps the fingerprints of any others that it inherited. A model folder has no facts, so all
that it hands down is a `TrainSplit` for each model of its line.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save

from stoke_common.arrays import Bools, Ints
from stoke_common.console import counted, log
from stoke_common.facts import Facts
from stoke_common.files import replacing, sha256
from stoke_common.fingerprints import Hashes
from stoke_prep.shards import Catalog, StokeError
from stoke_train.runs.folder import INHERITED, Run, Trained, reading

HELD_OUT = ("valid", "test")


@dataclass(frozen=True)
class TrainSplit:
    """What can be said of a train split without its facts. Where nothing is known, the digest is None."""

    digest: str | None
    grid: str | None
    first: int  # its earliest and latest moments
    last: int
    # Its rule of splitting: under this seed, none of its facts drew a higher number.
    seed: int
    dated: bool
    highest_draw: int
    is_among_fingerprints: bool = False  # whether its facts are known all the same

    @classmethod
    def of(cls, run: Run) -> Self:
        manifest = run.manifest
        fingerprints = run.fingerprints
        seed = manifest.options.get("seed") or 0
        dated = not manifest.reading_options.get("intervals")
        steps = []
        draws = []
        for facts in filter(len, _train_chunks(run)):
            steps += [facts.time.min(), facts.time.max()]
            draws.append(int(fingerprints.draws(facts, seed, dated).max()))
        first, last = manifest.time.moments(np.array([min(steps), max(steps)])).tolist()
        return cls(run.train_digest, manifest.time.grid, first, last, seed, dated, max(draws), True)

    def may_hold(self, facts: Facts, catalog: Catalog) -> Bools:
        """Return whether each of some held-out facts of a catalog may have been in this train split."""
        axis = catalog.manifest.time
        if self.digest in (catalog.train_digest, *catalog.manifest.extends):
            return np.zeros(len(facts), bool)
        if self.grid != axis.grid:
            return np.ones(len(facts), bool)
        moments = axis.moments(facts.time)
        draws = catalog.fingerprints.draws(facts, self.seed, self.dated)
        may_hold: Bools = (self.first <= moments) & (moments <= self.last) & (draws <= self.highest_draw)
        return may_hold


@dataclass(frozen=True)
class Overlap:
    """Which held-out facts of some shards a model was trained on."""

    is_trained_on: dict[str, Bools] = field(default_factory=dict)  # for each fact of each split that has any such
    unchecked: tuple[str, ...] = ()  # the splits that may have more
    is_kept: bool = False  # whether they are ranked all the same

    def ranked(self, split: str, rows: Ints) -> Ints:
        """Return those of a split's rows that count. Each fact has two rows."""
        if self.is_kept or split not in self.is_trained_on:
            return rows
        return rows[~self.is_trained_on[split][rows // 2]]

    def notes(self, split: str) -> dict[str, int]:
        """Return the keys that stand beside the metrics of a split."""
        notes = {}
        if split in self.is_trained_on:
            notes["overlap_kept" if self.is_kept else "overlap_left_out"] = int(self.is_trained_on[split].sum())
        if split in self.unchecked:
            notes["unchecked"] = True
        return notes

    def warn(self, model: str, splits: tuple[str, ...] = HELD_OUT) -> None:
        for split in filter(self.is_trained_on.__contains__, splits):
            is_trained_on = self.is_trained_on[split]
            share = f"{int(is_trained_on.sum()):,} of these {counted(len(is_trained_on), f'{split} fact')}"
            outcome = "They are left out of the figures."
            if self.is_kept:
                outcome = "They are ranked, so the figures are too good."
            log.warning(
                "%s was trained on %s. %s `stoke-prep build --extend` keeps earlier splits.", model, share, outcome
            )
        if unchecked := [split for split in splits if split in self.unchecked]:
            log.warning(
                "%s may have been trained on these %s facts: its own are not here to compare, or count time in other "
                "steps. So the figures are marked as unchecked.",
                model,
                " and ".join(unchecked),
            )


def notes_in_words(metrics: Mapping[str, Any]) -> str:
    """Return what `Overlap.notes` says of some figures, to stand beside them."""
    words = []
    if "overlap_left_out" in metrics:
        words.append(f"without {counted(metrics['overlap_left_out'], 'fact')} that it was trained on")
    if "overlap_kept" in metrics:
        words.append(f"with {counted(metrics['overlap_kept'], 'fact')} that it was trained on")
    if metrics.get("unchecked"):
        words.append("unchecked: it may have been trained on these facts")
    return "; ".join(words)


@dataclass(frozen=True)
class Inheritance:
    """What the models before some shards were trained on, beyond the train facts of those shards."""

    splits: list[TrainSplit] = field(default_factory=list)
    fingerprints: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))  # of the facts that are known

    @classmethod
    def stored_in(cls, trained: Trained) -> Self:
        """Return what a run inherited when it started. For a model folder, that is all that it knows."""
        record = trained.inherited
        path = trained.folder / INHERITED
        with reading(trained.folder):
            splits = [TrainSplit(**split) for split in record["splits"]]
            checksum = record["sha256"]
        if checksum is None:
            return cls(splits)
        if not path.is_file() or sha256(path) != checksum:
            raise StokeError(f"{path} is missing or damaged. Copy the run again.")
        return cls(splits, load_file(path)["fingerprints"])

    @classmethod
    def handed_down(cls, trained: Trained, shards: Catalog) -> Self:
        """Return what a model brings to other shards."""
        stored = cls.stored_in(trained)
        splits = splits_behind(trained, stored)
        fingerprints = stored.fingerprints[:0]
        if isinstance(trained, Run) and trained.manifest.time.grid == shards.manifest.time.grid:
            fingerprints = np.concatenate([stored.fingerprints, _of_train(trained)])
            fingerprints = np.sort(fingerprints[~np.isin(fingerprints, _of_train(shards))])
        else:
            splits = [replace(split, is_among_fingerprints=False) for split in splits]
        # A model that has names knows nothing of facts among others.
        may_know_them = not trained.entities or not set(trained.entities).isdisjoint(shards.entities)

        def is_needed(split: TrainSplit) -> bool:
            return len(fingerprints) > 0 if split.is_among_fingerprints else may_know_them

        return cls(list(filter(is_needed, splits)), fingerprints)

    def write(self, folder: Path) -> dict[str, Any]:
        """Write the fingerprints, if there are any, and return what the folder's record holds of the rest."""
        checksum = None
        if len(self.fingerprints):
            with replacing(folder / INHERITED) as partial:
                partial.write_bytes(save({"fingerprints": self.fingerprints}))
            checksum = sha256(folder / INHERITED)
        return {"splits": [asdict(split) for split in self.splits], "sha256": checksum}

    def overlap(self, shards: Catalog) -> Overlap:
        """Return the held-out facts of the shards that the earlier models were trained on.

        Facts that the shards' own train split repeats do not count, since every model is ranked on those.
        """
        if not self.splits:
            return Overlap()
        in_doubt = [split for split in self.splits if not split.is_among_fingerprints]
        is_trained_on = {}
        unchecked = []
        for name in HELD_OUT:
            facts = Facts.from_array(shards.facts(name))
            is_known = np.isin(shards.fingerprints.of(facts), self.fingerprints)
            if is_known.any():
                is_trained_on[name] = is_known
            if any(split.may_hold(facts[~is_known], shards).any() for split in in_doubt):
                unchecked.append(name)
        return Overlap(is_trained_on, tuple(unchecked))


def splits_behind(trained: Trained, stored: Inheritance) -> list[TrainSplit]:
    """Return every train split that has shaped a model's weights."""
    its_split = [TrainSplit.of(trained)] if isinstance(trained, Run) else []
    return list(dict.fromkeys([*stored.splits, *its_split]))


def record_without_facts(run: Run) -> dict[str, Any]:
    """Return what a model folder keeps of the run's training."""
    splits = splits_behind(run, Inheritance.stored_in(run))
    return {"splits": [asdict(replace(split, is_among_fingerprints=False)) for split in splits], "sha256": None}


def own_overlap(run: Run, shards: Catalog | None = None) -> Overlap:
    """Return the overlap of a run with its own held-out facts, in the order in which `shards` has those."""
    return Inheritance.stored_in(run).overlap(shards or run)


def noted_results(run: Run) -> dict[str, Any]:
    """Return a run's results with their notes, which those of earlier releases lack."""
    overlap = own_overlap(run)
    return {split: metrics | overlap.notes(split) for split, metrics in run.results().items()}


def _train_chunks(catalog: Catalog) -> Iterator[Facts]:
    return map(Facts.from_array, catalog.fact_chunks("train"))


def _of_train(catalog: Catalog) -> Hashes:
    return np.concatenate(list(map(catalog.fingerprints.of, _train_chunks(catalog))))
