"""Settings of glibc's allocator. They hold for the whole process, so commands make them, and never the library."""

import ctypes
import os
import platform
import sys

_TUNABLES = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"


def _on_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def tune_allocator() -> None:
    """Have glibc reuse freed memory. By default it maps each large tensor afresh, and a step pays the page faults."""
    if _on_glibc():
        trim_threshold = -1
        mmap_max = -4
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)


def return_freed_memory() -> None:
    """Give freed memory back to the system. A thread's heap cannot reuse what another's has kept."""
    if _on_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def restart_without_small_caches() -> None:
    """Replace this process by the same command, under an allocator that merges small freed blocks at once.

    Aligning a tensor leaves slivers beside it. Kept in glibc's caches, they stop freed tensors from merging, and as
    each batch needs other sizes, the heap grows with the steps. The caches can be turned off only as a process starts.
    """
    given = os.environ.get("GLIBC_TUNABLES", "")
    if _on_glibc() and "tcache_count" not in given and sys.executable:
        tunables = f"{_TUNABLES}:{given}".rstrip(":")
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"GLIBC_TUNABLES": tunables})
