"""`--extend`: the facts of some shards, with their ids and their splits, and what an input adds to them."""

from dataclasses import replace
from typing import Any

import numpy as np

from stoke_common import limits
from stoke_common.arrays import Bools, Ints, changes, owners
from stoke_common.console import StokeError, counted, log
from stoke_common.facts import SPLITS, Facts
from stoke_common.intervals import Bounds, Intervals
from stoke_common.packed_ids import row_keys
from stoke_common.task import Task
from stoke_prep.building import dividing
from stoke_prep.building.splits import in_splits, way_to_split, with_splits
from stoke_prep.options import BuildOptions
from stoke_prep.shards import Manifest, Shards
from stoke_read.graph import Graph
from stoke_read.more_facts import read_more_facts
from stoke_read.options import SplitOptions
from stoke_read.sources import WHOLE, Source
from stoke_read.vocabulary import KINDS, Vocabulary

_UNDECIDED = len(SPLITS)  # as a fact's place in SPLITS
_KEPT_KEYWORDS = (
    "seed",
    "max_train_queries",
    "intervals",
    "two_sided",
    "split_lists",
    "time_zone",
    "time_format",
    "granularity",
)
_TREE_KEYWORDS = ("window", "facts_per_step", "budget")
_SPLIT_KEYWORDS = ("split", "split_by", "valid_fraction")


def with_settings_of(old: Shards, given: BuildOptions) -> BuildOptions:
    """Return the options, where those that were not given have the values of the old shards."""
    manifest = old.manifest
    if given.task not in (None, manifest.task):
        raise StokeError(f"{old.folder} has the splits of --task {manifest.task}. Leave --task out, or --extend.")
    if given.granularity not in (None, *_names_of_unit(manifest)):
        unit = manifest.time.unit_in_words
        raise StokeError(f"{old.folder} counts time by the {unit}. Leave --granularity out, or --extend.")
    if given.strategy is None and manifest.tree.own_strategy:
        raise StokeError(f"{old.folder} has trees of your own. Give --strategy {manifest.tree.own_strategy} again.")
    recorded = list(_KEPT_KEYWORDS)
    if all(getattr(given, name) is None for name in _SPLIT_KEYWORDS):
        recorded += _SPLIT_KEYWORDS
    kept = {name: manifest.options.get(name) for name in recorded}
    kept |= {"task": manifest.task, "horizon": manifest.horizon}
    if given.strategy in (None, manifest.tree.strategy):
        kept |= {name: getattr(manifest.tree, name) for name in ("strategy", *_TREE_KEYWORDS)}
    not_given: dict[str, Any] = {name: value for name, value in kept.items() if getattr(given, name) is None}
    return replace(given, **not_given)


def _names_of_unit(manifest: Manifest) -> tuple[str, ...]:
    axis = manifest.time
    return (axis.unit, str(axis.stride)) if isinstance(axis.origin, int) else (axis.unit,)


def extended(old: Shards, source: Source, options: SplitOptions, task: Task) -> Graph:
    """Return the old facts, followed in each split by the input's rows that they lack.

    The input may have all the facts or the new ones alone, so a fact counts as often as the one that has it most.
    """
    recorded = old.manifest.reading_options
    vocabulary = Vocabulary(old.entities, old.relations, old.manifest.time, recorded, KINDS, str(old.folder))
    # The old form of times is only tried first, since the new file may have another that needs no flag.
    is_old_form = options.time_format == recorded.get("time_format")
    given = read_more_facts(vocabulary, source, replace(options, time_format=None) if is_old_form else options)

    old_splits = [old.events(split) for split in SPLITS]
    old_facts = Facts.concatenate(old_splits)
    old_places = owners(np.array([len(facts) for facts in old_splits]))
    facts = Facts.concatenate(given.facts.values())
    if isinstance(old_facts, Intervals):
        facts = Intervals.of(facts)
        old_facts = _with_later_ends(old_facts, facts)
    places = _places_of_given(given, old_facts, old_places, options, task)
    old_keys, keys = _keys(old_facts, facts)
    is_new = ~np.isin(keys, old_keys)
    _say_what_is_added(old, keys[is_new], places[is_new], is_in_input=np.isin(old_keys, keys))

    # In completion, train holds a fact once. So its repeats there are no more than the old shards had.
    keeps_repeats = (places != SPLITS.index("train")) | (task == Task.FORECAST)
    is_added = _is_beyond(old_keys, keys) & (is_new | keeps_repeats)
    splits = in_splits(Facts.concatenate([old_facts, facts[is_added]]), np.concatenate([old_places, places[is_added]]))
    graph = replace(given, facts=splits, intervals={}, headers=given.headers or old.manifest.headers)
    graph = graph.with_fitting_axis()
    limits.check("time steps", graph.time.steps, limits.TIME_STEPS, "Look for a mistyped time.")
    if graph.time.origin != old.manifest.time.origin:
        log.warning("Some facts are earlier than all of %s, so steps now count from %s.", old.folder, graph.time.origin)
    return with_splits(graph, graph.facts, task)


