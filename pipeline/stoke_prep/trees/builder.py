"""The one tree builder, which serves both the shards and prediction."""

import threading
from functools import cached_property

import numpy as np

from stoke_common.arrays import Ints
from stoke_prep.inputs import limits
from stoke_prep.shards import Batch, StokeError
from stoke_prep.shards.batch import TREE_COLUMNS
from stoke_prep.shards.manifest import TreeSettings
from stoke_prep.trees import kernels
from stoke_prep.trees.index import timeline
from stoke_prep.trees.sight import sees_ahead

STRATEGIES = ("rff", "aff", "wide")
_CACHE_BYTES_PER_FACT = 32
_SMALLEST_CACHE_BYTES = 1 << 23


def longest_tree(settings: TreeSettings, steps: int) -> int:
    """The most tokens in a tree. Refuses trees that this release cannot build."""
    if settings.strategy not in STRATEGIES:
        raise StokeError(
            f"This release cannot build {settings.strategy!r} trees, only {', '.join(STRATEGIES)}. Upgrade stoke-tkg."
        )
    longest = settings.longest(steps)
    limits.check("tokens in the longest tree", longest, limits.TREE_TOKENS, "Lower --window or --facts-per-step.")
    return longest


def query_rows(queries: Ints, without: Ints | None) -> Ints:
    """Queries as the kernels read them."""
    rows = np.full((len(queries), 6), -1, np.int64)
    rows[:, :3] = queries[:, [0, 1, 3]]
    if without is not None:
        rows[:, 3:] = without[:, 1:]
    return rows


class TreeBuilder:
    """Builds trees from `facts`, [F, 4], with times from 0. Up to `threads` threads may call it at once."""

    def __init__(
        self,
        facts: Ints,
        num_entities: int,
        num_relations: int,
        settings: TreeSettings,
        threads: int = 1,
        horizon: int | None = None,
    ) -> None:
        self._ahead = sees_ahead(horizon)
        self._steps = int(facts[:, 3].max(initial=0)) + 1
        self.longest = longest_tree(settings, self._steps)
        self.by_time = timeline(facts, num_entities, num_relations, by_relation=False)
        self.by_relation = timeline(facts, num_entities, num_relations, by_relation=True)
        self._num_entities, self._num_relations, self._settings = num_entities, num_relations, settings
        self._cache_bytes = max(_SMALLEST_CACHE_BYTES, _CACHE_BYTES_PER_FACT * len(facts) // threads)
        self._local = threading.local()

    def build(self, queries: Ints, without: Ints | None = None) -> Batch:
        """The trees of `queries`, [B, 4]: subject, relation, answer and time. No tree depends on the answer.

        `without`, [B, 4], gives for each query one of its subject's indexed facts, or a relation of -1. The tree is
        the one it would have had if that fact had never been. For train queries it is the queries themselves.
        """
        rows = query_rows(queries, without)
        trees = kernels.Trees(
            np.zeros(len(rows) + 1, np.int32),
            np.empty(len(rows), np.int32),
            *(np.empty(len(rows) * self.longest, np.int32) for _ in TREE_COLUMNS),
        )
        shifts, pairs = np.empty((2, self.longest), np.int64)
        shared = (self.by_time, self.by_relation, rows, self._num_relations, self._ahead)
        settings = self._settings
        if settings.budget is not None:
            pool = kernels.Pool(
                seen=np.zeros(self._num_entities, np.int32),
                shifts=np.empty(kernels.POOL * settings.budget, np.int64),
                pairs=np.empty(kernels.POOL * settings.budget, np.int64),
                best=np.empty(settings.budget, np.int64),
                cursors=np.empty((2, 6), np.int64),
            )
            kernels.wide_trees(*shared, pool, shifts, pairs, trees)
        else:
            assert settings.facts_per_step is not None
            rff = settings.strategy == "rff"
            kernels.window_trees(
                *shared, self._window, settings.facts_per_step, rff, self._scratch(), shifts, pairs, trees
            )
        subject, relation, answer, time = np.array(queries.T, np.int32, order="C")
        return Batch(
            subject, relation, time, answer, trees.mask_position, trees.offsets,
            **{name: getattr(trees, name)[: trees.offsets[-1]] for name in TREE_COLUMNS},
            other_offsets=np.zeros(len(rows) + 1, np.int32),
            other_answers=np.empty(0, np.int32),
        )  # fmt: skip

    @property
    def _window(self) -> int:
        return min(self._settings.window or 0, 2 * limits.TIME_STEPS)

    @cached_property
    def _most_neighbours(self) -> int:
        """No window holds more facts than this."""
        index = self.by_time
        span = min(self._settings.most_layers(self._steps), len(index.key))
        in_layers = (index.first_pair[span:] - index.first_pair[: len(index.first_pair) - span]).max()
        return int(min(in_layers, np.diff(index.first_pair[index.first_layer]).max()))

    def _scratch(self) -> kernels.Scratch:
        if not hasattr(self._local, "scratch"):
            shape = (self._settings.most_layers(self._steps), (self._settings.facts_per_step or 0) + kernels.SPARE)
            sets = max(1, self._cache_bytes // (8 * (shape[0] * shape[1] + 2) * 2 * kernels.WAYS))
            entries = sets * 2 * kernels.WAYS
            self._local.scratch = kernels.Scratch(
                slots=np.zeros(max(16, 4 * self._most_neighbours), np.int64),
                places=np.empty(self._most_neighbours, np.int64),
                tags=np.zeros((entries, 2), np.int64),
                ranks=np.empty((entries + 2, *shape), np.int64),
            )
        scratch: kernels.Scratch = self._local.scratch
        return scratch
