"""Working in a process that was forked, as those of a preloading web server or of `multiprocessing` are.

A fork has none of its parent's threads. Polars and OpenMP do not know that, and would wait for theirs for ever.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from stoke_common.console import StokeError

_Result = TypeVar("_Result")

_FIRST_PROCESS = os.getpid()


def is_forked() -> bool:
    return os.getpid() != _FIRST_PROCESS


class _Helper:
    """A fresh interpreter, which answers calls until its input is closed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        with self._lock:
            # Taken out meanwhile, so that a call that is interrupted leaves no reply for the next one to find.
            process = self._process or _start()
            self._process = None
            assert process.stdin and process.stdout
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
            self._process = process
        if isinstance(reply, StokeError):
            raise reply
        return reply


def _start() -> subprocess.Popen[bytes]:
    """Start the helper process.

    `multiprocessing` would not do: the workers of its pools may start no process of their own.
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-m", __name__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


_helper_of_process: dict[int, _Helper] = {}


def where_threads_work(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Call the function here or, after a fork, in a helper process that is started on first use."""
    if not is_forked():
        return function(*arguments)
    return cast(_Result, _helper_of_process.setdefault(os.getpid(), _Helper()).call(function, arguments))


def _answer_calls() -> None:
    while True:
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = function(*arguments)
        except StokeError as error:
            reply = StokeError(str(error))
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):  # its caller has ended
        _answer_calls()