def _with_later_ends(old: Intervals, given: Intervals) -> Intervals:
    """Give each interval that was open the end that the input has for it.

    One that the input lacks holds for as long as the input's open intervals do.
    """
    old_keys, keys = _keys(old.at_start, given.at_start)
    given_row = np.full(len(old) + len(given), -1)
    given_row[keys] = np.arange(len(given))
    row = given_row[old_keys]
    is_open = old.bounds == Bounds.STILL_HOLDS
    end = old.end.copy()
    end[is_open] = np.maximum(end[is_open], given.end[given.bounds == Bounds.STILL_HOLDS].max(initial=0))
    bounds = old.bounds.copy()
    is_updated = is_open & (row >= 0)
    end[is_updated] = given.end[row[is_updated]]
    bounds[is_updated] = given.bounds[row[is_updated]]
    return replace(old, end=end, bounds=bounds)


def _keys(old_facts: Facts, facts: Facts) -> tuple[Ints, Ints]:
    """Return a number for each fact of both, from 0, which is the same for equal facts."""
    both = Facts.concatenate([old_facts, facts])
    _, keys = np.unique(row_keys(both.shifted(-int(both.time.min())).columns()), return_inverse=True)
    return keys[: len(old_facts)], keys[len(old_facts) :]


def _lowest_place(keys: Ints, places: Ints, wanted: Ints) -> Ints:
    """Return, for each wanted key, the first of the splits that have it, or _UNDECIDED."""
    lowest = np.full(1 + max(keys.max(initial=0), wanted.max(initial=0)), _UNDECIDED)
    np.minimum.at(lowest, keys, places)
    return lowest[wanted]


def _places_of_given(given: Graph, old_facts: Facts, old_places: Ints, options: SplitOptions, task: Task) -> Ints:
    """Return the split of each given fact: the one that it had, or else its file's, or else the one that it draws."""
    facts = Facts.concatenate(given.facts.values())
    old_keys, keys = _keys(old_facts, facts)
    earlier = _lowest_place(old_keys, old_places, keys)

    by_interval = task == Task.COMPLETE and (bool(given.intervals) or given.has_whole_intervals)
    deciding = Facts.concatenate(given.intervals.values()) if by_interval and given.intervals else facts
    is_random = way_to_split(options, task) == "random"
    if is_random:
        places = dividing.at_random(given, deciding, dividing.shares_of(options), options.seed, dated=not by_interval)
    else:
        places = _by_old_cuts(deciding.time, old_facts.time, old_places)
    if by_interval:
        of_interval = _places_of_intervals(facts.at_start, deciding.at_start, old_facts.at_start, old_places, is_random)
        places = np.where(of_interval == _UNDECIDED, places, of_interval)

    first = 0
    for split, part in given.facts.items():
        gives_valid = split == "train" and options.valid_fraction is not None
        if split != WHOLE and not gives_valid:
            places[first : first + len(part)] = SPLITS.index(split)
        first += len(part)
    return np.where(earlier == _UNDECIDED, places, earlier)


def _by_old_cuts(steps: Ints, old_steps: Ints, old_places: Ints) -> Ints:
    """Return the split whose span has each step. Later steps go to the last split."""
    filled = np.unique(old_places)
    last_steps = [old_steps[old_places == place].max() for place in filled[:-1]]
    places: Ints = filled[np.searchsorted(np.maximum.accumulate(last_steps), steps)]
    return places


def _places_of_intervals(facts: Facts, starts: Facts, old_facts: Facts, old_places: Ints, is_random: bool) -> Ints:
    """Return the split in which the old shards have a part of each fact's interval, or _UNDECIDED.

    At random, all intervals with the same subject, relation and object count as one.
    """
    if is_random:
        facts, starts, old_facts = (
            replace(table, time=np.zeros_like(table.time)) for table in (facts, starts, old_facts)
        )
    old_keys, keys = _keys(old_facts, facts)
    _, interval = _keys(old_facts[:1], starts)
    return _lowest_place(interval, _lowest_place(old_keys, old_places, keys), interval)


def _is_beyond(old_keys: Ints, keys: Ints) -> Bools:
    """Return whether each row is a later copy of its fact than any that the old shards have."""
    order = np.argsort(keys, kind="stable")
    first_copies = np.flatnonzero(changes([keys[order]]))
    copy = np.empty(len(keys), np.int64)
    copy[order] = np.arange(len(keys)) - np.repeat(first_copies, np.diff(first_copies, append=len(keys)))
    old_copies = np.bincount(old_keys, minlength=1 + keys.max(initial=0))
    is_beyond: Bools = copy >= old_copies[keys]
    return is_beyond


def _say_what_is_added(old: Shards, new_keys: Ints, new_places: Ints, is_in_input: Bools) -> None:
    _, distinct = np.unique(new_keys, return_index=True)
    counts = np.bincount(new_places[distinct], minlength=len(SPLITS))
    of_splits = ", ".join(f"{count:,} to {split}" for split, count in zip(SPLITS, counts, strict=True))
    log.info("%s keeps its ids and splits. It gains %s: %s.", old.folder, counted(len(distinct), "fact"), of_splits)
    if is_in_input.any() and not is_in_input.all():
        lacking = counted(int(np.count_nonzero(~is_in_input)), "fact")
        log.warning("The input lacks %s of %s, which stay. To remove any, build without --extend.", lacking, old.folder)
