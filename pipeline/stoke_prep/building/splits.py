"""Splitting facts, and reporting what the splits share."""

import math
from dataclasses import replace
from datetime import date
from itertools import pairwise

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.console import log
from stoke_prep.inputs.files import WHOLE
from stoke_prep.inputs.form import Options
from stoke_prep.inputs.graph import Graph
from stoke_prep.shards import StokeError
from stoke_prep.shards.manifest import SPLITS
from stoke_prep.shards.time_axis import TimeAxis


def split_graph(graph: Graph, options: Options, task: str, ends: tuple[str, str] | None = None) -> Graph:
    """`ends` cuts a benchmark's facts anew, after these days."""
    if ends:
        together = np.concatenate(list(graph.facts.values()))
        last_steps = [(date.fromisoformat(day) - date.fromisoformat(str(graph.time.origin))).days for day in ends]
        together = together[np.argsort(together[:, 3], kind="stable")]
        facts = dict(
            zip(SPLITS, np.split(together, np.searchsorted(together[:, 3], last_steps, side="right")), strict=True)
        )
    else:
        facts = _three_splits(graph, options, task)
    if task == "forecast":
        _check_in_order(facts, graph.time)
    else:
        warn_if_split_by_time(facts)
    return replace(graph, facts=without_train_repeats(facts))


def _check_in_order(facts: dict[str, Ints], axis: TimeAxis) -> None:
    spans = [(split, part[:, 3].min(), part[:, 3].max()) for split, part in facts.items() if len(part)]
    for (earlier, _, end), (later, start, _) in pairwise(spans):
        if start <= end:
            raise StokeError(
                f"The splits overlap in time: {earlier} runs to {axis.label(end)}, and {later} starts at "
                f"{axis.label(start)}. A forecast needs train before valid before test, in whole steps. Give all "
                "facts as one file, which is then split by time."
            )


def latest(train: Ints, count: int) -> Ints:
    """The last `count` facts, in the order given."""
    return train[np.sort(np.argsort(train[:, 3], kind="stable")[-count:])]


def _three_splits(graph: Graph, options: Options, task: str) -> dict[str, Ints]:
    facts, fraction = graph.facts, options.valid_fraction
    by = options.split_by or ("time" if task == "forecast" else "random")
    together = None
    if task == "complete" and graph.intervals:
        # One step of an interval would give the others away. At random, so would an overlapping interval.
        together = graph.intervals[WHOLE if WHOLE in facts else "train"] * np.array([1, 1, 1, by == "time"], np.int32)
    if by not in ("random", "time"):
        raise StokeError(f"--split-by must be random or time, not {by!r}.")
    if WHOLE in facts and fraction is None:
        return divide(facts[WHOLE], parse_shares(options.split or "80/10/10"), by, options.seed, together)
    if options.split or (options.split_by and fraction is None):
        raise StokeError(
            "--split and --split-by divide a single file. For a missing valid split, give --valid-fraction alone."
        )
    result = {split: facts.get(split, np.empty((0, 4), np.int32)) for split in SPLITS}
    if fraction is not None:
        if len(result["valid"]):
            raise StokeError("The input has a valid split already. Leave --valid-fraction out.")
        if not 0 < fraction < 1:
            raise StokeError(f"--valid-fraction must lie between 0 and 1, as in 0.1, not {fraction}.")
        taken = divide(facts.get(WHOLE, result["train"]), [1 - fraction, fraction, 0], by, options.seed, together)
        result |= {"train": taken["train"], "valid": taken["valid"]}
    return result


def parse_shares(split: str) -> list[float]:
    try:
        shares = [float(part) for part in split.split("/")]
    except ValueError:
        shares = []
    if len(shares) != 3 or min(shares) < 0 or not shares[0] or not any(math.isclose(sum(shares), x) for x in (1, 100)):
        raise StokeError(
            f"--split {split}: give the shares of train, valid and test, adding up to 100, as in 80/10/10."
        )
    return [share / sum(shares) for share in shares]


def _keys(parts: list[Ints]) -> list[Ints]:
    """One integer for each fact of each part: equal for equal facts, and in the facts' sorted order."""
    keys, span = np.zeros(sum(map(len, parts)), np.int64), 1
    for i in range(4):
        column = np.concatenate([part[:, i] for part in parts])
        size = int(column.max()) + 1
        if span * size >= 1 << 63:
            keys, span = np.unique(keys, return_inverse=True)[1], len(keys)
        keys *= size
        keys += column
        span *= size
    return np.split(keys, np.cumsum([len(part) for part in parts])[:-1])


def divide(facts: Ints, shares: list[float], by: str, seed: int, together: Ints | None = None) -> dict[str, Ints]:
    """Every copy of a fact goes to the same split, and by time so does every fact of a step. Rows keep their order.

    `together` has a fact for each, whose split it shares.
    """
    together = facts if together is None else together
    values = together[:, 3] if by == "time" else _keys([together])[0]
    _, unit, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if by != "time":
        unit, sizes = np.random.default_rng(seed).permutation(len(sizes))[unit], np.ones_like(sizes)
    wanted = [split for split, share in zip(SPLITS, shares, strict=True) if share]
    if len(sizes) < len(wanted):
        what = "time steps" if by == "time" else "distinct facts"
        raise StokeError(
            f"There are too few {what} ({len(sizes)}) to make {', '.join(wanted)}. Add facts, or give --split 100/0/0."
        )
    before = np.cumsum(sizes) / sizes.sum()
    splits, first = dict.fromkeys(SPLITS, facts[:0]), 0
    for place, split in enumerate(wanted, 1):
        end = int(np.abs(before - sum(shares[: SPLITS.index(split) + 1])).argmin()) + 1
        end = min(max(end, first + 1), len(sizes) - (len(wanted) - place))
        splits[split], first = facts[(unit >= first) & (unit < end)], end
    return splits


def without_train_repeats(splits: dict[str, Ints]) -> dict[str, Ints]:
    """Train is a set; valid and test stay as given. Says what was repeated or shared."""
    keys = dict(zip(SPLITS, _keys([splits[split] for split in SPLITS]), strict=True))
    ordered = {split: np.sort(keys[split]) for split in SPLITS}
    for place, split in enumerate(SPLITS):
        if repeats := int((ordered[split][1:] == ordered[split][:-1]).sum()):
            log.warning("%s: %d repeated rows, %s.", split, repeats, "counted once" if split == "train" else "kept")
            if split == "train":
                splits = splits | {split: splits[split][np.sort(np.unique(keys[split], return_index=True)[1])]}
        for earlier in SPLITS[:place]:
            low, high = (np.searchsorted(ordered[earlier], ordered[split], side) for side in ("left", "right"))
            if shared := int((high > low).sum()):
                log.warning("%s: %d rows overlap with %s, and are kept.", split, shared, earlier)
    return splits


def warn_if_split_by_time(splits: dict[str, Ints]) -> None:
    train, held_out = splits["train"][:, 3], np.concatenate([splits["valid"][:, 3], splits["test"][:, 3]])
    if len(held_out) and train.max() <= held_out.min() and train.min() < held_out.max():
        log.warning(
            "The data is split by time, but in completion a query sees train facts alone, so figures on it do not "
            "compare with forecasting papers. To predict what comes next, build with --task forecast."
        )
