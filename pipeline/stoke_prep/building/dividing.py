"""The ways to divide one table of facts among train, valid and test. Each returns every fact's place in SPLITS."""

import math

import numpy as np

from stoke_common.arrays import Ints
from stoke_common.facts import SPLITS, Facts
from stoke_common.fingerprints import DRAWS, Fingerprints
from stoke_common.packed_ids import row_keys
from stoke_prep.shards import StokeError
from stoke_read.graph import Graph
from stoke_read.options import SplitOptions


def shares_of(options: SplitOptions) -> list[float]:
    """Return the shares of train, valid and test that the options ask for."""
    valid = options.valid_fraction
    if valid is not None:
        if not 0 < valid < 1:
            raise StokeError(f"--valid-fraction must lie between 0 and 1, as in 0.1, not {valid}.")
        return [1 - valid, valid, 0]
    try:
        shares = [float(part) for part in (options.split or "80/10/10").split("/")]
    except ValueError:
        shares = []
    adds_up = any(math.isclose(sum(shares), whole) for whole in (1, 100))
    if len(shares) != 3 or min(shares) < 0 or not shares[0] or not adds_up:
        raise StokeError(
            f"--split {options.split}: give the shares of train, valid and test, adding up to 100, as in 80/10/10."
        )
    return [share / sum(shares) for share in shares]


def at_random(graph: Graph, facts: Facts, shares: list[float], seed: int, dated: bool) -> Ints:
    """Split at random.

    A fact's split follows from its names, its time and the seed alone, so other facts never move it.
    """
    draws = Fingerprints(graph.entities, graph.relations, graph.time).draws(facts, seed, dated)
    edges = np.round(DRAWS * np.cumsum(shares[:-1]))
    return np.searchsorted(edges, draws, side="right").astype(np.int8)


def by_shuffle(facts: Facts, shares: list[float], seed: int) -> Ints:
    """Shuffle the distinct facts, and cut them in exact shares. This is how the demo, which never grows, is split."""
    distinct, fact_of_row = np.unique(row_keys(facts.columns()), return_inverse=True)
    place = np.random.default_rng(seed).permutation(len(distinct))
    return _cut(np.ones(len(distinct), np.int64), shares)[place[fact_of_row]]


def by_time(facts: Facts, shares: list[float]) -> Ints:
    """Hold out the latest steps, whole."""
    _, step_of_row, sizes = np.unique(facts.time, return_inverse=True, return_counts=True)
    check_enough(len(sizes), "time steps", shares)
    return _cut(sizes, shares)[step_of_row]


def as_tgb(facts: Facts) -> Ints:
    """Split as TGB does. Valid starts after the 0.70 quantile of the rows' times, and test after the 0.85 quantile."""
    places = np.searchsorted(np.quantile(facts.time, [0.70, 0.85]), facts.time).astype(np.int8)
    if empty := [split for place, split in enumerate(SPLITS) if place not in places]:
        raise StokeError(
            f"--split-by tgb leaves {' and '.join(empty)} empty, as too many rows share a time. Give --split-by time."
        )
    return places


def check_enough(count: int, what: str, shares: list[float]) -> None:
    wanted = [split for split, share in zip(SPLITS, shares, strict=True) if share]
    if count < len(wanted):
        raise StokeError(
            f"There are too few {what} ({count}) to make {', '.join(wanted)}. Add facts, or give --split 100/0/0."
        )


def _cut(sizes: Ints, shares: list[float]) -> Ints:
    """Return the split of each of some groups of these sizes, in order. Each split with a share gets at least one."""
    share_so_far = np.cumsum(sizes) / sizes.sum()
    wanted = [place for place, share in enumerate(shares) if share]
    places = np.empty(len(sizes), np.int8)
    first = 0
    for done, place in enumerate(wanted, 1):
        nearest_end = int(np.abs(share_so_far - sum(shares[: place + 1])).argmin()) + 1
        latest_end = len(sizes) - (len(wanted) - done)
        end = min(max(nearest_end, first + 1), latest_end)
        places[first:end] = place
        first = end
    return places
