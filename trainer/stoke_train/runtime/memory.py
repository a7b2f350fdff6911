"""Running out of memory, and knowing beforehand that it would."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from stoke_common.console import is_out_of_memory
from stoke_prep.shards import StokeError


class OutOfMemory(StokeError):
    pass


def check_memory(needed: float, what: str, remedy: str, share: float = 0.8) -> None:
    """Refuse work that needs more than a `share` of the machine's memory: it would swap, or be killed."""
    if needed > share * machine_memory():
        raise StokeError(
            f"{what} would need about {needed / 2**30:,.1f} GiB, and this machine has {machine_memory() / 2**30:.1f}. "
            + remedy
        )


def machine_memory() -> int:
    return int(psutil.virtual_memory().total)


@contextmanager
def out_of_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError) or is_out_of_memory(error):
            raise OutOfMemory(f"Out of memory. {remedy}") from error
        raise


def release_memory() -> None:
    """Give back to a card what failed work held. Call it outside `except`, whose traceback holds those tensors."""
    gc.collect()
    torch.cuda.empty_cache()
