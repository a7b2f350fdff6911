"""Lists of varying length, laid end to end in one array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float32]


def offsets_of(lengths: Ints) -> Ints:
    """Where each of some lists starts when they are laid end to end, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `starts[i] .. starts[i] + lengths[i]`, end to end."""
    offsets = offsets_of(lengths)
    index: Ints = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    return index
