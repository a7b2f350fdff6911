"""How all packages speak to a user: errors, progress and names that are safe in a terminal."""

import io
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

_logger = logging.getLogger("stoke")
_listeners: dict[object, list[str]] = {}
_is_silent = ContextVar("is_silent", default=False)


class _Log(logging.LoggerAdapter[logging.Logger]):
    """Warnings are a part of a result, so they are heard even where logging is turned down."""

    def isEnabledFor(self, level: int) -> bool:
        return not _is_silent.get() and super().isEnabledFor(level)

    def warning(self, msg: object, *args: object, **keywords: Any) -> None:
        if _is_silent.get():
            return
        for heard in list(_listeners.values()):
            heard.append(str(msg) % args if args else str(msg))
        self.logger.warning(msg, *args, stacklevel=2, **keywords)


log = _Log(_logger)

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_OUT_OF_MEMORY = re.compile(
    """allocate.memory            # Linux
    | out.of.memory               # a GPU, Apple's too
    | STATUS_(ALLOC_FAILED|INTERNAL_ERROR_(DEVICE|HOST)_ALLOCATION_FAILED)  # cuBLAS, cuDNN and their kin
    | not.enough.memory           # Windows
    | paging.file.is.too.small    # Windows, when a file is mapped
    | bad.alloc                   # C++""",
    re.IGNORECASE | re.VERBOSE,
)


class StokeError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class NeedsFlags(StokeError):
    """A doubt that flags would settle. `flags` has them by keyword, with the first of the choices that `cause` gives.

    `to_try` is the same, unless `flags` has blanks for the user to fill.
    """

    def __init__(self, cause: str, **flags: Any) -> None:
        super().__init__(cause)
        self.cause = cause
        self.flags = flags
        self.to_try = flags

    def left_open(self, **blanks: str) -> Self:
        """Show a blank for a flag whose choices are equally likely, so that none is copied unread."""
        self.flags = self.flags | blanks
        return self

    def __str__(self) -> str:
        keywords = ", ".join(f"{name}={value!r}" for name, value in self.flags.items())
        return f"{self.cause}\n\nIn Python, with the first of any choices:  {keywords}" if keywords else self.cause


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error means that memory ran out.

    Torch says so in a plain `RuntimeError`, whose words depend on the system and the device.
    """
    return isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)) is not None


def printable(text: str) -> str:
    """Return `text` with control characters spelled out, so that a name cannot steer the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def spelled(name: str) -> str:
    """Return `name` as it can be typed in a question, where a bare `?` is the gap."""
    return "\\?" if name == "?" else printable(name)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return words such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def and_more(total: int) -> str:
    """Return what follows the first of `total` examples in a message."""
    return f" (and {total - 1:,} more)" if total > 1 else ""


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        return prefix + "\n".join(map(printable, record.getMessage().split("\n")))


@contextmanager
def warnings_heard() -> Iterator[list[str]]:
    """Yield the warnings that are logged meanwhile. They go wherever they would have gone, too."""
    key = object()
    try:
        yield _listeners.setdefault(key, [])
    finally:
        del _listeners[key]


@contextmanager
def silence() -> Iterator[None]:
    """Log nothing from this thread meanwhile."""
    token = _is_silent.set(True)
    try:
        yield
    finally:
        _is_silent.reset(token)


@contextmanager
def command() -> Iterator[None]:
    """Run a command's body: messages go to standard error, and a user's mistake ends without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a name's letters
    handler = logging.StreamHandler()
    level = _logger.level
    handler.setFormatter(_Formatter())
    _logger.addHandler(handler)
    _logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        yield
    except BrokenPipeError:
        raise  # click ends quietly when the reader of its output has gone
    except (StokeError, OSError) as error:
        log.error("%s", error)
        sys.exit(1)
    finally:
        _logger.removeHandler(handler)
        _logger.setLevel(level)
