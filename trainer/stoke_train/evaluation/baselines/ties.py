"""Sums that are equal but for rounding must tie."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints


def rounded(values: NDArray[Any]) -> Ints:
    """Integers in the same order, which are equal where the values differ only by how they were summed."""
    return (values.astype(np.float64, copy=False).view(np.int64) + (1 << 15)) >> 16
