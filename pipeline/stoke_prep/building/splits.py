"""Splitting facts, and reporting what the splits share."""

import math
from dataclasses import replace
from datetime import date
from itertools import pairwise

import numpy as np

from stoke_common.arrays import Ints, changes
from stoke_common.console import counted, log
from stoke_common.facts import SPLITS, Facts
from stoke_common.packed_ids import row_keys
from stoke_common.task import Task
from stoke_common.time_axis import TimeAxis
from stoke_prep.shards import StokeError
from stoke_read.graph import Graph
from stoke_read.options import BuildOptions
from stoke_read.sources import WHOLE


def split_graph(graph: Graph, options: BuildOptions, task: Task, ends: tuple[str, str] | None = None) -> Graph:
    """`ends` cuts a benchmark's facts anew, after these days."""
    if ends:
        together = Facts.concatenate(graph.facts.values())
        together = together[np.argsort(together.time, kind="stable")]
        last_steps = [(date.fromisoformat(day) - date.fromisoformat(str(graph.time.origin))).days for day in ends]
        edges = [0, *np.searchsorted(together.time, last_steps, side="right"), len(together)]
        facts = {split: together[low:high] for split, (low, high) in zip(SPLITS, pairwise(edges), strict=True)}
    else:
        facts = _three_splits(graph, options, task)
    if task == Task.FORECAST:
        _check_in_order(facts, graph.time)
    else:
        warn_if_split_by_time(facts)
    events = np.ones(len(facts["train"]), np.int32)
    if "train" in _report_repeats(facts, task):  # Train is a set. Valid and test stay as given.
        events = _rows_of_each_first(row_keys(facts["train"].columns()))
        facts, events = facts | {"train": facts["train"][events > 0]}, events[events > 0]
    return replace(graph, facts=facts, train_events=events if task == Task.FORECAST else None)


def _rows_of_each_first(keys: Ints) -> Ints:
    """For the first row with each key, how many rows have it. For a later one, 0."""
    order = np.argsort(keys)
    starts, counts = np.flatnonzero(changes([keys[order]])), np.zeros(len(keys), np.int32)
    counts[np.minimum.reduceat(order, starts)] = np.diff(starts, append=len(keys))
    return counts


def _check_in_order(facts: dict[str, Facts], axis: TimeAxis) -> None:
    spans = [(split, part.time.min(), part.time.max()) for split, part in facts.items() if len(part)]
    for (earlier, _, end), (later, start, _) in pairwise(spans):
        if start <= end:
            raise StokeError(
                f"The splits overlap in time: {earlier} runs to {axis.label(end)}, and {later} starts at "
                f"{axis.label(start)}. A forecast needs train before valid before test, in whole steps. Give all "
                "facts as one file, which is then split by time."
            )


def latest(train: Facts, count: int) -> Facts:
    """The last `count` facts, in the order given."""
    if len(train) <= count:
        return train
    late = train[train.time >= np.partition(train.time, -count)[-count]]
    return late[np.sort(np.argsort(late.time, kind="stable")[-count:])]


def _three_splits(graph: Graph, options: BuildOptions, task: Task) -> dict[str, Facts]:
    facts, fraction = graph.facts, options.valid_fraction
    by = options.split_by or ("time" if task == Task.FORECAST else "random")
    together = None
    if task == Task.COMPLETE and graph.intervals:
        # One step of an interval would give the others away. At random, so would an overlapping interval.
        together = graph.intervals[WHOLE if WHOLE in facts else "train"]
        if by == "random":
            together = replace(together, time=np.zeros_like(together.time))
    if by not in ("random", "time", "tgb"):
        raise StokeError(f"--split-by must be random, time or tgb, not {by!r}.")
    if by == "tgb":
        if WHOLE not in facts or options.split or fraction is not None:
            raise StokeError(
                "--split-by tgb divides one table, in TGB's own shares. Give all facts as one input, without --split "
                "or --valid-fraction."
            )
        return _split_as_tgb(facts[WHOLE])
    if WHOLE in facts and fraction is None:
        return divide(facts[WHOLE], parse_fractions(options.split or "80/10/10"), by, options.seed, together)
    if options.split or (options.split_by and fraction is None):
        raise StokeError(
            "--split and --split-by divide a single file. For a missing valid split, give --valid-fraction alone."
        )
    result = {split: facts.get(split, Facts.from_rows([])) for split in SPLITS}
    if fraction is not None:
        if len(result["valid"]):
            raise StokeError("The input has a valid split already. Leave --valid-fraction out.")
        if not 0 < fraction < 1:
            raise StokeError(f"--valid-fraction must lie between 0 and 1, as in 0.1, not {fraction}.")
        taken = divide(facts.get(WHOLE, result["train"]), [1 - fraction, fraction, 0], by, options.seed, together)
        result |= {"train": taken["train"], "valid": taken["valid"]}
    return result


