"""The machine's cores, and refusing work that its free memory or disk cannot hold, before it is begun."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from stoke_common import limits
from stoke_common.console import StokeError

_BYTES_TO_READ_A_ROW = 50
SMALLER_INPUT = "Build a part of the graph, or use a machine with more."
_CONTROL_GROUP = Path("/sys/fs/cgroup")  # where a Linux container finds its own limit


def in_words(size: float) -> str:
    """Of a number of bytes."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def free_memory() -> int:
    """In bytes, swap included."""
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):  # there is no such file, or it says "max"
        free = min(free, int((_CONTROL_GROUP / "memory.max").read_text()) - psutil.Process().memory_info().rss)
    return max(0, free) + int(psutil.swap_memory().free)


def check_memory(work: str, needed: int, remedy: str = SMALLER_INPUT) -> None:
    if needed > (free := free_memory()):
        raise StokeError(
            f"{work}: that needs about {in_words(needed)} of memory, and {in_words(free)} is free. {remedy}"
        )


def most_rows() -> int:
    """That can be read."""
    return min(limits.FACTS, free_memory() // _BYTES_TO_READ_A_ROW)


def check_rows(what: str, count: int) -> None:
    """Before they are read."""
    limits.check(what, count, limits.FACTS, "Build a part of the graph.")
    check_memory(f"Reading {count:,} {what}", count * _BYTES_TO_READ_A_ROW)


def free_disk(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
