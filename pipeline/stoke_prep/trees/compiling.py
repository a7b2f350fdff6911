"""Making Numba kernels, and explaining the pause when they compile."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from stoke_common.console import log

_Function = TypeVar("_Function", bound=Callable[..., object])

_UNCACHED: list[str] = []  # the kernels for which Numba found no folder to write to, as in a read-only install


def kernel(function: _Function) -> _Function:
    # Kernels allocate nothing, so they can do without Numba's reference counts, which are atomic and slow.
    options: dict[str, Any] = {"nogil": True, "_nrt": False, "error_model": "numpy"}
    compiled = numba.njit(**options)(function)
    if not function.__name__.startswith("_"):
        try:
            compiled.enable_caching()
        except RuntimeError:
            _UNCACHED.append(function.__name__)
    return cast(_Function, compiled)


class _CompileNotice(event.Listener):
    """Explains the pause when Numba finds no compiled kernels in its cache."""

    said = False

    def on_start(self, event: Any) -> None:
        if not self.said and event.data["dispatcher"].py_func.__module__.startswith("stoke_prep."):
            self.said = True
            when = "once after each install"
            if _UNCACHED:
                when = "each time, as no folder can keep them: set NUMBA_CACHE_DIR to one that you can write to"
            log.info("Compiling the kernels. This can take half a minute, %s.", when)

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
