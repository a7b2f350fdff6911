"""Memory that each thread has for itself."""

import threading
from typing import Any


class PerThread(threading.local):
    """It is pickled as an empty one, so that a builder can go to another process."""

    def __reduce__(self) -> tuple[Any, ...]:
        return PerThread, ()
