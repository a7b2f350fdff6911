"""The shard format and its reader. Needs PyArrow and NumPy alone.

`PAD`, `CLS`, `SEP` and `MASK` are the special tokens, and `FIRST_ENTITY` is the token of entity 0. `SCHEMA` is the
Arrow schema of a shard, and `FORMAT_VERSION` the newest version of the format that this release reads.

The names that it exports are public; the modules that hold them are internal.
"""

from stoke_common.console import StokeError
from stoke_prep.shards.batch import (
    CLS,
    FIRST_ENTITY,
    MASK,
    PAD,
    SEP,
    Batch,
    Branches,
    Candidates,
    PaddedTrees,
    structural_mask,
)
from stoke_prep.shards.catalog import Catalog
from stoke_prep.shards.manifest import FORMAT_VERSION, Manifest, TreeSettings
from stoke_prep.shards.reader import SCHEMA, RowSource, Shards

__all__ = [
    "CLS",
    "FIRST_ENTITY",
    "FORMAT_VERSION",
    "MASK",
    "PAD",
    "SCHEMA",
    "SEP",
    "Batch",
    "Branches",
    "Candidates",
    "Catalog",
    "Manifest",
    "PaddedTrees",
    "RowSource",
    "Shards",
    "StokeError",
    "TreeSettings",
    "structural_mask",
]
