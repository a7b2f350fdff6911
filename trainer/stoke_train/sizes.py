"""What stands in for settings and shards, where the paper's model is made from a few integers."""

import math
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from stoke_common.facts import SPLITS
from stoke_common.options import whole
from stoke_common.task import Task
from stoke_common.time_axis import TimeAxis
from stoke_prep.shards import FORMAT_VERSION, MASK, Batch, Catalog, Manifest, PaddedTrees, StokeError, TreeSettings
from stoke_train.config.families import RANDOM
from stoke_train.config.settings import Settings

_FACTS_PER_STEP = 2


def settings_of_sizes(layers: int, hidden_size: int, attention_heads: int) -> Settings:
    sizes = {"layers": layers, "hidden_size": hidden_size, "attention_heads": attention_heads}
    sizes = {name: whole(name, size, 1, math.inf) for name, size in sizes.items()}
    if hidden_size % attention_heads:
        raise StokeError("hidden_size must be a multiple of attention_heads.")
    return Settings.from_values({**sizes, "intermediate_size": 4 * hidden_size, "encoder": RANDOM, "packed": False})


class CatalogOfSizes(Catalog):
    """A catalog without names or facts.

    Its manifest is that of the paper's trees, over a single window of steps.
    """

    def __init__(self, num_entities: int, num_relations: int, window: int) -> None:
        self.manifest = Manifest(
            dataset=None,
            num_entities=whole("num_entities", num_entities, 1, math.inf),
            num_relations=whole("num_relations", num_relations, 1, math.inf),
            tree=TreeSettings("rff", whole("window", window, 0, math.inf), _FACTS_PER_STEP),
            time=TimeAxis(0, "step", 2 * window + 1),
            inputs={},
            shards={split: [] for split in SPLITS},
            tables={},
            options={},
            statistics={},
            synthetic=False,
            format_version=FORMAT_VERSION,
            task=Task.COMPLETE.value,
            horizon=None,
            row_contents=["tree"],
            features=[],
            query_features=[],
            candidates={},
            week=None,
            built_in_edition=None,
        )


def batch_of(trees: Mapping[str, Tensor], num_entities: int) -> Batch:
    """Return padded trees as a batch, whose times and answers are 0."""
    if missing := [name for name in PaddedTrees._fields if name not in trees]:
        raise StokeError(f"The trees lack {missing[0]}. Give {', '.join(PaddedTrees._fields)}.")
    padded = PaddedTrees(*(np.asarray(trees[name].cpu(), np.int32) for name in PaddedTrees._fields))
    if padded.tokens.ndim != 2 or any(column.shape != padded.tokens.shape for column in padded):
        raise StokeError("The four columns of the trees must have one shape, [queries, length].")
    if ((padded.tokens == MASK).sum(axis=1) != 1).any():
        raise StokeError(f"Each tree must have one [MASK], which is token {MASK}.")
    return Batch.of_trees(padded, num_entities)
