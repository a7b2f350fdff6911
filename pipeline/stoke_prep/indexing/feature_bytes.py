"""Features as bytes. A value x is stored as 12 log2(1 + 32 x), up to 255."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Doubles, Floats, Ints
from stoke_prep.indexing.compiling import kernel

# Logarithms would be slow, so a table has the byte for each exponent and first 8 bits of the fraction of a float32.
_EXPONENTS = np.arange(22)[:, None]
_FRACTIONS = 1 + np.arange(0.5, 256) / 256
_BYTES = np.rint(12 * (_EXPONENTS + np.log2(_FRACTIONS))).clip(max=255).astype(np.uint8).ravel()
_BITS_OF_ONE = np.float32(1).view(np.int32)
_UNREAD_BITS = 15  # of the fraction's 23


class StoredFeatures(NamedTuple):
    """Where each feature that a definition names is, among all that the kernels compute."""

    of_candidate: Ints
    of_query: Ints


@kernel
def store_as_bytes(values: Doubles | Floats, stored: Ints, out: NDArray[np.uint8]) -> None:
    for column in range(len(stored)):
        bits = np.float32(1 + 32 * values[stored[column]]).view(np.int32)
        out[column] = _BYTES[min((bits - _BITS_OF_ONE) >> _UNREAD_BITS, len(_BYTES) - 1)]
