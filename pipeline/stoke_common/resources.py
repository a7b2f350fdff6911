"""The machine's cores, and refusing work that its memory or disk cannot hold, before it is begun."""

import math
import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from stoke_common import limits
from stoke_common.console import StokeError

_BYTES_TO_READ_A_ROW = 50
SMALLER_INPUT = "Build a part of the graph, or use a machine with more."
_OWN_GROUPS = Path("/proc/self/cgroup")  # on Linux, containers and Slurm jobs have their limits as control groups
_GROUPS = Path("/sys/fs/cgroup")


def in_words(size: float) -> str:
    """Spell a number of bytes."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def free_memory() -> int:
    """Return the most bytes that this process could still get, if other programs gave way. Swap counts if allowed."""
    used = psutil.Process().memory_info()
    memory = min(psutil.virtual_memory().total, _group_limit("memory.max"), _group_limit("memory.limit_in_bytes"))
    swap = min(_swap(), _group_limit("memory.swap.max"))
    if _group_limit("memory.swappiness", inherited=False) == 0:
        swap = 0
    both = min(memory + swap, _group_limit("memory.memsw.limit_in_bytes"))
    held = used.rss - getattr(used, "shared", 0)  # mapped files give way too
    return int(max(0, min(both - held, _address_space() - used.vms)))


def _swap() -> int:
    try:
        return int(psutil.swap_memory().total)
    except (OSError, RuntimeError):  # on Windows, where the performance counters are turned off
        return 0


def _address_space() -> float:
    """Return the limit of `ulimit -v`."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return math.inf
    limit, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
    return math.inf if limit == psutil.RLIM_INFINITY else limit


def _group_limit(file: str, inherited: bool = True) -> float:
    """Return the least number that this file has in our control group and, if it is `inherited`, in those above."""
    numbers = []
    for folder in _group_folders():
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            numbers.append(int((folder / file).read_text()))
    return min(numbers if inherited else numbers[:1], default=math.inf)


def _group_folders() -> list[Path]:
    """Return the folders of the control groups, from ours upwards. A container sees its own as the root."""
    folders = []
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                group = Path(path.lstrip("/"))
                folders += [_GROUPS / controllers / name for name in (group, *group.parents)]
    return folders


def check_memory(work: str, needed: float, remedy: str = SMALLER_INPUT) -> None:
    free = free_memory()
    if needed > free:
        raise StokeError(
            f"{work}: that needs about {in_words(needed)} of memory, and {in_words(free)} can be had. {remedy}"
        )


def most_rows() -> int:
    """Return the most rows that can be read."""
    return min(limits.FACTS, free_memory() // _BYTES_TO_READ_A_ROW)


def check_rows(what: str, count: int) -> None:
    """Refuse too many rows, before they are read."""
    limits.check(what, count, limits.FACTS, "Build a part of the graph.")
    check_memory(f"Reading {count:,} {what}", count * _BYTES_TO_READ_A_ROW)


def free_disk(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
