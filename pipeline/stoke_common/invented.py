"""Arbitrary numbers that are the same in every release, and under every version of Python and NumPy."""

import hashlib
from collections.abc import Callable
from itertools import count


def numbers(seed: int) -> Callable[[int], int]:
    """Return a function that draws the next whole number below a bound."""
    counter = count()

    def draw(bound: int) -> int:
        digest = hashlib.sha256(f"{seed} {next(counter)}".encode()).digest()
        return int.from_bytes(digest[:8]) % bound

    return draw