def _split_as_tgb(facts: Facts) -> dict[str, Facts]:
    """Valid starts after the 0.70 quantile of the rows' times, and test after the 0.85 quantile."""
    train_ends, valid_ends = np.quantile(facts.time, [0.70, 0.85])
    is_train, is_test = facts.time <= train_ends, facts.time > valid_ends
    splits = {"train": facts[is_train], "valid": facts[~is_train & ~is_test], "test": facts[is_test]}
    if empty := [split for split, part in splits.items() if not len(part)]:
        raise StokeError(
            f"--split-by tgb leaves {' and '.join(empty)} empty, as too many rows share a time. Give --split-by time."
        )
    return splits


def parse_fractions(split: str) -> list[float]:
    try:
        fractions = [float(part) for part in split.split("/")]
    except ValueError:
        fractions = []
    if (
        len(fractions) != 3
        or min(fractions) < 0
        or not fractions[0]
        or not any(math.isclose(sum(fractions), x) for x in (1, 100))
    ):
        raise StokeError(
            f"--split {split}: give the shares of train, valid and test, adding up to 100, as in 80/10/10."
        )
    return [fraction / sum(fractions) for fraction in fractions]


def divide(facts: Facts, fractions: list[float], by: str, seed: int, together: Facts | None = None) -> dict[str, Facts]:
    """Every copy of a fact goes to the same split, and by time so does every fact of a step. Rows keep their order.

    `together` has a fact for each, whose split it goes to.
    """
    together = facts if together is None else together
    values = together.time if by == "time" else row_keys(together.columns())
    _, unit, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if by != "time":
        unit, sizes = np.random.default_rng(seed).permutation(len(sizes))[unit], np.ones_like(sizes)
    wanted = [split for split, fraction in zip(SPLITS, fractions, strict=True) if fraction]
    if len(sizes) < len(wanted):
        what = "time steps" if by == "time" else "distinct facts"
        raise StokeError(
            f"There are too few {what} ({len(sizes)}) to make {', '.join(wanted)}. Add facts, or give --split 100/0/0."
        )
    before = np.cumsum(sizes) / sizes.sum()
    splits, first = dict.fromkeys(SPLITS, facts[:0]), 0
    for place, split in enumerate(wanted, 1):
        end = int(np.abs(before - sum(fractions[: SPLITS.index(split) + 1])).argmin()) + 1
        end = min(max(end, first + 1), len(sizes) - (len(wanted) - place))
        splits[split], first = facts[(unit >= first) & (unit < end)], end
    return splits


def _report_repeats(splits: dict[str, Facts], task: Task) -> set[str]:
    """Say what is repeated within a split, or shared by two. Returns the splits that repeat a row of their own."""
    in_train = "asked once, but all counted as events" if task == Task.FORECAST else "counted once"
    parts = [splits[split] for split in SPLITS]
    all_keys = row_keys(Facts.concatenate(parts).columns())
    keys = dict(zip(SPLITS, np.split(all_keys, np.cumsum([len(part) for part in parts])[:-1]), strict=True))
    ordered = {split: np.sort(keys[split]) for split in SPLITS}
    with_repeats = set()
    for place, split in enumerate(SPLITS):
        if repeats := int((ordered[split][1:] == ordered[split][:-1]).sum()):
            log.warning(
                "%s: %s, %s.", split, counted(repeats, "repeated row"), in_train if split == "train" else "kept"
            )
            with_repeats.add(split)
        for earlier in SPLITS[:place]:
            low, high = (np.searchsorted(ordered[earlier], ordered[split], side) for side in ("left", "right"))
            if shared := int((high > low).sum()):
                log.warning("%s: %d rows overlap with %s, and are kept.", split, shared, earlier)
    return with_repeats


def warn_if_split_by_time(splits: dict[str, Facts]) -> None:
    train, held_out = splits["train"].time, np.concatenate([splits["valid"].time, splits["test"].time])
    if len(held_out) and train.max() <= held_out.min() and train.min() < held_out.max():
        log.warning(
            "The data is split by time, but in completion a query sees train facts alone, so figures on it do not "
            "compare with forecasting papers. To predict what comes next, build with --task forecast."
        )
