"""The shard format and its reader. Needs PyArrow and NumPy alone.

The names below are public; the modules that hold them are internal.
"""

from stoke_prep.shards.batch import CLS, MASK, PAD, SEP, Batch, Branches, PaddedTrees, structural_mask
from stoke_prep.shards.console import StokeError
from stoke_prep.shards.manifest import FORMAT_VERSION, Manifest
from stoke_prep.shards.reader import SCHEMA, Shards

__all__ = [
    "CLS",
    "FORMAT_VERSION",
    "MASK",
    "PAD",
    "SCHEMA",
    "SEP",
    "Batch",
    "Branches",
    "Manifest",
    "PaddedTrees",
    "Shards",
    "StokeError",
    "structural_mask",
]
