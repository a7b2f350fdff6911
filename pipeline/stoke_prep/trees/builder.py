"""Building the event evolution trees of queries, by any strategy."""

from functools import cached_property

import numpy as np

from stoke_common import limits
from stoke_prep.indexing.compiling import PerThread
from stoke_prep.indexing.queries import QueryColumns
from stoke_prep.indexing.timeline import GraphIndex
from stoke_prep.shards import StokeError
from stoke_prep.shards.batch import TREE_COLUMNS
from stoke_prep.shards.manifest import TreeSettings
from stoke_prep.trees.layout import ChosenBranches, TreeBuffers
from stoke_prep.trees.own import OwnTrees
from stoke_prep.trees.wide import wide_trees, wide_workspace
from stoke_prep.trees.window import WindowSettings, WindowWorkspace, window_trees, window_workspace

STRATEGIES = ("rff", "aff", "wide")
_CACHE_BYTES_PER_FACT = 32
_SMALLEST_CACHE_BYTES = 1 << 23


def longest_tree(settings: TreeSettings, steps: int) -> int:
    """Return the most tokens in a tree. Refuses trees that this release cannot build."""
    if settings.strategy not in STRATEGIES and not settings.own_strategy:
        raise StokeError(
            f"This release cannot build {settings.strategy!r} trees, only {', '.join(STRATEGIES)}. Upgrade stoke-tkg."
        )
    longest = settings.longest(steps)
    limits.check("tokens in the longest tree", longest, limits.TREE_TOKENS, "Lower --window or --facts-per-step.")
    return longest


class TreeBuilder:
    """The facts of `graph` span `steps`. Up to `threads` threads may call it at once.

    `own_trees` builds the trees, if they are of a user's own strategy.
    """

    def __init__(
        self, graph: GraphIndex, steps: int, settings: TreeSettings, threads: int = 1, own_trees: OwnTrees | None = None
    ) -> None:
        self._own_trees = own_trees
        self.longest = longest_tree(settings, steps)
        self._graph = graph
        self._settings = settings
        self._most_layers = settings.most_layers(steps)
        num_facts = len(graph.by_time.pair) // 2
        self._cache_bytes = max(_SMALLEST_CACHE_BYTES, _CACHE_BYTES_PER_FACT * num_facts // threads)
        self._of_thread = PerThread()

    def build(self, queries: QueryColumns) -> TreeBuffers:
        count = len(queries.subject)
        settings = self._settings
        trees = TreeBuffers(
            offsets=np.zeros(count + 1, np.int32),
            mask_position=np.empty(count, np.int32),
            **{name: np.empty(count * self.longest, np.int32) for name in TREE_COLUMNS},
        )
        if self._own_trees:
            self._own_trees.build(queries, trees)
        elif settings.strategy == "wide":
            assert settings.budget is not None
            chosen = ChosenBranches(np.empty(self.longest, np.int64), np.empty(self.longest, np.int64))
            wide_trees(self._graph, queries, wide_workspace(self._graph.num_entities, settings.budget), chosen, trees)
        else:
            window_trees(self._graph, queries, self._window_settings, self._window_workspace(), trees)
        return trees._replace(**{name: getattr(trees, name)[: trees.offsets[-1]] for name in TREE_COLUMNS})

    @cached_property
    def _window_settings(self) -> WindowSettings:
        settings = self._settings
        assert settings.window is not None and settings.facts_per_step is not None
        window = min(settings.window, 2 * limits.TIME_STEPS)  # a longer one holds no more, and might overflow
        return WindowSettings(window, settings.facts_per_step, query_relation_first=settings.strategy == "rff")

    @cached_property
    def _most_facts_in_a_window(self) -> int:
        index = self._graph.by_time
        span = min(self._most_layers, len(index.key))
        in_any_run_of_layers = (index.first_pair[span:] - index.first_pair[: len(index.first_pair) - span]).max()
        of_any_subject = np.diff(index.first_pair[index.first_layer]).max()
        return int(min(in_any_run_of_layers, of_any_subject))

    def _window_workspace(self) -> WindowWorkspace:
        """Return this thread's workspace, which keeps its cache from one call to the next."""
        if not hasattr(self._of_thread, "workspace"):
            self._of_thread.workspace = window_workspace(
                self._most_facts_in_a_window, self._most_layers, self._window_settings.facts_per_step, self._cache_bytes
            )
        workspace: WindowWorkspace = self._of_thread.workspace
        return workspace
