"""Making Numba kernels, caching them safely, and explaining the pause when they compile.

Kernels are serial and release the GIL. Callers run them under threads, which, unlike `parallel=True`, survives a fork.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload_attribute, register_jitable

from stoke_common import packed_ids
from stoke_common.console import log
from stoke_common.facts import inverse_of

_Function = TypeVar("_Function", bound=Callable[..., object])

_UNCACHED: list[str] = []  # the kernels for which Numba found no folder to write to, as in a read-only install

# Kernels allocate nothing, so they can do without Numba's reference counts, which are atomic and slow.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def kernel(function: _Function) -> _Function:
    """Let other kernels call a function. It is compiled into them, since a real call would copy its large arguments."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def entry_kernel(function: _Function) -> _Function:
    """Compile a function that Python calls, and keep the machine code on disk.

    Numba compiles constants and callees from other files into a kernel, but renews its cache only when the kernel's own
    file changes. It names a cache file after the function, so a digest of all our source goes into that name.
    """
    function.__qualname__ += f"_{source_digest()}"
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        compiled.enable_caching()
    except RuntimeError:
        _UNCACHED.append(function.__name__)
    return cast(_Function, compiled)


def properties_in_kernels(named_tuple: type) -> None:
    """Let kernels read the properties of a `NamedTuple`, as they can its fields."""

    def allow(name: str, compute: Callable[[Any], Any]) -> None:
        register = overload_attribute(numba.types.BaseNamedTuple, name, jit_options=_OPTIONS)  # type: ignore[call-arg]
        register(lambda self: lambda self: compute(self))  # from the tuple's type to a function of the tuple

    for name, member in vars(named_tuple).items():
        if isinstance(member, property) and member.fget:
            allow(name, kernel(member.fget))


@contextmanager
def numba_starting() -> Iterator[None]:
    """Have Numba set itself up meanwhile. That would otherwise add half a second to the first call of a kernel."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(global_compiler_lock(cpu_target.target_context.refresh))
        yield


@intrinsic
def _prefetch(context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), cgutils.voidptr_t)
        options = [cgutils.int32_t(value) for value in (0, 3, 1)]  # to read, into every cache, as data
        kind = ir.FunctionType(ir.VoidType(), [part.type for part in (address, *options)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), [address, *options])

    return numba.void(array, numba.intp), generate


# `prefetch(array, place)` has the processor fetch `array.flat[place]` while the kernel goes on. Any place is safe.
prefetch = cast(Callable[[Any, Any], None], _prefetch)


@cache
def source_digest() -> str:
    digest = hashlib.sha256()
    for package in (Path(packed_ids.__file__).parent, Path(__file__).parents[1]):  # stoke_common and stoke_prep
        for path in sorted(package.rglob("[!.]*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


class _CompileNotice(event.Listener):
    """Explains the pause when Numba finds no compiled kernels in its cache."""

    said = False

    def on_start(self, event: Any) -> None:
        if not self.said and event.data["dispatcher"].py_func.__module__.startswith("stoke_prep."):
            self.said = True
            when = "once after each install or update"
            if _UNCACHED:
                when = "each time, as no folder can keep them: set NUMBA_CACHE_DIR to one that you can write to"
            log.info("Compiling the kernels. This can take half a minute, %s.", when)

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
for _plain_function in (*packed_ids.USABLE_IN_KERNELS, inverse_of):
    kernel(_plain_function)


class PerThread(threading.local):
    """Memory that each thread has for itself.

    It is pickled as an empty one, so that a builder can go to another process.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return PerThread, ()
