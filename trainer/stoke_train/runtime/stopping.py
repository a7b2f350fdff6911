"""Stopping between steps, in every process at once: on SIGINT, on SIGTERM, or when time is up."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import torch

from stoke_prep.shards import StokeError
from stoke_train.runtime.process_group import ProcessGroup


class Stopped(StokeError):
    """Training stopped early, with a checkpoint to resume from. `signal` is 0 where its time ran out.

    `folder` is the one to resume: the `run`'s own, or the one that holds the runs of several seeds.
    """

    def __init__(self, folder: Path, number: int, run: Path | None = None) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}." if number else "Paused: --max-minutes is up.")
        self.folder = folder
        self.signal = number
        self.run = run or folder


@contextmanager
def stop_requests(folder: Path, processes: ProcessGroup, minutes: float | None) -> Iterator[Callable[[], None]]:
    """Yield a function that raises `Stopped` if any process has been asked to stop. All must call it together."""
    received: list[int] = []
    deadline = None if minutes is None else time.monotonic() + 60 * minutes

    def note(number: int, _: FrameType | None) -> None:
        # Under torchrun one Ctrl-C can arrive twice, so only a lone process takes the second as "now".
        if received and number == signal.SIGINT and processes.size == 1:
            raise KeyboardInterrupt
        received.append(number)

    def check() -> None:
        late = deadline is not None and time.monotonic() > deadline
        reasons = {signal.SIGINT: signal.SIGINT in received, signal.SIGTERM: signal.SIGTERM in received, 0: late}
        processes_with_each = processes.sum(torch.tensor([*map(int, reasons.values())]))
        for number, count in zip(reasons, processes_with_each.tolist(), strict=True):
            if count:
                raise Stopped(folder, number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield check
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
